"""The fused pass: cell by cell, screen int8 codes, then measure the few survivors."""

from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import aligned_empty
from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import inlined, kernel
from kleor_dist.kernels.cpu.backlog import Backlog, drain, new_backlog, push
from kleor_dist.kernels.cpu.simd import INSTRUCTIONS, quantise, tile_screen
from kleor_dist.kernels.cpu.vectors import lowest_bit
from kleor_dist.kernels.metrics import COSINE, EUCLIDEAN
from kleor_dist.kernels.partition import CELL_TILES, TILE_ROWS, Cells
from kleor_dist.kernels.seam import ANCHOR, QUERY, SCREENED, Sweep, Visits

GROUP = 4  # Probes that share each load of a tile.
SPARE = GROUP  # The slot for a probe's other side.
_PROBE_LEVELS = INSTRUCTIONS.probe_levels
_BEST_FIRST = 8
_WORTH_WAITING = 8  # Survivors, for the limit that the most promising will set.
_DIRECT_COST = 0.08  # Of scanning one case directly, in estimates.
MOST_DEBT = 150
_screen_group, _screen_one = tile_screen(GROUP), tile_screen(1)


class Workspace(NamedTuple):
    """Slots, each holding one side of a probe, coded against the current cell's centre."""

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
    survivors: np.ndarray  # counted from the cell's first tile
    survivor_scores: np.ndarray
    backlog: Backlog
    credits: np.ndarray  # (n,) what scanning directly would have cost each probe, in estimates


def new_workspace(sweep: Sweep) -> Workspace:
    slots, tiles = GROUP + 1, CELL_TILES
    return Workspace(
        probes=np.zeros(slots, np.int64),
        sides=np.zeros(slots, np.int64),
        integers=np.zeros((slots, sweep.cells.centres.shape[1]), np.int8),
        sums=np.zeros(slots, np.int32),
        steps=np.zeros(slots, np.float32),
        squares=np.zeros(slots),
        errors=np.zeros(slots),
        limits=np.zeros(slots, np.float32),
        scores=aligned_empty((tiles, slots, TILE_ROWS), np.float32),
        masks=np.zeros((tiles, slots), np.uint64),
        survivors=np.zeros(tiles * TILE_ROWS, np.int64),
        survivor_scores=np.zeros(tiles * TILE_ROWS, np.float32),
        backlog=new_backlog(len(sweep.excluded)),
        credits=np.zeros(len(sweep.excluded)),
    )


@kernel
def scan_cells(sweep: Sweep, visits: Visits, space: Workspace) -> None:
    """Visits that are made get an infinite floor. Those of a probe deep in debt are left."""
    reaches, count = sweep.probes.reaches, len(sweep.excluded)
    most_debt = MOST_DEBT if sweep.metric.power in (EUCLIDEAN, COSINE) else np.inf
    for cell in range(len(sweep.cells.classes)):
        visit, stop = visits.starts[cell], visits.starts[cell + 1]
        credit = _DIRECT_COST * (sweep.cells.starts[cell + 1] - sweep.cells.starts[cell])
        while visit < stop:
            filled = 0
            while filled < GROUP and visit < stop:
                pair = visits.pairs[visit]
                probe = pair - cell * count
                visit += 1
                if space.backlog.misses[probe] > space.credits[probe] + most_debt:
                    continue
                floor, visits.floors[pair] = visits.floors[pair], np.inf
                if floor <= reaches[ANCHOR, probe] ** 2:
                    space.credits[probe] += credit
                    filled += _load(sweep, cell, probe, screening_side(sweep, probe), space, filled)
            hit_slots = _screen(sweep, cell, space, filled)
            for slot in range(filled):
                if hit_slots >> slot & 1:
                    _refine(sweep, cell, space, slot)
    drain(sweep, space.backlog)


@inlined
def screening_side(sweep: Sweep, probe: int) -> int:
    """The smaller ball screens better."""
    limits = sweep.probes.limits
    return QUERY if len(limits) > 1 and limits[QUERY, probe] < limits[ANCHOR, probe] else ANCHOR


@inlined
def _load(sweep: Sweep, cell: int, probe: int, side: int, space: Workspace, slot: int) -> bool:
    """Code one side of a probe into a slot; false if the cell's radius rules the cell out."""
    cells = sweep.cells
    step, square, error_square, total = quantise(
        sweep.probes.points[side, probe], cells.centres[cell], _PROBE_LEVELS, space.integers[slot]
    )
    space.probes[slot], space.sides[slot] = probe, side
    space.steps[slot], space.sums[slot], space.squares[slot] = step, total, square
    space.errors[slot] = bounds.rounding_error(square, error_square)
    space.limits[slot] = _cell_limit(sweep, cell, space, slot)
    reach = sweep.probes.reaches[side, probe]
    furthest: float = reach + cells.max_lengths[cell] + cells.max_errors[cell]
    return bool(square * (1 - bounds.FLOAT32_MARGIN) <= furthest**2)


@inlined
def _cell_limit(sweep: Sweep, cell: int, space: Workspace, slot: int) -> float:
    length, error = sweep.cells.max_lengths[cell], sweep.cells.max_errors[cell]
    return _score_limit(sweep, space, slot, length, error)


