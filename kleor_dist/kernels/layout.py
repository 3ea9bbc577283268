"""Laying cases out as a partition: sorted by class, split into cells, and coded."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels import bounds
from kleor_dist.kernels.basis import fit_basis
from kleor_dist.kernels.compiling import kernel
from kleor_dist.kernels.cpu.simd import quantise
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import (
    BOX_WIDTH,
    CELL_ROWS,
    HEAD_WIDTH,
    TILE_ROWS,
    Cells,
    Codes,
    Layout,
)
from kleor_dist.kernels.sketches import Sketches, norms_for, sketch


def lay_out(metric: Metric, features: np.ndarray, classes: np.ndarray) -> Layout:
    features, metric = read_only(features), metric._replace(columns=read_only(metric.columns))
    norms = norms_for(metric, features)
    basis = fit_basis(metric, features, norms)
    sketches = sketch(basis, metric, features, norms)
    class_keys, class_numbers, counts = np.unique(classes, return_inverse=True, return_counts=True)

    order = np.argsort(class_numbers, kind="stable")
    leading = sketches.points[:, :BOX_WIDTH].copy()
    class_spans = pairwise([0, *np.cumsum(counts).tolist()])
    stops = [stop for span in class_spans for stop in _split(leading, order, *span)]
    starts = np.array([0, *stops])

    cells, codes = _encode(sketches, order, starts, class_numbers[order[starts[:-1]]])
    return Layout(order, norms[order], basis, cells, codes, class_keys)


def _split(points: np.ndarray, order: np.ndarray, start: int, stop: int) -> Iterator[int]:
    """Halve `order[start:stop]` along its widest coordinate, in place; yield each cell's stop."""
    if stop - start <= CELL_ROWS:
        yield stop
        return
    members = order[start:stop]
    widest = points[members[:: len(members) // 128]].var(axis=0).argmax()
    # Cutting between tiles spares two cells from screening the same tile.
    middle = round((start + stop) / 2 / TILE_ROWS) * TILE_ROWS
    members[:] = members[np.argpartition(points[members, widest], middle - start)]
    yield from _split(points, order, start, middle)
    yield from _split(points, order, middle, stop)


def _encode(
    sketches: Sketches, order: np.ndarray, starts: np.ndarray, classes: np.ndarray
) -> tuple[Cells, Codes]:
    width = sketches.points.shape[1]
    count, tiles = len(classes), -(-len(order) // TILE_ROWS)
    cells = Cells(
        starts,
        classes,
        lows=np.full((count, BOX_WIDTH), np.inf, np.float32),
        highs=np.full((count, BOX_WIDTH), -np.inf, np.float32),
        centres=np.zeros((count, width), np.float32),
        max_lengths=np.zeros(count, np.float32),
        max_errors=np.zeros(count, np.float32),
    )
    codes = Codes(
        np.zeros((tiles, width // 4, TILE_ROWS, 4), np.uint8),
        *np.zeros((5, tiles * TILE_ROWS), np.float32),
    )
    _fill_boxes(sketches, order, cells)
    _fill_codes(sketches, order, cells, codes, np.empty(width, np.int8))
    return cells, codes


@kernel
def _fill_boxes(sketches: Sketches, order: np.ndarray, cells: Cells) -> None:
    for cell in range(len(cells.classes)):
        members = order[cells.starts[cell] : cells.starts[cell + 1]]
        centre, low, high = cells.centres[cell], cells.lows[cell], cells.highs[cell]
        share = np.float32(1 / len(members))
        for case in members:
            point = sketches.points[case]
            for axis in range(len(point)):
                centre[axis] += point[axis] * share
            slack = 2 * sketches.slacks[case]  # Twice, to cover rounding the edges to float32.
            for axis in range(BOX_WIDTH):
                low[axis] = min(low[axis], point[axis] - slack)
                high[axis] = max(high[axis], point[axis] + slack)


@kernel
def _fill_codes(
    sketches: Sketches, order: np.ndarray, cells: Cells, codes: Codes, integers: np.ndarray
) -> None:
    for cell in range(len(cells.classes)):
        for position in range(cells.starts[cell], cells.starts[cell + 1]):
            case = order[position]
            step, square, error_square, _ = quantise(
                sketches.points[case], cells.centres[cell], 127, integers
            )
            tile, total = codes.tiles[position // TILE_ROWS], 0
            head_total = 0
            for axis in range(len(integers)):
                tile[axis // 4, position % TILE_ROWS, axis % 4] = integers[axis] + 128
                total += integers[axis] * integers[axis]
                head_total = total if axis < HEAD_WIDTH else head_total
            coded_square = np.float64(step) ** 2 * total
            error = bounds.rounding_error(square, error_square) + sketches.slacks[case]
            codes.steps[position] = step
            codes.squares[position] = coded_square * (1 - bounds.FLOAT32_MARGIN)
            codes.head_squares[position] = (
                np.float64(step) ** 2 * head_total * (1 - bounds.FLOAT32_MARGIN)
            )
            codes.lengths[position] = np.sqrt(coded_square) * (1 + bounds.FLOAT32_MARGIN)
            codes.errors[position] = error * (1 + bounds.FLOAT32_MARGIN)
            cells.max_lengths[cell] = max(cells.max_lengths[cell], codes.lengths[position])
            cells.max_errors[cell] = max(cells.max_errors[cell], codes.errors[position])
