"""The audit: how well it finds flipped labels, and how long a million cases take."""

import time

import numpy as np

import kleor_dist as kd
from benchmarks import timing, workloads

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
        index, start = kd.build_index(images, folder / name, labels=labels, **options), time.time()
        precision = np.isin(index.audit("label").suspects[:TOP], rows).mean()
        note = f"{precision:.1%} of the first {TOP:,} suspects are among {len(rows):,} flips"
        timing.report(f"Audit of flipped labels, in {name}", time.time() - start, note)


def audit(folder):
    cases, classes, *_ = workloads.load("latent")
    index = kd.build_index(cases, folder / "store", targets=classes)
    timing.report("Audit of latent, saved", timing.seconds(lambda: index.audit().save(folder)))