@inlined
def _score_limit(sweep: Sweep, space: Workspace, slot: int, length: float, error: float) -> float:
    reach = sweep.probes.reaches[space.sides[slot], space.probes[slot]]
    return bounds.score_limit(reach, space.squares[slot], space.errors[slot], length, error)


@inlined
def _tile_span(cells: Cells, cell: int) -> tuple[int, int]:
    first = cells.starts[cell] // TILE_ROWS
    return first, (cells.starts[cell + 1] - 1) // TILE_ROWS + 1 - first


@inlined
def _screen(sweep: Sweep, cell: int, space: Workspace, filled: int) -> int:
    """Score the cell against the group; return a bit for each slot that has survivors."""
    if filled == 0:
        return 0
    codes = sweep.codes
    first, tiles = _tile_span(sweep.cells, cell)
    hit_slots = 0
    for tile in range(tiles):
        start = (first + tile) * TILE_ROWS
        masks = _screen_group(
            codes.tiles[first + tile],
            codes.steps[start:],
            codes.squares[start:],
            space.integers,
            space.sums,
            space.steps,
            space.limits,
            space.scores[tile],
        )
        for slot in range(GROUP):
            space.masks[tile, slot] = masks[slot]
            hit_slots |= (masks[slot] != 0) << slot
    sweep.work[SCREENED] += filled * (sweep.cells.starts[cell + 1] - sweep.cells.starts[cell])
    return hit_slots


@inlined
def _screen_other_side(sweep: Sweep, cell: int, space: Workspace, slot: int) -> bool:
    if not _load(sweep, cell, space.probes[slot], 1 - space.sides[slot], space, SPARE):
        return False
    codes = sweep.codes
    first, tiles = _tile_span(sweep.cells, cell)
    for tile in range(tiles):
        if space.masks[tile, slot]:
            start = (first + tile) * TILE_ROWS
            space.masks[tile, slot] &= _screen_one(
                codes.tiles[first + tile],
                codes.steps[start:],
                codes.squares[start:],
                space.integers[SPARE:],
                space.sums[SPARE:],
                space.steps[SPARE:],
                space.limits[SPARE:],
                space.scores[tile, SPARE:],
            )[0]
    return True


@inlined
def _refine(sweep: Sweep, cell: int, space: Workspace, slot: int) -> None:
    anchor_slot = ball_slot = slot
    if len(sweep.probes.reaches) > 1:
        if not _screen_other_side(sweep, cell, space, slot):
            return
        anchor_slot, ball_slot = (slot, SPARE) if space.sides[slot] == ANCHOR else (SPARE, slot)
    count = _collect(sweep, cell, space, slot, anchor_slot)
    base = _tile_span(sweep.cells, cell)[0] * TILE_ROWS
    promising = min(sweep.best.rows.shape[1], _BEST_FIRST)
    promising *= count >= promising + _WORTH_WAITING
    limit = space.limits[anchor_slot]
    for turn in range(count):
        if turn < promising:  # Lowest scores first: they tighten the limit on the rest.
            _bring_forward_lowest(space, turn, count)
        elif turn == promising > 0:
            drain(sweep, space.backlog)
            limit = _cell_limit(sweep, cell, space, anchor_slot)
        survivor = space.survivors[turn]
        if (
            space.survivor_scores[turn] <= limit
            and _passes(sweep, space, anchor_slot, base, survivor)
            and _passes(sweep, space, ball_slot, base, survivor)
        ):
            push(sweep, space.backlog, space.probes[slot], base + survivor)


@inlined
def _collect(sweep: Sweep, cell: int, space: Workspace, slot: int, anchor_slot: int) -> int:
    first, tiles = _tile_span(sweep.cells, cell)
    # The first and last tile may hold cases of other cells.
    start = sweep.cells.starts[cell] - first * TILE_ROWS
    stop = sweep.cells.starts[cell + 1] - first * TILE_ROWS
    count = 0
    for tile in range(tiles):
        mask = space.masks[tile, slot]
        while mask:
            lane = lowest_bit(mask)
            mask &= mask - np.uint64(1)
            survivor = tile * TILE_ROWS + lane
            space.survivors[count] = survivor
            space.survivor_scores[count] = space.scores[tile, anchor_slot, lane]
            count += start <= survivor < stop
    return count


@inlined
def _bring_forward_lowest(space: Workspace, start: int, stop: int) -> None:
    survivors, scores = space.survivors, space.survivor_scores
    lowest, lowest_score = start, scores[start]
    for other in range(start + 1, stop):
        if scores[other] < lowest_score:
            lowest, lowest_score = other, scores[other]
    survivors[start], survivors[lowest] = survivors[lowest], survivors[start]
    scores[start], scores[lowest] = lowest_score, scores[start]


@inlined
def _passes(sweep: Sweep, space: Workspace, slot: int, base: int, survivor: int) -> bool:
    """The screen again, with the case's own error and the probe's latest limit."""
    length, error = sweep.codes.lengths[base + survivor], sweep.codes.errors[base + survivor]
    score: float = space.scores[survivor // TILE_ROWS, slot, survivor % TILE_ROWS]
    return score <= _score_limit(sweep, space, slot, length, error)
