"""The float64 functions that define each distance and decide every comparison.

They take direct differences, and sum them left to right without fused or reordered arithmetic.
"""

import math

import numpy as np

from kleor_dist.kernels.compiling import called, inlined
from kleor_dist.kernels.distance_names import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN
from kleor_dist.kernels.metrics import LOW, RANGE, WEIGHT, Metric

_SMALLEST_SAFE_SUM = 2.0**-900


@inlined
def squared(value: float) -> float:
    return value * value


@inlined
def is_table(metric: Metric) -> bool:
    return bool(metric.columns.shape[1] > 0)


@inlined
def is_category(metric: Metric, column: int) -> bool:
    return bool(column >= metric.columns.shape[1] - metric.categories)


@inlined
def table_gap(metric: Metric, a: float, b: float, column: int) -> float:
    """The difference is taken before it is scaled, so that equal differences give equal gaps."""
    weight: float = metric.columns[WEIGHT, column]
    if math.isnan(a) or math.isnan(b):
        return 0.0 if math.isnan(a) and math.isnan(b) else weight
    if is_category(metric, column):
        return 0.0 if a == b else weight
    span: float = metric.columns[RANGE, column]
    return abs(a - b) / span * weight


@inlined
def table_coordinates(metric: Metric, value: float, column: int) -> tuple[float, float]:
    """Under cosine a column has two axes: one for its number, and one for being missing."""
    weight = metric.columns[WEIGHT, column]
    if math.isnan(value):
        return 0.0, weight
    return (value - metric.columns[LOW, column]) / metric.columns[RANGE, column] * weight, 0.0


@inlined
def distance(metric: Metric, a: np.ndarray, a_norm: float, b: np.ndarray, b_norm: float) -> float:
    total = 0.0
    if metric.power == EUCLIDEAN:
        for i in range(len(a)):
            total += squared(_gap(metric, a, b, i))
        return math.sqrt(total)
    if metric.power == COSINE:
        if is_table(metric):
            return table_cosine(metric, a, a_norm, b, b_norm)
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
def two_euclidean_distances(case: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """As `distance`, outside a table. A sum waits for each of its terms, so a second is free."""
    to_a = to_b = 0.0
    for i in range(len(case)):
        to_a += squared(np.float64(case[i]) - np.float64(a[i]))
        to_b += squared(np.float64(case[i]) - np.float64(b[i]))
    return math.sqrt(to_a), math.sqrt(to_b)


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
def store_table_norm(row: int, metric: Metric, features: np.ndarray, norms: np.ndarray) -> None:
    total = 0.0
    for i in range(features.shape[1]):
        number, missing = table_coordinates(metric, features[row, i], i)
        total += squared(number + missing)  # One of the two is 0.
    norms[row] = math.sqrt(total)


@inlined
def _gap(metric: Metric, a: np.ndarray, b: np.ndarray, i: int) -> float:
    x, y = np.float64(a[i]), np.float64(b[i])
    return table_gap(metric, x, y, i) if is_table(metric) else abs(x - y)


@called
def table_cosine(
    metric: Metric, a: np.ndarray, a_norm: float, b: np.ndarray, b_norm: float
) -> float:
    if a_norm == 0 or b_norm == 0:
        return 1.0
    total = 0.0
    for i in range(len(a)):
        a_number, a_missing = table_coordinates(metric, np.float64(a[i]), i)
        b_number, b_missing = table_coordinates(metric, np.float64(b[i]), i)
        total += squared(a_number / a_norm - b_number / b_norm)
        total += squared(a_missing / a_norm - b_missing / b_norm)
    return total / 2


@inlined
def _power_sum(metric: Metric, a: np.ndarray, b: np.ndarray, unit: float) -> float:
    total = 0.0
    for i in range(len(a)):
        total += math.pow(_gap(metric, a, b, i) / unit, metric.power)
    return total
