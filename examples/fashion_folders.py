"""From folders of PNG files and a Keras model to a report and an audit.

    python examples/fashion_folders.py [FOLDER] [--cases N]

Fashion-MNIST (Xiao, Rasul and Vollgraf; MIT licence) is read from the files of Debian's
`dataset-fashion-mnist`, or from a folder of the same files given as --data.
"""

import argparse
import gzip
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import kleor_dist as kd

KINDS = "t-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split()  # noqa: SIM905


def save_as_folders(data, split, count, folder):
    def read(name, header_bytes):
        content = gzip.decompress((data / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images = read("images-idx3", 16).reshape(-1, 28, 28)[:count]
    labels = read("labels-idx1", 8)[:count]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / f"{label}-{KINDS[label]}" / f"{number:05d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return images, labels


def train(images, labels, path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dense(len(KINDS), activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images[..., None] / 255, labels, epochs=4, batch_size=64, verbose=0)
    model.save(path)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, nargs="?", default="fashion-example")
parser.add_argument("--cases", type=int, default=60_000)
parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
arguments = parser.parse_args()
folder = arguments.folder

# What you would have already: train/CLASS/*.png, a model, and some images to explain.
images, labels = save_as_folders(arguments.data, "train", arguments.cases, folder / "train")
save_as_folders(arguments.data, "t10k", 100, folder / "test")
train(images, labels, folder / "model.keras")

# kleor index train cases.zarr --model model.keras --preprocess 0-1
index = kd.build_index(
    folder / "train",
    folder / "cases.zarr",
    projection=kd.LatentSpaceProjection(folder / "model.keras", "penultimate"),
    preprocess="0-1",
)

# kleor report cases.zarr test
result = index.explain(folder / "test")
result.save_report(folder / "report.html")
print(result)

# kleor audit cases.zarr --by label --out .
audit = index.audit(by="label")
audit.save(folder)
print(f"{audit}.\nOpen report.html and audit.html in {folder}.")
