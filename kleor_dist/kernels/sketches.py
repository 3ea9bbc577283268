"""Sketches: short float32 vectors whose distances bound the true ones from below."""

import math
from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import Scratch, read_only, spans
from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import for_each, inlined, reordered
from kleor_dist.kernels.distance_names import COSINE
from kleor_dist.kernels.distances import store_norm, store_table_norm
from kleor_dist.kernels.embedding import embed
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import Basis

WIDTH_STEP = 16
_BATCH_VALUES, _LEAST_BATCH_ROWS = 2**19, 8
_scratch = Scratch()


class Sketches(NamedTuple):
    points: np.ndarray  # (rows, sketch width) float32
    slacks: np.ndarray  # (rows,) float64, each point's greatest distance from the ideal one


def sketch_width(axis_count: int, feature_width: int) -> int:
    used = min(axis_count + 1, feature_width) if axis_count else feature_width
    return -(-used // WIDTH_STEP) * WIDTH_STEP


def norms_for(metric: Metric, features: np.ndarray) -> np.ndarray:
    """What the metric divides each row by: its length under cosine, else 1."""
    norms = np.full(len(features), 1.0)
    if metric.power == COSINE and metric.is_table:
        for_each(store_table_norm, len(norms), metric, features, norms)
    elif metric.power == COSINE:
        for_each(store_norm, len(norms), features, norms)
    return norms


def empty_sketches(basis: Basis, *shape: int) -> Sketches:
    return Sketches(
        np.empty((*shape, sketch_width(*basis.axes.shape)), np.float32), np.empty(shape)
    )


def sketch(
    basis: Basis,
    metric: Metric,
    features: np.ndarray,
    norms: np.ndarray,
    out: Sketches | None = None,
) -> Sketches:
    out, width = out or empty_sketches(basis, len(features)), len(basis.origin)
    frame = read_only(basis.origin), read_only(basis.factors)
    terms = float(basis.scale), float(basis.error), scaling_slack(basis) if metric.is_table else 0.0
    for batch in spans(len(features), max(_LEAST_BATCH_ROWS, _BATCH_VALUES // width)):
        rows, own = features[batch], read_only(norms[batch])
        if metric.is_table:
            # So short a row's squares underflow, and dividing by its norm gives no unit vector.
            is_tiny = (own > 0) & (own < bounds.FLOAT64_UNDERFLOW)
            rows, own = embed(metric, rows, own, width), read_only(np.where(is_tiny, np.nan, 1.0))
        centred = _scratch.array((len(rows), width), np.float64)
        for_each(_centre, len(rows), read_only(rows), own, *frame, centred)
        coordinates = centred @ basis.axes.T if len(basis.axes) else centred
        for_each(
            _finish, len(rows), centred, coordinates, *terms, out.points[batch], out.slacks[batch]
        )
    return out


def scaling_slack(basis: Basis) -> float:
    """What scaling a table's values adds to every slack."""
    return float(np.linalg.norm(basis.origin) * basis.scale * bounds.SCALING_ERROR)


@inlined
def _centre(
    row: int,
    rows: np.ndarray,
    norms: np.ndarray,
    origin: np.ndarray,
    factors: np.ndarray,
    centred: np.ndarray,
) -> None:
    values, out, inverse = rows[row], centred[row], 1 / (norms[row] or 1.0)
    for axis in range(len(out)):
        out[axis] = values[axis] * inverse - origin[axis]
    for axis in range(len(factors)):
        out[axis] *= factors[axis]


@inlined
def _finish(
    row: int,
    centred: np.ndarray,
    coordinates: np.ndarray,
    scale: float,
    error: float,
    extra_slack: float,
    points: np.ndarray,
    slacks: np.ndarray,
) -> None:
    own, point, square = coordinates[row], points[row], _square(centred[row])
    length = math.sqrt(square) * scale
    slack = length * error + bounds.FLOAT32_UNDERFLOW + extra_slack
    # A point that is NaN or too far out for float32 is put at the origin, with so much slack
    # that nothing is ruled out for it.
    if not (length <= bounds.FARTHEST_SKETCH and slack < bounds.UNPLACED):
        point[:], slacks[row] = 0, bounds.UNPLACED
        return
    for axis in range(len(own)):
        point[axis] = own[axis] * scale
    point[len(own) :], slacks[row] = 0, slack
    if len(own) < centred.shape[1]:
        point[len(own)] = math.sqrt(max(square - _square(own), 0.0)) * scale


@reordered
def _square(values: np.ndarray) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i] * values[i]
    return total
