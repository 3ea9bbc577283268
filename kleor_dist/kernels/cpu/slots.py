"""Probes coded against a cell's centre, and their scores against its tiles."""

from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import aligned_empty
from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import inlined
from kleor_dist.kernels.cpu.simd import INSTRUCTIONS, quantise, tile_screen
from kleor_dist.kernels.partition import CELL_TILES, TILE_ROWS, Cells
from kleor_dist.kernels.sweeps import ANCHOR, QUERY, Sweep

GROUP = 4  # Probes that share each load of a tile.
SPARE = GROUP  # The slot for a probe's other side.
_PROBE_LEVELS = INSTRUCTIONS.probe_levels
_screen_group, _screen_one = tile_screen(GROUP), tile_screen(1)


class Slots(NamedTuple):
    """Each holds one side of a probe: its whole sketch, or only the leading coordinates."""

    probes: np.ndarray
    sides: np.ndarray
    integers: np.ndarray
    sums: np.ndarray
    steps: np.ndarray
    squares: np.ndarray
    errors: np.ndarray
    limits: np.ndarray  # on the score of any case of the cell
    scores: np.ndarray  # (tiles, slots, TILE_ROWS)
    masks: np.ndarray  # (tiles, slots)


def new_slots(width: int) -> Slots:
    count = GROUP + 1
    return Slots(
        probes=np.zeros(count, np.int64),
        sides=np.zeros(count, np.int64),
        integers=np.zeros((count, width), np.int8),
        sums=np.zeros(count, np.int32),
        steps=np.zeros(count, np.float32),
        squares=np.zeros(count),
        errors=np.zeros(count),
        limits=np.zeros(count, np.float32),
        scores=aligned_empty((CELL_TILES, count, TILE_ROWS), np.float32),
        masks=np.zeros((CELL_TILES, count), np.uint64),
    )


@inlined
def screening_side(sweep: Sweep, probe: int) -> int:
    """The smaller ball screens better."""
    limits = sweep.probes.limits
    return QUERY if len(limits) > 1 and limits[QUERY, probe] < limits[ANCHOR, probe] else ANCHOR


@inlined
def load(sweep: Sweep, cell: int, probe: int, side: int, slots: Slots, slot: int) -> bool:
    """False if the cell's radius rules the cell out."""
    cells, point = sweep.cells, sweep.probes.points[side, probe, : slots.integers.shape[1]]
    step, square, error_square, total = quantise(
        point, cells.centres[cell], _PROBE_LEVELS, slots.integers[slot]
    )
    slots.probes[slot], slots.sides[slot] = probe, side
    slots.steps[slot], slots.sums[slot], slots.squares[slot] = step, total, square
    slots.errors[slot] = bounds.rounding_error(square, error_square)
    slots.limits[slot] = cell_limit(sweep, cell, slots, slot)
    reach = sweep.probes.reaches[side, probe]
    furthest: float = reach + cells.max_lengths[cell] + cells.max_errors[cell]
    return bool(square * (1 - bounds.FLOAT32_MARGIN) <= furthest**2)


@inlined
def cell_limit(sweep: Sweep, cell: int, slots: Slots, slot: int) -> float:
    length, error = sweep.cells.max_lengths[cell], sweep.cells.max_errors[cell]
    return score_limit(sweep, slots, slot, length, error)


@inlined
def score_limit(sweep: Sweep, slots: Slots, slot: int, length: float, error: float) -> float:
    reach = sweep.probes.reaches[slots.sides[slot], slots.probes[slot]]
    return bounds.score_limit(reach, slots.squares[slot], slots.errors[slot], length, error)


@inlined
def tile_span(cells: Cells, cell: int) -> tuple[int, int]:
    first = cells.starts[cell] // TILE_ROWS
    return first, (cells.starts[cell + 1] - 1) // TILE_ROWS + 1 - first


@inlined
def screen(sweep: Sweep, cell: int, squares: np.ndarray, slots: Slots) -> int:
    """Score the cell against the group; return a bit for each slot that has survivors."""
    first, tiles = tile_span(sweep.cells, cell)
    hit_slots = 0
    for tile in range(tiles):
        start = (first + tile) * TILE_ROWS
        masks = _screen_group(
            sweep.codes.tiles[first + tile],
            sweep.codes.steps[start:],
            squares[start:],
            slots.integers,
            slots.sums,
            slots.steps,
            slots.limits,
            slots.scores[tile],
        )
        for slot in range(GROUP):
            slots.masks[tile, slot] = masks[slot]
            hit_slots |= (masks[slot] != 0) << slot
    return hit_slots


@inlined
def screen_other_side(sweep: Sweep, cell: int, slots: Slots, slot: int) -> bool:
    if not load(sweep, cell, slots.probes[slot], 1 - slots.sides[slot], slots, SPARE):
        return False
    codes = sweep.codes
    first, tiles = tile_span(sweep.cells, cell)
    for tile in range(tiles):
        if slots.masks[tile, slot]:
            start = (first + tile) * TILE_ROWS
            slots.masks[tile, slot] &= _screen_one(
                codes.tiles[first + tile],
                codes.steps[start:],
                codes.squares[start:],
                slots.integers[SPARE:],
                slots.sums[SPARE:],
                slots.steps[SPARE:],
                slots.limits[SPARE:],
                slots.scores[tile, SPARE:],
            )[0]
    return True
