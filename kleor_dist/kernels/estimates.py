"""Step 6 of docs/exactness.md: vectorised sums that show a case to lie beyond a limit."""

import math

import numpy as np

from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import called, inlined, reordered
from kleor_dist.kernels.distance_names import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN
from kleor_dist.kernels.distances import is_table, table_cosine, table_gap
from kleor_dist.kernels.metrics import Metric

_STRIDE = 64  # Features between chances to abandon a case.


@inlined
def beyond(
    metric: Metric, a: np.ndarray, a_norm: float, b: np.ndarray, b_norm: float, limit: float
) -> bool:
    """True only if `distance` would exceed the limit."""
    if limit == math.inf:
        return False
    if is_table(metric):
        return _table_beyond(metric, a, a_norm, b, b_norm, limit)
    width, radius = len(a), bounds.widened(metric, limit)
    if metric.power in (EUCLIDEAN, COSINE):
        return _sum_of_squares(a, a_norm, b, b_norm) > radius * radius
    total = 0.0
    for start in range(0, width, _STRIDE):
        stop = min(start + _STRIDE, width)
        if metric.power == MANHATTAN:
            total += _sum_of_gaps(a[start:stop], b[start:stop])
            if total > radius:
                return True
        elif _any_gap_over(a[start:stop], b[start:stop], radius):
            return True
    if metric.power in (MANHATTAN, CHEBYSHEV):
        return False
    return _power_sum_floor(a, b, metric.power, radius) > 1


@called
def _table_beyond(
    metric: Metric, a: np.ndarray, a_norm: float, b: np.ndarray, b_norm: float, limit: float
) -> bool:
    """By the definition's own gaps, so that it can stop at the first column that is too much."""
    if metric.power == COSINE:
        return table_cosine(metric, a, a_norm, b, b_norm) > limit
    radius, total = bounds.widened(metric, limit), 0.0
    # Up to a power of 2, no norm is less than the Euclidean one; and none is less than a gap.
    most = radius * radius if metric.power <= EUCLIDEAN else math.inf
    most = radius if metric.power == MANHATTAN else most
    for i in range(len(a) - 1, -1, -1):  # Categories come last, and have the widest gaps.
        gap = table_gap(metric, np.float64(a[i]), np.float64(b[i]), i)
        total += gap if metric.power == MANHATTAN else gap * gap
        if total > most or gap > radius:
            return True
    return False


@reordered
def _sum_of_squares(a: np.ndarray, a_norm: float, b: np.ndarray, b_norm: float) -> float:
    a_scale, b_scale = 1 / (a_norm or 1.0), 1 / (b_norm or 1.0)
    total = 0.0
    for i in range(len(a)):
        difference = a[i] * a_scale - b[i] * b_scale
        total += difference * difference
    return total


@reordered
def _sum_of_gaps(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += abs(np.float64(a[i]) - np.float64(b[i]))
    return total


@inlined
def _any_gap_over(a: np.ndarray, b: np.ndarray, radius: float) -> bool:
    over = False
    for i in range(len(a)):
        over |= bool(abs(np.float64(a[i]) - np.float64(b[i])) > radius)
    return over


@reordered
def _power_sum_floor(a: np.ndarray, b: np.ndarray, power: float, radius: float) -> float:
    """At most the sum of (gap / radius) ** power.

    That sum is log-convex in the power, so two whole powers below it give a floor without `pow`.
    """
    whole, inverse = int(min(power, 4.0)), 1 / radius
    lower = upper = 0.0
    for i in range(len(a)):
        # The `min` also keeps the compiler from raising a gap to a power before dividing it.
        gap = min(abs(np.float64(a[i]) - np.float64(b[i])) * inverse, 1.0)
        term = gap if whole > 1 else np.float64(gap > 0)
        term *= (gap if whole > 2 else 1.0) * (gap if whole > 3 else 1.0)
        lower += term
        upper += term * gap
    # The ratio is at most 1, so a sum that is not over 1 already cannot get there.
    return upper * math.pow(upper / lower, power - whole) if upper > 1 else 0.0
