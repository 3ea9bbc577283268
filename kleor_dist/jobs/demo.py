"""The whole product on scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kleor_dist.api import build_index
from kleor_dist.errors import requiring
from kleor_dist.jobs.clusters import connect
from kleor_dist.models.keras.runtime import import_keras
from kleor_dist.projections import LatentSpaceProjection

_HELD_OUT, _K = 200, 3


def run_demo(folder: Path, say: Callable[[str], object]) -> None:
    with requiring("demo", "The demo"):
        from sklearn.datasets import load_digits
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype(np.float32)
    cases, queries, labels = images[_HELD_OUT:], images[:_HELD_OUT], digits.target[_HELD_OUT:]

    say(f"Training a small network on {len(cases):,} digits")
    projection = LatentSpaceProjection(_train(cases, labels), "penultimate")
    say("Indexing them on two workers")
    with connect(workers=2) as client:
        store = folder / "digits.zarr"
        index = build_index(
            cases,
            store,
            reset=True,
            labels=labels,
            projection=projection,
            shard_rows=400,
            client=client,
        )
        result = index.explain(queries, k=_K)
    say(f"Explained {len(result)} held-out digits; {result.found[:, 0].sum()} have a semi-factual")
    result.save_report(folder / "report.html")
    say(f"Open {folder / 'report.html'} to see them")


def _train(images: np.ndarray, labels: np.ndarray) -> Any:
    keras = import_keras()
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input(images.shape[1:]),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(32, activation="relu"),
        keras.layers.Dense(10, activation="softmax"),
    ]
    model = keras.Sequential(layers, name="digits")
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    model.fit(images, labels, epochs=10, batch_size=64, verbose=0)
    return model
