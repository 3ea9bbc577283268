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
    a row of the target's place x. There is an even number of each, which are taken in pairs.
    """
    for y in range(target.shape[0]):
        for tap in range(0, len(rows), 2):
            upper, lower = source[rows[tap, y]], source[rows[tap + 1, y]]
            above, below = row_weights[tap, y], row_weights[tap + 1, y]
            for x in range(len(line)):
                pair = above * np.float32(upper[x]) + below * np.float32(lower[x])
                line[x] = line[x] + pair if tap else pair
        result = target[y]
        for tap in range(0, len(places), 2):
            left, right = places[tap], places[tap + 1]
            before, after = place_weights[tap], place_weights[tap + 1]
            for x in range(len(result)):
                pair = before[x] * line[left[x]] + after[x] * line[right[x]]
                result[x] = result[x] + pair if tap else pair
