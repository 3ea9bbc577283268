"""The audit: how well it finds flipped labels, and how long a million cases take.

python -m benchmarks.audit flipped
python -m benchmarks.audit million
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import kleor_dist as kd
from benchmarks import workloads

FLIPPED_SHARE, TOP = 0.02, 1000


def flipped(folder):
    """Precision among the first suspects, in pixels and in a network that learnt the bad labels."""
    images, truth = workloads.fashion("train")
    random, labels = np.random.default_rng(0), truth.copy()
    rows = random.choice(len(labels), round(FLIPPED_SHARE * len(labels)), replace=False)
    labels[rows] = (labels[rows] + random.integers(1, 10, len(rows))) % 10

    import keras

    keras.utils.set_random_seed(0)
    # With fresh weights, as the cached ones have seen the true labels.
    model = keras.models.clone_model(keras.saving.load_model(workloads.fashion_model()))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images, labels, epochs=4, batch_size=128, verbose=0)
    spaces = {
        "pixels": {"targets": labels},
        "embedding": {"projection": kd.LatentSpaceProjection(model, "embedding")},
        "logits": {"projection": kd.LatentSpaceProjection(model, "logits")},
    }
    for name, options in spaces.items():
        audit = kd.build_index(images, folder / name, labels=labels, **options).audit("label")
        precision = np.isin(audit.suspects[:TOP], rows).mean()
        print(
            f"{name}: {precision:.1%} of the first {TOP:,} suspects are among {len(rows):,} flips"
        )


def million(folder):
    cases, classes, *_ = workloads.load("latent")
    index = kd.build_index(cases, folder / "store", targets=classes)
    start = time.perf_counter()
    audit = index.audit()
    searched = time.perf_counter()
    audit.save(folder)
    print(
        f"{audit}.\nSearch {searched - start:.1f} s, output {time.perf_counter() - searched:.1f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"flipped": flipped, "million": million}[sys.argv[1]](Path(scratch))
