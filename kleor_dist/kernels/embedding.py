"""Step 1 of docs/exactness.md: rows as points that lie no further apart than the rows do."""

import math

import numpy as np

from kleor_dist.kernels.compiling import for_each, inlined
from kleor_dist.kernels.distance_names import COSINE
from kleor_dist.kernels.distances import table_coordinates
from kleor_dist.kernels.metrics import HAS_MISSING, SKETCH_LOW, SKETCH_RANGE, WEIGHT, Metric

_CATEGORY_SLOTS = 8
_CATEGORY_HEIGHT = 0.7071  # Just under the square root of a half, so two slots lie within 1.
_MISSING_HEIGHT = 0.866  # Above the middle of a range, and just under 1 from both its ends.


def embedded_width(metric: Metric, features: int) -> int:
    if not metric.is_table:
        return features
    numbers = features - metric.categories
    with_missing = int(metric.columns[HAS_MISSING, :numbers].sum())
    return numbers + _CATEGORY_SLOTS * metric.categories + with_missing


def category_axes(metric: Metric, column: int) -> slice:
    numbers = metric.columns.shape[1] - metric.categories
    first = numbers + (column - numbers) * _CATEGORY_SLOTS
    return slice(first, first + _CATEGORY_SLOTS)


def manhattan_factors(metric: Metric, width: int) -> np.ndarray:
    """For each axis. They bring both heights under a half, as gaps along axes then add up."""
    factors = np.ones(width)
    if metric.is_table:
        numbers = metric.columns.shape[1] - metric.categories
        factors[numbers:] = 0.4999 / _CATEGORY_HEIGHT
        factors[numbers + _CATEGORY_SLOTS * metric.categories :] = 0.4999 / _MISSING_HEIGHT
    return factors


def embed(metric: Metric, features: np.ndarray, norms: np.ndarray, width: int) -> np.ndarray:
    """New float64 rows, of the `width` that `embedded_width` gives."""
    if metric.is_table:
        points = np.zeros((len(features), width))
        for_each(store_table_point, len(points), metric, features, norms, points)
        return points
    points = features.astype(np.float64)
    if metric.power == COSINE:
        points *= (1 / np.where(norms == 0, 1.0, norms))[:, None]
    return points


@inlined
def store_table_point(
    row: int, metric: Metric, features: np.ndarray, norms: np.ndarray, points: np.ndarray
) -> None:
    """The numbers, then slots for each category, then an axis for each number that cases lack."""
    point, numbers = points[row], features.shape[1] - metric.categories
    missing_axis = numbers + _CATEGORY_SLOTS * metric.categories
    for column in range(numbers):
        point[column], height = _number_point(metric, features[row, column], column, norms[row])
        if metric.columns[HAS_MISSING, column]:
            point[missing_axis] = height
            missing_axis += 1
    for column in range(numbers, features.shape[1]):
        code = features[row, column]
        if not math.isnan(code):  # A missing category stays at the origin, near every slot.
            slot = (column - numbers) * _CATEGORY_SLOTS + int(code) % _CATEGORY_SLOTS
            point[numbers + slot] = _CATEGORY_HEIGHT * metric.columns[WEIGHT, column]


@inlined
def _number_point(metric: Metric, value: float, column: int, norm: float) -> tuple[float, float]:
    """Its place along the column's own axis, and along the column's axis for missing values."""
    if metric.power == COSINE:
        number, missing = table_coordinates(metric, value, column)
        return (number / norm, missing / norm) if norm else (0.0, 0.0)
    weight, has_missing = metric.columns[WEIGHT, column], metric.columns[HAS_MISSING, column]
    if math.isnan(value):
        # It must lie within 1 of every case, and no point does if cases may lie anywhere.
        place = weight / 2 if has_missing or metric.in_range else math.nan
        return place, _MISSING_HEIGHT * weight
    share = (value - metric.columns[SKETCH_LOW, column]) / metric.columns[SKETCH_RANGE, column]
    return (min(max(share, 0.0), 1.0) if has_missing else share) * weight, 0.0
