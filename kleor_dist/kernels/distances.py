"""The float64 functions that define each distance and decide every comparison.

They take direct differences, and sum them left to right without fused or reordered arithmetic.
"""

import math

import numpy as np

from kleor_dist.kernels.compiling import inlined
from kleor_dist.kernels.metrics import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN, Metric

_SMALLEST_SAFE_SUM = 2.0**-900


@inlined
def squared(value: float) -> float:
    """CUDA replaces this with a product that its compiler may not fuse with a sum."""
    return value * value


@inlined
def raised(value: float, power: float) -> float:
    """CUDA replaces this too, as its `pow` is not exact on whole numbers."""
    return math.pow(value, power)


@inlined
def distance(metric: Metric, a: np.ndarray, a_norm: float, b: np.ndarray, b_norm: float) -> float:
    total = 0.0
    if metric.power == EUCLIDEAN:
        numbers = len(a) - metric.categories
        for i in range(numbers):
            total += squared(np.float64(a[i]) - np.float64(b[i]))
        for i in range(numbers, len(a)):
            total += _gap(metric, a, b, i)
        return math.sqrt(total)
    if metric.power == COSINE:
        if a_norm == 0 or b_norm == 0:
            return 1.0
        for i in range(len(a)):
            total += squared(np.float64(a[i]) / a_norm - np.float64(b[i]) / b_norm)
        return total / 2
    peak = 0.0
    for i in range(len(a)):
        gap = _gap(metric, a, b, i)
        total, peak = total + gap, max(peak, gap)
    if metric.power == MANHATTAN:
        return total
    if metric.power == CHEBYSHEV or peak == 0:
        return peak
    # Unscaled where possible, which keeps ties between whole numbers exact.
    total = _power_sum(metric, a, b, 1.0)
    if _SMALLEST_SAFE_SUM <= total < math.inf:
        return math.pow(total, 1 / metric.power)
    return peak * math.pow(_power_sum(metric, a, b, peak), 1 / metric.power)


@inlined
def nearer_features(metric: Metric, case: np.ndarray, query: np.ndarray, nun: np.ndarray) -> int:
    """Attr-Sim's count: the features in which the case is nearer the query than the NUN is."""
    count = 0
    for i in range(len(case)):
        count += _gap(metric, case, query, i) < _gap(metric, nun, query, i)
    return count


@inlined
def store_norm(row: int, features: np.ndarray, norms: np.ndarray) -> None:
    total = 0.0
    for i in range(features.shape[1]):
        total += squared(np.float64(features[row, i]))
    norms[row] = math.sqrt(total)


@inlined
def _gap(metric: Metric, a: np.ndarray, b: np.ndarray, i: int) -> float:
    gap: float = abs(np.float64(a[i]) - np.float64(b[i]))
    return gap if i < len(a) - metric.categories else 1.0 * (gap > 0)


@inlined
def _power_sum(metric: Metric, a: np.ndarray, b: np.ndarray, unit: float) -> float:
    total = 0.0
    for i in range(len(a)):
        total += raised(_gap(metric, a, b, i) / unit, metric.power)
    return total
