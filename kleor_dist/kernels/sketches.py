"""Sketches: short float32 vectors whose distances bound the true ones from below."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels import bounds
from kleor_dist.kernels.distances import COSINE
from kleor_dist.kernels.partition import Basis

WIDTH_STEP = 16
_BATCH_VALUES = 2**17


class Sketches(NamedTuple):
    points: np.ndarray  # (rows, sketch width) float32
    slacks: np.ndarray  # (rows,) float64, each point's greatest distance from the ideal one


def sketch_width(axis_count: int, feature_width: int) -> int:
    used = axis_count + (axis_count < feature_width)
    return -(-used // WIDTH_STEP) * WIDTH_STEP


def embed(metric: int, features: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """A float64 copy of the rows, in the space where the metric follows Euclidean distance."""
    points = features.astype(np.float64)
    if metric == COSINE:
        points *= (1 / np.where(norms == 0, 1, norms))[:, None]
    return points


def sketch(basis: Basis, metric: int, features: np.ndarray, norms: np.ndarray) -> Sketches:
    rows, width = features.shape
    points = np.zeros((rows, sketch_width(*basis.axes.shape)), np.float32, like=features)
    slacks = np.empty(rows, like=features)
    batch_rows = max(32, _BATCH_VALUES // width)
    for start in range(0, rows, batch_rows):
        batch = slice(start, start + batch_rows)
        centred = embed(metric, features[batch], norms[batch])
        centred -= basis.origin
        slacks[batch] = _fill_points(basis, centred, points[batch])
    return Sketches(points, slacks)


def _fill_points(basis: Basis, centred: np.ndarray, points: np.ndarray) -> np.ndarray:
    axis_count, width = basis.axes.shape
    coordinates = centred @ basis.axes.T
    squares = np.einsum("ij,ij->i", centred, centred)
    lengths = np.sqrt(squares) * basis.scale
    # A point too far out for float32 sits at the origin, with slack that keeps it everywhere.
    near = lengths <= bounds.FARTHEST_SKETCH
    scales = near * basis.scale
    points[:, :axis_count] = coordinates * scales[:, None]
    if axis_count < width:
        rest = squares - np.einsum("ij,ij->i", coordinates, coordinates)
        points[:, axis_count] = np.sqrt(np.maximum(rest, 0)) * scales
    slacks = lengths * basis.error + bounds.FLOAT32_UNDERFLOW
    return np.where(near, slacks, 2 * bounds.FARTHEST_SKETCH)
