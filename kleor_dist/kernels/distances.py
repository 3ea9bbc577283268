"""The float64 functions that define each distance and decide every comparison."""

import math

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels.compiling import inlined, kernel

EUCLIDEAN, COSINE = range(2)
METRICS = {"euclidean": EUCLIDEAN, "cosine": COSINE}


@inlined
def distance(metric: int, a: np.ndarray, a_norm: float, b: np.ndarray, b_norm: float) -> float:
    """Direct differences, summed left to right, without fused or reordered arithmetic."""
    total = 0.0
    if metric == COSINE:
        if a_norm == 0 or b_norm == 0:
            return 1.0
        for i in range(len(a)):
            difference = np.float64(a[i]) / a_norm - np.float64(b[i]) / b_norm
            total += difference * difference
        return total / 2
    for i in range(len(a)):
        difference = np.float64(a[i]) - np.float64(b[i])
        total += difference * difference
    return math.sqrt(total)


@inlined
def norm(vector: np.ndarray) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += np.float64(vector[i]) * np.float64(vector[i])
    return math.sqrt(total)


def norms_for(metric: int, features: np.ndarray) -> np.ndarray:
    """What the metric divides each row by: its length under cosine, else 1."""
    norms = np.ones(len(features))
    if metric == COSINE:
        _fill_norms(read_only(features), norms)
    return norms


def paired_distances(metric: int, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The distance from each row of `a` to the same row of `b`."""
    distances = np.empty(len(a))
    a_norms, b_norms = norms_for(metric, a), norms_for(metric, b)
    _fill_distances(metric, read_only(a), a_norms, read_only(b), b_norms, distances)
    return distances


@kernel
def _fill_norms(features: np.ndarray, norms: np.ndarray) -> None:
    for i in range(len(norms)):
        norms[i] = norm(features[i])


@kernel
def _fill_distances(
    metric: int,
    a: np.ndarray,
    a_norms: np.ndarray,
    b: np.ndarray,
    b_norms: np.ndarray,
    distances: np.ndarray,
) -> None:
    for i in range(len(distances)):
        distances[i] = distance(metric, a[i], a_norms[i], b[i], b_norms[i])
