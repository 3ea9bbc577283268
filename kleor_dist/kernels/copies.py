"""Finding identical cases. Ties go to the lowest row, so only the first few can be answers."""

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels.compiling import for_each, inlined

FEW_COPIES = 16  # Searching past so many costs little.


def count_repeats(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row, how many earlier ones are known to have its features and class.

    It is empty if no row has more than a few.
    """
    words = read_only(features).view(np.uint32)
    weights = np.random.default_rng(0).integers(2**32, size=words.shape[1], dtype=np.uint32)
    hashes = classes.astype(np.uint64)
    for_each(_add_hash, len(hashes), words, weights, hashes)
    ordered = np.sort(hashes)
    if not (ordered[FEW_COPIES:] == ordered[:-FEW_COPIES]).any():
        return np.empty(0, np.int32)
    repeats, order = np.zeros(len(hashes), np.int32), np.argsort(hashes, kind="stable")
    for_each(_count_repeat, len(order) - 1, words, classes, order, repeats)
    return repeats


@inlined
def _add_hash(row: int, words: np.ndarray, weights: np.ndarray, hashes: np.ndarray) -> None:
    total = hashes[row]
    for i in range(len(weights)):
        total += np.uint64(words[row, i]) * np.uint64(weights[i])
    hashes[row] = total


@inlined
def _count_repeat(
    place: int, words: np.ndarray, classes: np.ndarray, order: np.ndarray, repeats: np.ndarray
) -> None:
    """Equal hashes only bring rows together; their values decide."""
    earlier, row = order[place], order[place + 1]
    is_copy = earlier < row and classes[earlier] == classes[row]
    for i in range(words.shape[1]):
        is_copy &= words[earlier, i] == words[row, i]
    repeats[row] = repeats[earlier] + 1 if is_copy else 0
