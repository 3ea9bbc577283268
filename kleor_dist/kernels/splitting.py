"""Splitting cases into cells and tiles of near neighbours, as a k-d tree does."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.compiling import inlined, kernel
from kleor_dist.kernels.partition import BOX_WIDTH, CELL_ROWS, TILE_ROWS

_SAMPLE = 128  # cases, to find the widest coordinate
_DEEPEST = 64


class _Workspace(NamedTuple):
    keys: np.ndarray  # (cases,) each one's value of the coordinate that is being split
    moments: np.ndarray  # (2, BOX_WIDTH)
    stops: np.ndarray  # a stack: where the parts that are still to be split end


def cells_within(groups: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order of the cases, and where each cell starts in it. No cell spans two groups."""
    order = np.argsort(groups, kind="stable")
    group_stops = np.append(np.flatnonzero(np.diff(groups[order])) + 1, len(order))
    starts_cell = np.zeros(len(order) + 1, bool)
    space = _Workspace(
        np.empty(len(order), np.float32), np.empty((2, BOX_WIDTH)), np.empty(_DEEPEST, np.int64)
    )
    _split(points[:, :BOX_WIDTH].copy(), group_stops, order, starts_cell, space)
    return order, np.flatnonzero(starts_cell)


@kernel
def _split(
    points: np.ndarray,
    group_stops: np.ndarray,
    order: np.ndarray,
    starts_cell: np.ndarray,
    space: _Workspace,
) -> None:
    """Halve each group along its widest coordinate, and the halves again, down to single tiles."""
    start, starts_cell[0] = 0, True
    for group_stop in group_stops:
        depth, space.stops[0], starts_cell[group_stop] = 0, group_stop, True
        while depth >= 0:
            stop = space.stops[depth]
            # Cutting between tiles spares two cells from screening the same tile.
            middle = (start + stop + TILE_ROWS) // (2 * TILE_ROWS) * TILE_ROWS
            if not start < middle < stop:
                start, depth = stop, depth - 1
                continue
            axis = _widest_axis(points, order[start:stop], space.moments)
            for place in range(start, stop):
                space.keys[place] = points[order[place], axis]
            _select(space.keys, order, start, middle, stop)
            starts_cell[middle], depth = stop - start > CELL_ROWS, depth + 1
            space.stops[depth] = middle


@inlined
def _widest_axis(points: np.ndarray, members: np.ndarray, moments: np.ndarray) -> int:
    moments[:], sample = 0.0, members[:: max(1, len(members) // _SAMPLE)]
    for case in sample:
        for axis in range(BOX_WIDTH):
            offset = np.float64(points[case, axis] - points[members[0], axis])
            moments[0, axis] += offset
            moments[1, axis] += offset * offset
    widest, most = 0, 0.0
    for axis in range(BOX_WIDTH):
        spread = moments[1, axis] - moments[0, axis] * moments[0, axis] / len(sample)
        if spread > most:
            widest, most = axis, spread
    return widest


@inlined
def _select(keys: np.ndarray, order: np.ndarray, start: int, middle: int, stop: int) -> None:
    """Quickselect: no key before `middle` ends up above one from there on."""
    draw = stop
    while start < middle < stop:
        draw = draw * 48271 % (2**31 - 1)  # A pivot at random, as sorted data is common.
        pivot = keys[start + draw % (stop - start)]
        edge = _bring_forward(keys, order, start, stop, pivot, np.False_)
        if edge == start:  # The pivot is the least, and may have many equals.
            edge = _bring_forward(keys, order, start, stop, pivot, np.True_)
            start = edge
        else:
            start, stop = (edge, stop) if edge <= middle else (start, edge)


@inlined
def _bring_forward(
    keys: np.ndarray, order: np.ndarray, start: int, stop: int, pivot: float, or_equal: np.bool
) -> int:
    """Those below the pivot; gives where they end. It has no branch to mispredict."""
    edge = np.uint64(start)
    for place in range(np.uint64(start), np.uint64(stop)):
        key, case = keys[place], order[place]
        keys[place], order[place] = keys[edge], order[edge]
        keys[edge], order[edge] = key, case
        edge += np.uint64((key < pivot) | (or_equal & (key == pivot)))
    return int(np.int64(edge))
