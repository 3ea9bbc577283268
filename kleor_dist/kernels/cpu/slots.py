"""Probes coded against a cell's centre, and their scores against its tiles."""

import math
import threading
from typing import NamedTuple, cast

import numpy as np

from kleor_dist.arrays import aligned_empty
from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import called, inlined
from kleor_dist.kernels.cpu.simd import INSTRUCTIONS, quantise, quantise_in_box
from kleor_dist.kernels.cpu.tile_screens import screen_gaps, screen_squares
from kleor_dist.kernels.cpu.vectors import highest_bit, lowest_bit
from kleor_dist.kernels.partition import CELL_TILES, TILE_ROWS, Cells, Codes
from kleor_dist.kernels.sweeps import ANCHOR, QUERY, Probes

SLOTS = 62  # A set of slots is the bits of a positive int64.
_PROBE_LEVELS = INSTRUCTIONS.signed_levels
_KEPT_WIDTHS = 4
_own = threading.local()


class Slots(NamedTuple):
    """Each holds one side of a probe."""

    sums_gaps: bool  # as Manhattan distance does, rather than their squares
    sides: np.ndarray
    integers: np.ndarray  # (SLOTS, width) int8
    sums: np.ndarray
    steps: np.ndarray
    squares: np.ndarray  # what a score lacks of the squared distance, or of the sum of gaps
    errors: np.ndarray
    limits: np.ndarray  # on the score of any case of the cell
    scores: np.ndarray  # (tiles, SLOTS, TILE_ROWS); set only where a case survives
    masks: np.ndarray  # (tiles, SLOTS) a bit for each survivor; likewise


def thread_slots(width: int, *, sums_gaps: bool) -> tuple[Slots, Slots]:
    """For each side. A thread uses them again, as a single query would notice making them."""
    kept = vars(_own).setdefault("slots", {})
    if (width, sums_gaps) not in kept:
        if len(kept) == _KEPT_WIDTHS:
            kept.clear()
        kept[width, sums_gaps] = tuple(_new_slots(width, sums_gaps=sums_gaps) for _ in range(2))
    return cast(tuple[Slots, Slots], kept[width, sums_gaps])


def _new_slots(width: int, *, sums_gaps: bool) -> Slots:
    return Slots(
        sums_gaps=sums_gaps,
        sides=np.empty(SLOTS, np.int64),
        integers=aligned_empty((SLOTS, width), np.int8),
        sums=np.zeros(SLOTS, np.int32),
        steps=np.ones(SLOTS, np.float32),
        squares=np.empty(SLOTS),
        errors=np.empty(SLOTS),
        limits=np.empty(SLOTS, np.float32),
        scores=aligned_empty((CELL_TILES, SLOTS, TILE_ROWS), np.float32),
        masks=np.empty((CELL_TILES, SLOTS), np.uint64),
    )


@inlined
def screening_side(probes: Probes, probe: int) -> int:
    """The smaller ball screens better."""
    limits = probes.limits
    return QUERY if len(limits) > 1 and limits[QUERY, probe] < limits[ANCHOR, probe] else ANCHOR


@inlined
def tile_span(cells: Cells, cell: int) -> tuple[int, int]:
    first = cells.starts[cell] // TILE_ROWS
    return first, (cells.starts[cell + 1] - 1) // TILE_ROWS + 1 - first


@inlined
def score_limit(slots: Slots, slot: int, reach: float, length: float, error: float) -> float:
    """For a case whose codes have at most this length and error."""
    if slots.sums_gaps:
        return bounds.manhattan_score_limit(reach, slots.squares[slot], slots.errors[slot] + error)
    return bounds.score_limit(reach, slots.squares[slot], slots.errors[slot], length, error)


@inlined
def highest_score(slots: Slots, slot: int, length: float) -> float:
    """About the most that a case of this length can score."""
    return length if slots.sums_gaps else length * (length + 2 * math.sqrt(slots.squares[slot]))


@called
def screen(
    cells: Cells,
    codes: Codes,
    cell: int,
    probes: Probes,
    visitors: np.ndarray,
    other_side: bool,
    slots: Slots,
    wanting: np.ndarray,
) -> int:
    """Score a cell against up to SLOTS visitors, and give the slots that have survivors.

    `wanting` has a set of slots for each tile, and keeps those that have survivors there.
    """
    (first, tiles), everyone, loaded = tile_span(cells, cell), 0, 0
    for tile in range(tiles):
        everyone |= wanting[tile]
    while everyone:
        slot, everyone = lowest_bit(everyone), everyone & everyone - 1
        probe = visitors[slot]
        side = slots.sides[slot] = screening_side(probes, probe) ^ other_side
        loaded |= _load(cells, codes, cell, probes, probe, side, slots, slot) << slot

    surviving = 0
    for tile in range(tiles):
        start, waiting, hits = (first + tile) * TILE_ROWS, wanting[tile] & loaded, 0
        arrays = (
            codes.tiles[first + tile],
            codes.steps[start:],
            codes.squares[start:],
            slots.integers,
            slots.sums,
            slots.steps,
            slots.limits,
            slots.scores[tile],
            slots.masks[tile],
        )
        while waiting:
            group, waiting = _take_group(waiting)
            hits |= (
                screen_gaps(group, *arrays) if slots.sums_gaps else screen_squares(group, *arrays)
            )
        wanting[tile] = hits
        surviving |= hits
    return surviving


@inlined
def _take_group(waiting: int) -> tuple[tuple[int, int, int, int], int]:
    """The lowest four slots of a set, and the rest. If too few are left, the last is repeated."""
    last = 1 << highest_bit(waiting)
    second = waiting & waiting - 1
    third = second & second - 1
    fourth = third & third - 1
    group = (
        lowest_bit(waiting),
        lowest_bit(second | last),
        lowest_bit(third | last),
        lowest_bit(fourth | last),
    )
    return group, fourth & fourth - 1


@inlined
def _load(
    cells: Cells,
    codes: Codes,
    cell: int,
    probes: Probes,
    probe: int,
    side: int,
    slots: Slots,
    slot: int,
) -> bool:
    """False if the cell is ruled out whole."""
    point, integers = probes.points[side, probe], slots.integers[slot]
    reach = probes.reaches[side, probe]
    length = cells.max_lengths[cell]
    error = cells.max_errors[cell]
    if slots.sums_gaps:
        step = codes.steps[cells.starts[cell]]
        total, outside, missed = quantise_in_box(
            point, cells.lows[cell], cells.highs[cell], step, integers
        )
        slots.squares[slot] = np.float64(step) * total + outside
        slots.errors[slot] = bounds.manhattan_error(missed, step, len(point))
        is_near = bounds.manhattan_score_limit(reach, outside, error) >= 0
    else:
        slots.steps[slot], square, error_square, slots.sums[slot] = quantise(
            point, cells.centres[cell], _PROBE_LEVELS, integers
        )
        slots.squares[slot] = square
        slots.errors[slot] = bounds.rounding_error(square, error_square)
        is_near = square * (1 - bounds.FLOAT32_MARGIN) <= (reach + length + error) ** 2
    slots.limits[slot] = score_limit(slots, slot, reach, length, error)
    return bool(is_near)
