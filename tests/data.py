"""Made-up case bases."""

from typing import NamedTuple

import numpy as np

from tests.oracle import assert_same, brute_force


class Data(NamedTuple):
    cases: np.ndarray
    classes: np.ndarray
    queries: np.ndarray
    targets: np.ndarray

    def check(self, index, distance="euclidean", **options):
        """Explain the queries, compare with the oracle, and return the result."""
        result = index.explain(self.queries, self.targets, **options)
        assert_same(result, brute_force(*self, distance=distance, **options))
        return result


def embeddings(rows=2000, width=24, classes=3, queries=20, seed=0):
    """Points with a decaying spectrum, classified by a linear model."""
    random = np.random.default_rng(seed)
    rank = min(width, 48)
    latent = random.standard_normal((rows + queries, rank)) * 0.7 ** np.arange(rank)
    points = (latent @ random.standard_normal((rank, width))).astype(np.float32)
    predicted = (latent @ random.standard_normal((rank, classes))).argmax(axis=1)
    predicted[:2] = 0, 1
    return Data(points[:rows], predicted[:rows], points[rows:], predicted[rows:])


def save_shards(folder, data, count):
    folder.mkdir(exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(len(data.cases)), count)):
        np.savez(
            folder / f"part-{number:03d}.npz", inputs=data.cases[rows], targets=data.classes[rows]
        )
    return folder
