"""Sketches: short float32 vectors whose distances bound the true ones from below."""

from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import for_each
from kleor_dist.kernels.distance_names import COSINE
from kleor_dist.kernels.distances import store_norm, store_table_norm
from kleor_dist.kernels.embedding import embed
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import Basis

WIDTH_STEP = 16
_BATCH_VALUES = 2**17
_LEAST_BATCH_ROWS = 32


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


def sketch(basis: Basis, metric: Metric, features: np.ndarray, norms: np.ndarray) -> Sketches:
    rows = len(features)
    points = np.zeros((rows, sketch_width(*basis.axes.shape)), np.float32)
    slacks = np.empty(rows, np.float64)
    for batch in spans(rows, max(_LEAST_BATCH_ROWS, _BATCH_VALUES // len(basis.origin))):
        centred = embed(metric, features[batch], norms[batch], len(basis.origin))
        centred -= basis.origin
        if len(basis.factors):
            centred *= basis.factors
        slacks[batch] = _fill_points(basis, centred, points[batch])
    if metric.is_table:
        slacks += scaling_slack(basis)
        # So short a row's squares underflow, and dividing by its norm gives no unit vector.
        tiny = (norms > 0) & (norms < bounds.FLOAT64_UNDERFLOW)
        slacks = np.where(tiny, bounds.UNPLACED, np.minimum(slacks, bounds.UNPLACED))
        points[slacks == bounds.UNPLACED] = 0  # Not NaN.
    return Sketches(points, slacks)


def scaling_slack(basis: Basis) -> float:
    """What scaling a table's values adds to every slack."""
    return float(np.linalg.norm(basis.origin) * basis.scale * bounds.SCALING_ERROR)


def _fill_points(basis: Basis, centred: np.ndarray, points: np.ndarray) -> np.ndarray:
    coordinates = centred @ basis.axes.T if len(basis.axes) else centred
    axis_count, width, scale = coordinates.shape[1], centred.shape[1], float(basis.scale)
    squares = np.einsum("ij,ij->i", centred, centred)
    lengths = np.sqrt(squares) * scale
    # A point that is NaN or too far out for float32 is put at the origin, with so much slack
    # that nothing is ruled out for it.
    near = lengths <= bounds.FARTHEST_SKETCH
    points[:, :axis_count] = coordinates * (near * scale)[:, None]
    if axis_count < width:
        rest = squares - np.einsum("ij,ij->i", coordinates, coordinates)
        points[:, axis_count] = np.where(near, np.sqrt(np.maximum(rest, 0.0)), 0.0) * scale
    slacks = lengths * float(basis.error) + bounds.FLOAT32_UNDERFLOW
    return np.where(near, slacks, bounds.UNPLACED)
