"""Choosing a partition's sketch from a sample. A poor choice costs time, never correctness."""

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels import bounds
from kleor_dist.kernels.distance_names import EUCLIDEAN, MANHATTAN
from kleor_dist.kernels.embedding import category_axes, embed, embedded_width
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import HEAD_WIDTH, Basis
from kleor_dist.kernels.sketches import WIDTH_STEP

_SAMPLE_ROWS = 8192
_SAMPLE_VALUES = 2**22
_TRIAL_QUERIES = 96
_MAX_AXES = 512
_STEEP_SHARE = 0.85
_MANY_CATEGORIES, _RARE_CASES = 64, 1024

# Processor cycles, from profiles of the scan; only their ratios matter.
_SCREEN_COST = 0.0005  # per case and sketch coordinate, given that cells prune half the cases
_UNPRUNED_SCREEN_COST = 0.003  # the same for every case, and from a slower cache
_SKETCH_COST = 0.1  # per feature and sketch coordinate
_SURVIVOR_COST = 300
_SURVIVOR_FEATURE_COST = 1.5


def fit_basis(metric: Metric, features: np.ndarray, norms: np.ndarray) -> Basis:
    rows, width = len(features), embedded_width(metric, features.shape[1])
    random = np.random.default_rng(0)
    count = min(rows, _SAMPLE_ROWS, max(64, _SAMPLE_VALUES // width))
    chosen = random.choice(rows, count, replace=False)
    sample = embed(metric, read_only(features[chosen]), norms[chosen], width)

    # Medians and clipping, so that a few wild rows do not decide the basis.
    origin = np.median(sample[:255], axis=0)
    sample -= origin
    if len(factors := _factors(metric, features, chosen, width)):
        sample *= factors
    lengths = np.linalg.norm(sample, axis=1)
    typical = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
    scale = 2.0 ** -np.clip(np.round(np.log2(typical)), -500, 500)
    sample *= (scale / np.maximum(1, lengths * scale / 16))[:, None]

    points = sample.astype(np.float32)
    points -= points.mean(axis=0)
    directions = _principal_directions(points, random)
    axis_count = _cheapest_axis_count(points, directions, rows)
    axes = np.linalg.qr(directions[:, :axis_count].astype(np.float64))[0].T.copy()
    error = np.array(bounds.sketch_error(axes))
    return Basis(origin, axes, np.array(scale), error, factors)


def unsketched_columns(metric: Metric, basis: Basis) -> list[int]:
    if not len(basis.factors):
        return []
    return [
        c for c in _category_columns(metric) if not basis.factors[category_axes(metric, c)].any()
    ]


def _category_columns(metric: Metric) -> range:
    return range(metric.columns.shape[1] - metric.categories, metric.columns.shape[1])


def _factors(metric: Metric, features: np.ndarray, chosen: np.ndarray, width: int) -> np.ndarray:
    """They leave out each column of many rare categories, which a few axes cannot tell apart.

    A search looks up the few cases that share a probe's category instead.
    """
    factors = np.ones(width)
    for column in _category_columns(metric) if metric.power in (MANHATTAN, EUCLIDEAN) else ():
        _, places, counts = np.unique(
            features[chosen, column], return_inverse=True, return_counts=True
        )
        sharing = np.median(counts[places] - 1) * len(features) / len(chosen)
        if len(counts) > _MANY_CATEGORIES and sharing <= _RARE_CASES:
            factors[category_axes(metric, column)] = 0
    return np.empty(0) if factors.all() else factors


def _principal_directions(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Columns by falling variance: a randomised SVD, as features can be 100,000 wide."""
    rows, width = points.shape
    rank = min(width, _MAX_AXES, max(WIDTH_STEP, rows // 4))
    mixtures = points @ random.standard_normal((width, rank), np.float32)
    subspace = np.linalg.qr(points.T @ mixtures)[0]
    coordinates = points @ subspace
    rotation = np.linalg.eigh(coordinates.T @ coordinates)[1]
    return np.asarray(subspace @ rotation[:, ::-1])


def _cheapest_axis_count(points: np.ndarray, directions: np.ndarray, rows: int) -> int:
    """Search the sample with each sketch width, and weigh its screening against its survivors.

    With no axes, nothing is lost to the sketch, but no cell can be ruled out.
    """
    width, rank = directions.shape
    trials = min(_TRIAL_QUERIES, len(points) // 2)
    if rank <= WIDTH_STEP:
        return min(rank, width if width <= WIDTH_STEP else WIDTH_STEP - 1)
    squares = np.einsum("ij,ij->i", points, points)
    gaps = squares[:trials, None] + squares[trials:]
    fifth = np.partition(gaps - 2 * points[:trials] @ points[trials:].T, 4, axis=1)[:, 4:5]

    coordinates = points @ directions
    survivor_cost = _SURVIVOR_COST + width * _SURVIVOR_FEATURE_COST
    # Where the leading coordinates hold most of the variance, few visits go past them.
    steep = (coordinates[:, :HEAD_WIDTH] ** 2).sum() > _STEEP_SHARE * squares.sum()
    screen_cost = _SCREEN_COST / (6 if steep else 1)
    costs, used = {}, 0
    for sketch_width in range(WIDTH_STEP, rank + WIDTH_STEP, WIDTH_STEP):
        count = rank if sketch_width >= width == rank else min(sketch_width - 1, rank)
        added, used = coordinates[:, used:count], count
        gaps -= 2 * added[:trials] @ added[trials:].T
        squares -= np.einsum("ij,ij->i", added, added)
        rest = np.sqrt(np.maximum(squares, 0))
        survivors = np.count_nonzero(gaps - 2 * rest[:trials, None] * rest[trials:] < fifth)
        screening = sketch_width * (rows * screen_cost + width * _SKETCH_COST)
        costs[count] = screening + survivors / trials * survivor_cost
    if width <= bounds.MAX_SKETCH_WIDTH:
        costs[0] = width * rows * _UNPRUNED_SCREEN_COST + 5 * survivor_cost
    return min(costs, key=costs.__getitem__)
