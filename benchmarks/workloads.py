"""The workloads, made once and cached outside the repository.

Fashion-MNIST (Xiao, Rasul and Vollgraf) and WordNet (Princeton University) come from the Debian
packages `dataset-fashion-mnist` and `wordnet-base`.
"""

import gzip
import itertools
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

CACHE = Path(os.environ.get("KLEOR_BENCHMARK_CACHE", Path.home() / ".cache/kleor-benchmarks"))
FASHION = Path("/usr/share/datasets/fashion-mnist")
WORDNET = Path("/usr/share/wordnet")


class Workload(NamedTuple):
    cases: np.ndarray
    classes: np.ndarray
    queries: np.ndarray
    query_classes: np.ndarray


def fashion(split):
    """Images in [0, 1] and labels of the `train` or `t10k` split."""
    images = gzip.decompress((FASHION / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28, 1)
    return pixels / np.float32(255), np.frombuffer(labels, np.uint8, offset=8)


def shifted_fashion(rows):
    """The training images, then their shifts by up to 2 pixels, a block for each shift."""
    images, _ = fashion("train")
    padded = np.pad(images, ((0, 0), (2, 2), (2, 2), (0, 0)))
    shifts = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda shift: np.hypot(*shift))
    for start, (down, right) in zip(range(0, rows, len(images)), shifts, strict=False):
        yield padded[: rows - start, 2 + down : 30 + down, 2 + right : 30 + right]


def fashion_model():
    """The path of the classifier behind `latent` and `pixels`."""
    path = CACHE / "fashion.keras"
    if not path.exists():
        import keras

        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [
                keras.Input((28, 28, 1)),
                keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
                keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
                keras.layers.Flatten(),
                keras.layers.Dense(256, activation="relu", name="embedding"),
                keras.layers.Dense(10, activation="softmax"),
            ]
        )
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        model.fit(*fashion("train"), epochs=4, batch_size=128, verbose=2)
        model.save(path)
    return path


def embed_fashion(blocks):
    import keras

    model = keras.saving.load_model(fashion_model(), compile=False)
    both = keras.Model(model.inputs[0], [model.get_layer("embedding").output, model.outputs[0]])
    features, scores = zip(
        *(both.predict(b, batch_size=1000, verbose=0) for b in blocks), strict=True
    )
    return np.concatenate(features), np.concatenate(scores).argmax(axis=1)


def latent():
    return Workload(
        *embed_fashion(shifted_fashion(1_000_000)), *embed_fashion([fashion("t10k")[0]])
    )


def pixels():
    cases, queries = fashion("train")[0], fashion("t10k")[0]
    return Workload(
        cases.reshape(-1, 784),
        embed_fashion([cases])[1],
        queries.reshape(-1, 784),
        embed_fashion([queries])[1],
    )


def embed_sentences(sentences):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    model = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"))
    embeddings = np.empty((len(sentences), 384), np.float32)
    by_length = np.argsort([len(sentence) for sentence in sentences])
    for batch in np.array_split(by_length, len(sentences) // 64):
        encoded = tokenizer.encode_batch([sentences[i] for i in batch])
        ids = np.array([each.ids for each in encoded])
        mask = np.array([each.attention_mask for each in encoded])
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        embeddings[batch] = (model.run(None, feed)[0] * mask[..., None]).sum(axis=1)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def glosses():
    """And the lexicographer's file of each."""
    synsets = [
        line
        for part in ("noun", "verb", "adj", "adv")
        for line in (WORDNET / f"data.{part}").read_text().splitlines()
        if not line.startswith(" ")
    ]
    np.random.default_rng(0).shuffle(synsets)
    return [s.partition("|")[2].strip() for s in synsets], [int(s.split()[1]) for s in synsets]


def text():
    from sklearn.linear_model import RidgeClassifier

    sentences, lexicographer_files = glosses()
    embeddings = embed_sentences(sentences)
    model = RidgeClassifier().fit(embeddings[10_000:], lexicographer_files[10_000:])
    classes = model.predict(embeddings)
    return Workload(embeddings[10_000:], classes[10_000:], embeddings[:10_000], classes[:10_000])


def resnet():
    """Fashion-MNIST through a pretrained ResNet-18. Needs PyTorch and timm."""
    import timm
    import torch
    from sklearn.linear_model import RidgeClassifier

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    images = np.concatenate([fashion("t10k")[0][:2000], *shifted_fashion(100_000)])
    with torch.no_grad():
        batches = torch.from_numpy(images * 4 - 2).permute(0, 3, 1, 2).split(250)
        grown = (torch.nn.functional.interpolate(batch, 56, mode="bilinear") for batch in batches)
        features = torch.cat([model(batch.expand(-1, 3, -1, -1)) for batch in grown]).numpy()
    classes = RidgeClassifier().fit(features[2000:62_000], fashion("train")[1]).predict(features)
    return Workload(features[2000:], classes[2000:], features[:2000], classes[:2000])


def noise():
    random = np.random.default_rng(0)
    points = random.standard_normal((210_000, 128), np.float32)
    classes = random.integers(2, size=len(points))
    return Workload(points[10_000:], classes[10_000:], points[:10_000], classes[:10_000])


MAKERS = {"latent": latent, "pixels": pixels, "text": text, "noise": noise, "resnet": resnet}


def load(name):
    paths = [CACHE / name / f"{field}.npy" for field in Workload._fields]
    if not paths[-1].exists():
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, array in zip(paths, MAKERS[name](), strict=True):
            np.save(path, array)
    return Workload(*(np.load(path, mmap_mode="r") for path in paths))


def mixed_table(features, classes):
    """18 of latent's features, two columns of words, and the classes as `targets`."""
    chosen = np.argsort(load("latent").cases[:10_000].var(axis=0))[-18:]
    frame = pd.DataFrame(features[:, chosen].round(3)).add_prefix("x")
    words = np.array(["north", "south", "east", "west"])
    return frame.assign(a=words[classes % 4], b=words[frame.index % 4], targets=classes)


if __name__ == "__main__":
    for name in sys.argv[1:] or MAKERS:
        print(name, load(name).cases.shape)
