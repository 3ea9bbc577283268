"""Laying cases out as a partition: sorted by class, split into cells, and coded."""

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels.basis import fit_basis
from kleor_dist.kernels.coding import boxed_cells, fill_codes
from kleor_dist.kernels.copies import FEW_COPIES, count_repeats
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import MIXED, TILE_ROWS, Layout, untagged
from kleor_dist.kernels.sketches import norms_for, sketch
from kleor_dist.kernels.splitting import cells_within

_MOST_SMALL_CLASSES = 32  # that each get a cell, though they cannot fill one tile
# Later copies go into cells of their own, which a search for fewer cases passes over.
_REPEAT_TIERS = FEW_COPIES * 8 ** np.arange(3)


def lay_out(metric: Metric, features: np.ndarray, classes: np.ndarray) -> Layout:
    """The cases come in the order of their rows."""
    features, metric = read_only(features), metric._replace(columns=read_only(metric.columns))
    norms = norms_for(metric, features)
    basis = fit_basis(metric, features, norms)
    sketches = sketch(basis, metric, features, norms)
    class_keys, class_numbers, counts = np.unique(classes, return_inverse=True, return_counts=True)
    repeats = count_repeats(features, class_numbers)

    is_small = counts < TILE_ROWS
    are_pooled = is_small.sum() > _MOST_SMALL_CLASSES
    cell_classes = np.where(are_pooled & is_small[class_numbers], MIXED, class_numbers)
    tiers = _REPEAT_TIERS.searchsorted(repeats, "right") if len(repeats) else 0
    groups = cell_classes * (len(_REPEAT_TIERS) + 1) + tiers
    order, starts = cells_within(groups, sketches.points)

    cells, codes = boxed_cells(sketches, order, starts, cell_classes[order[starts[:-1]]])
    fill_codes(sketches, order, cells, codes)
    tags = untagged(len(cells.classes))
    if are_pooled:
        tags = tags._replace(classes=class_numbers[order].astype(np.int32))
    if len(repeats):
        repeats = repeats[order]
        tags = tags._replace(
            repeats=repeats, cell_repeats=np.minimum.reduceat(repeats, starts[:-1])
        )
    return Layout(order, norms[order], basis, cells, codes, tags, class_keys)
