"""Sketches: short float32 vectors whose distances bound the true ones from below."""

from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.kernels import bounds
from kleor_dist.kernels.device import Device
from kleor_dist.kernels.distances import store_norm
from kleor_dist.kernels.metrics import COSINE, Metric
from kleor_dist.kernels.partition import Basis

WIDTH_STEP = 16
_CATEGORY_SLOTS = 8
_CATEGORY_HEIGHT = 0.7071  # Just under the square root of a half, so two slots lie within 1.


class Sketches(NamedTuple):
    points: np.ndarray  # (rows, sketch width) float32
    slacks: np.ndarray  # (rows,) float64, each point's greatest distance from the ideal one


def sketch_width(axis_count: int, feature_width: int) -> int:
    used = min(axis_count + 1, feature_width) if axis_count else feature_width
    return -(-used // WIDTH_STEP) * WIDTH_STEP


def norms_for(device: Device, metric: Metric, features: np.ndarray) -> np.ndarray:
    """What the metric divides each row by: its length under cosine, else 1."""
    norms: np.ndarray = device.xp.full(len(features), 1.0)
    if metric.power == COSINE:
        device.for_each(store_norm, len(norms), features, norms)
    return norms


def embed(xp: Any, metric: Metric, features: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """A float64 copy of the rows, in a space where Euclidean distance bounds the metric."""
    points = features.astype(np.float64)
    if metric.power == COSINE:
        points *= (1 / xp.where(norms == 0, 1.0, norms))[:, None]
    if metric.categories:
        numbers, codes = points[:, : -metric.categories], points[:, -metric.categories :, None]
        slots = (codes // 1 % _CATEGORY_SLOTS == xp.arange(_CATEGORY_SLOTS)) * _CATEGORY_HEIGHT
        points = xp.concatenate([numbers, slots.reshape(len(points), -1)], axis=1)
    return points


def sketch(
    device: Device, basis: Basis, metric: Metric, features: np.ndarray, norms: np.ndarray
) -> Sketches:
    xp, rows = device.xp, len(features)
    points = xp.zeros((rows, sketch_width(*basis.axes.shape)), np.float32)
    slacks = xp.empty(rows, np.float64)
    for batch in spans(rows, max(32, device.batch_values // len(basis.origin))):
        centred = embed(xp, metric, features[batch], norms[batch])
        centred -= basis.origin
        slacks[batch] = _fill_points(xp, basis, centred, points[batch])
    return Sketches(points, slacks)


def _fill_points(xp: Any, basis: Basis, centred: np.ndarray, points: np.ndarray) -> Any:
    coordinates = centred @ basis.axes.T if len(basis.axes) else centred
    axis_count, width, scale = coordinates.shape[1], centred.shape[1], float(basis.scale)
    squares = xp.einsum("ij,ij->i", centred, centred)
    lengths = xp.sqrt(squares) * scale
    # A point too far out for float32 sits at the origin, with slack that keeps it everywhere.
    near = lengths <= bounds.FARTHEST_SKETCH
    scales = near * scale
    points[:, :axis_count] = coordinates * scales[:, None]
    if axis_count < width:
        rest = squares - xp.einsum("ij,ij->i", coordinates, coordinates)
        points[:, axis_count] = xp.sqrt(xp.maximum(rest, 0.0)) * scales
    slacks = lengths * float(basis.error) + bounds.FLOAT32_UNDERFLOW
    return xp.where(near, slacks, 2 * bounds.FARTHEST_SKETCH)
