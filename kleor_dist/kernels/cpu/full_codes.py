"""Codes of every feature, for what a partition's own sketches cannot screen.

They serve Manhattan distance, and queries far from all cases. A process makes them once scanning
directly has cost about as much, and keeps them while the partition is open.
"""

from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels import bounds
from kleor_dist.kernels.coding import boxed_cells, fill_codes, fill_manhattan_codes
from kleor_dist.kernels.distance_names import COSINE, EUCLIDEAN, MANHATTAN
from kleor_dist.kernels.embedding import manhattan_factors
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import Basis, Cells, Codes, Partition
from kleor_dist.kernels.sketches import Sketches, sketch

PROBES_WORTH_CODING = 128  # if each scanned a whole partition


class FullCodes(NamedTuple):
    basis: Basis  # with no axes
    cells: Cells
    codes: Codes


def can_help(metric: Metric, basis: Basis) -> bool:
    axis_count, width = len(basis.axes), len(basis.origin)
    leaves_some_out = metric.power in (EUCLIDEAN, COSINE) and 0 < axis_count < width
    return width <= bounds.MAX_SKETCH_WIDTH and (metric.power == MANHATTAN or leaves_some_out)


def full_sketch(
    basis: Basis,
    metric: Metric,
    features: np.ndarray,
    norms: np.ndarray,
    out: Sketches | None = None,
) -> Sketches:
    out = sketch(basis, metric, features, norms, out)
    if metric.power == MANHATTAN:  # A sum of gaps is at most that many times their length.
        out.slacks[:] *= out.points.shape[1] ** 0.5
    return out


def full_codes_of(metric: Metric, partition: Partition) -> FullCodes:
    partition.check_all()
    basis, cases, no_axes = partition.basis, partition.cases, partition.basis.axes[:0]
    basis = basis._replace(axes=no_axes, error=np.array(bounds.sketch_error(no_axes)))
    if metric.power == MANHATTAN and metric.is_table:
        factors = manhattan_factors(metric, len(basis.origin))
        basis = basis._replace(factors=factors * (basis.factors if len(basis.factors) else 1))
    sketches = full_sketch(basis, metric, cases.features, cases.norms)
    order = np.arange(len(cases.norms))
    cells, codes = boxed_cells(sketches, order, *map(np.array, partition.cells[:2]))
    if metric.power == MANHATTAN:
        cells = fill_manhattan_codes(sketches, cells, codes)
    else:
        fill_codes(sketches, order, cells, codes)
    return FullCodes(basis, Cells._make(map(read_only, cells)), Codes._make(map(read_only, codes)))
