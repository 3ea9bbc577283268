"""Case bases that need no download, made a block at a time."""

import numpy as np

from benchmarks.workloads import Workload

_BLOCK_ROWS = 50_000


def synthetic(rows, width=256, classes=10, queries=2000, noise=False, xp=np):
    """Noise, or clustered embeddings whose variances fall as a network's do, by a power law."""
    random = xp.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, dtype=np.float32)

    spectrum = xp.arange(1, width + 1, dtype=np.float32) ** -0.9
    mixing, centres = normal(width, width), 1.5 * normal(max(classes, 10), width) * spectrum
    head = centres[:classes].T
    points = np.empty((rows + queries, width), np.float32)
    predicted = np.empty(rows + queries, np.int64)
    for start in range(0, len(points), _BLOCK_ROWS):
        count = len(points[start : start + _BLOCK_ROWS])
        block = normal(count, width)
        if noise:
            scores = normal(count, classes)
        else:
            hidden = block * spectrum + centres[random.integers(0, len(centres), size=count)]
            block, scores = xp.maximum(hidden @ mixing, 0), hidden @ head - (head**2).sum(0) / 2
        for out, values in ((points, block), (predicted, scores.argmax(axis=1))):
            out[start : start + count] = values if xp is np else values.get()
    return Workload(points[:rows], predicted[:rows], points[rows:], predicted[rows:])
