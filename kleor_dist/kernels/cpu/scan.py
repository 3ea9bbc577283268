"""The fused pass: cell by cell, screen int8 codes, then measure the few survivors."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.compiling import inlined, kernel
from kleor_dist.kernels.cpu.direct import can_scan_directly
from kleor_dist.kernels.cpu.prefetch_queue import PrefetchQueue, drain, new_queue, push
from kleor_dist.kernels.cpu.slots import (
    GROUP,
    SPARE,
    Slots,
    cell_limit,
    load,
    new_slots,
    score_limit,
    screen,
    screen_other_side,
    screening_side,
    tile_span,
)
from kleor_dist.kernels.cpu.sums import LANES
from kleor_dist.kernels.cpu.vectors import lowest_bit
from kleor_dist.kernels.partition import CELL_TILES, HEAD_WIDTH, TILE_ROWS
from kleor_dist.kernels.permits import Permits, may_take
from kleor_dist.kernels.sweeps import ANCHOR, SCREENED, Sweep, Visits

_BEST_FIRST = 8
_WORTH_WAITING = 8  # Survivors, for the limit that the most promising will set.
_DIRECT_COST = 0.035  # Of scanning one case directly with every lane filled, in estimates.
MOST_WASTE = 100  # Estimates, beyond what a direct scan would have cost.
_HEAD_COST = HEAD_WIDTH + 24  # Of a visit to the heads alone, in coordinates.
_HEAD_TRIALS = 256  # Visits, before heads have to pay their way.


class Workspace(NamedTuple):
    heads: Slots
    slots: Slots
    visitors: np.ndarray  # the probes that are to visit the current cell
    survivors: np.ndarray  # counted from the cell's first tile
    survivor_scores: np.ndarray
    queue: PrefetchQueue
    direct_costs: np.ndarray  # (n,) what scanning directly would have cost each probe, in estimates
    permits: Permits


def new_workspace(sweep: Sweep, permits: Permits) -> Workspace:
    _, count, width = sweep.probes.points.shape
    return Workspace(
        heads=new_slots(HEAD_WIDTH),
        slots=new_slots(width),
        visitors=np.empty(count, np.int64),
        survivors=np.empty(CELL_TILES * TILE_ROWS, np.int64),
        survivor_scores=np.empty(CELL_TILES * TILE_ROWS, np.float32),
        queue=new_queue(count),
        direct_costs=np.zeros(count),
        permits=permits,
    )


@kernel
def scan_cells(sweep: Sweep, visits: Visits, space: Workspace) -> None:
    """Make the visits, and mark each as made by giving it an infinite floor.

    Once screening has cost a probe much more than a direct scan would have, its remaining visits
    are left unmarked, for the direct scan to make.
    """
    width = sweep.probes.points.shape[2]
    saved_by_heads = _HEAD_TRIALS * _HEAD_COST if width > _HEAD_COST else 0
    for cell in range(len(sweep.cells.classes)):
        count = _list_visitors(sweep, visits, cell, space)
        if saved_by_heads > 0:
            kept = _screen_heads(sweep, cell, space, count)
            saved_by_heads += (count - kept) * width - count * _HEAD_COST
            count = kept
        waiting = space.visitors[:count]
        while len(waiting):
            filled, waiting = _fill(sweep, cell, space.slots, waiting)
            hit_slots = screen(sweep, cell, sweep.codes.squares, space.slots) if filled else 0
            for slot in range(filled):
                if hit_slots >> slot & 1:
                    _refine(sweep, cell, space, slot)
    drain(sweep, space.queue)


@inlined
def _list_visitors(sweep: Sweep, visits: Visits, cell: int, space: Workspace) -> int:
    rows = sweep.cells.starts[cell + 1] - sweep.cells.starts[cell]
    most_waste = MOST_WASTE if can_scan_directly(sweep.metric) else np.inf
    direct_cost = rows * _DIRECT_COST * max(1.0, LANES / len(sweep.excluded))
    count = 0
    for pair in visits.pairs[visits.starts[cell] : visits.starts[cell + 1]]:
        probe = pair - cell * len(sweep.excluded)
        if space.queue.misses[probe] <= space.direct_costs[probe] + most_waste:
            floor, visits.floors[pair] = visits.floors[pair], np.inf
            wanted = floor <= sweep.probes.reaches[ANCHOR, probe] ** 2
            space.visitors[count] = probe
            space.direct_costs[probe] += wanted * direct_cost
            count += wanted
    sweep.work[SCREENED] += count * rows
    return count


@inlined
def _screen_heads(sweep: Sweep, cell: int, space: Workspace, count: int) -> int:
    """Keep the visitors for which some case passes on the leading coordinates alone."""
    waiting, kept = space.visitors[:count], 0
    while len(waiting):
        filled, waiting = _fill(sweep, cell, space.heads, waiting)
        hit_slots = screen(sweep, cell, sweep.codes.head_squares, space.heads) if filled else 0
        for slot in range(filled):
            space.visitors[kept] = space.heads.probes[slot]
            kept += hit_slots >> slot & 1
    return kept


@inlined
def _fill(sweep: Sweep, cell: int, slots: Slots, probes: np.ndarray) -> tuple[int, np.ndarray]:
    """Load a group; return its size, and the probes that are left."""
    filled = taken = 0
    while filled < GROUP and taken < len(probes):
        probe = probes[taken]
        filled += load(sweep, cell, probe, screening_side(sweep, probe), slots, filled)
        taken += 1
    return filled, probes[taken:]


@inlined
def _refine(sweep: Sweep, cell: int, space: Workspace, slot: int) -> None:
    slots, anchor_slot, ball_slot = space.slots, slot, slot
    if len(sweep.probes.reaches) > 1:
        if not screen_other_side(sweep, cell, slots, slot):
            return
        anchor_slot, ball_slot = (slot, SPARE) if slots.sides[slot] == ANCHOR else (SPARE, slot)
    count = _collect(sweep, cell, space, slot, anchor_slot)
    base = tile_span(sweep.cells, cell)[0] * TILE_ROWS
    promising = min(sweep.best.rows.shape[1], _BEST_FIRST)
    promising *= count >= promising + _WORTH_WAITING
    limit = slots.limits[anchor_slot]
    for turn in range(count):
        if turn < promising:  # Lowest scores first: they tighten the limit on the rest.
            _bring_forward_lowest(space, turn, count)
        elif turn == promising > 0:
            drain(sweep, space.queue)
            limit = cell_limit(sweep, cell, slots, anchor_slot)
        survivor = space.survivors[turn]
        if (
            space.survivor_scores[turn] <= limit
            and _passes(sweep, slots, anchor_slot, base, survivor)
            and _passes(sweep, slots, ball_slot, base, survivor)
        ):
            push(sweep, space.queue, slots.probes[slot], base + survivor)


@inlined
def _collect(sweep: Sweep, cell: int, space: Workspace, slot: int, anchor_slot: int) -> int:
    first, tiles = tile_span(sweep.cells, cell)
    # The first and last tile may hold cases of other cells.
    start = sweep.cells.starts[cell] - first * TILE_ROWS
    stop = sweep.cells.starts[cell + 1] - first * TILE_ROWS
    probe, permits, count = space.slots.probes[slot], space.permits, 0
    for tile in range(tiles):
        mask = space.slots.masks[tile, slot]
        while mask:
            lane = lowest_bit(mask)
            mask &= mask - np.uint64(1)
            survivor = tile * TILE_ROWS + lane
            space.survivors[count] = survivor
            space.survivor_scores[count] = space.slots.scores[tile, anchor_slot, lane]
            count += start <= survivor < stop and may_take(
                permits, probe, permits.listing.ranks, first * TILE_ROWS + survivor
            )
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
def _passes(sweep: Sweep, slots: Slots, slot: int, base: int, survivor: int) -> bool:
    """The screen again, with the case's own error and the probe's latest limit."""
    length, error = sweep.codes.lengths[base + survivor], sweep.codes.errors[base + survivor]
    score: float = slots.scores[survivor // TILE_ROWS, slot, survivor % TILE_ROWS]
    return score <= score_limit(sweep, slots, slot, length, error)
