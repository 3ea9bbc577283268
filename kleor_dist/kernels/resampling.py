"""Resizing an image, as a weighted sum of a few rows and then of a few columns."""

import numpy as np

from kleor_dist.kernels.compiling import kernel


@kernel
def resample(
    source: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    places: np.ndarray,
    place_weights: np.ndarray,
    line: np.ndarray,
    target: np.ndarray,
) -> None:
    """Both images are (height, width * channels), and `line` is room for one row of the source.

    `rows[t, y]` is the t-th source row of target row y, and `places[t, x]` the t-th place in such
    a row of the target's place x.
    """
    for y in range(target.shape[0]):
        for x in range(len(line)):
            line[x] = 0
        for tap in range(len(rows)):
            row, weight = source[rows[tap, y]], row_weights[tap, y]
            for x in range(len(line)):
                line[x] += weight * np.float32(row[x])
        result = target[y]
        for x in range(len(result)):
            result[x] = 0
        for tap in range(len(places)):
            sources, weights = places[tap], place_weights[tap]
            for x in range(len(result)):
                result[x] += weights[x] * line[sources[x]]
