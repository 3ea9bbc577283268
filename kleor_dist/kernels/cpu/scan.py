"""The screening pass: cell by cell, screen int8 codes, and queue the few survivors."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels import top_k
from kleor_dist.kernels.compiling import inlined, kernel
from kleor_dist.kernels.cpu.boxes import BLOCK
from kleor_dist.kernels.cpu.heads import Heads, HeadSlots, screen_heads
from kleor_dist.kernels.cpu.prefetch_queue import PrefetchQueue, drain, stints_worked
from kleor_dist.kernels.cpu.slots import SLOTS, Slots, screen, thread_slots, tile_span
from kleor_dist.kernels.cpu.survivors import queue_survivors
from kleor_dist.kernels.cpu.vectors import count_bits
from kleor_dist.kernels.cpu.visits import Visits, count_visitors
from kleor_dist.kernels.partition import CELL_TILES, HEAD_WIDTH
from kleor_dist.kernels.references import by_reference
from kleor_dist.kernels.sweeps import SCREENED, Sweep

_MOST_WASTE = 100  # Estimates, beyond what the next pass would have cost.
_HEAD_TRIAL = 32  # Of so many cells, at least one is screened by its heads, to see if that pays.


class Workspace(NamedTuple):
    heads: Heads  # of no cell, if they are not to be screened
    head_slots: HeadSlots
    slots: Slots  # for the side that screens better
    other_slots: Slots
    tiles: np.ndarray  # (n + 1,) for each visitor of a cell, a bit for each tile that it wants
    wanting: np.ndarray  # (CELL_TILES,) the same by tile, for one batch of visitors
    next_cost: float  # of a case in the next pass, in estimates; infinite if there is none
    allowances: np.ndarray  # (n,) the misses at which each probe leaves the rest to that pass


def new_workspace(sweep: Sweep, heads: Heads, next_cost: float, *, sums_gaps: bool) -> Workspace:
    _, count, width = sweep.probes.points.shape
    slots, other_slots = thread_slots(width, sums_gaps=sums_gaps)
    return Workspace(
        heads=heads,
        head_slots=HeadSlots.for_probes(count),
        slots=slots,
        other_slots=other_slots,
        tiles=np.empty(count + 1, np.int64),
        wanting=np.empty(CELL_TILES, np.int64),
        next_cost=next_cost,
        allowances=np.full(count, _MOST_WASTE if next_cost < np.inf else np.inf, float),
    )


@kernel
def screen_cells(
    start: int, sweep: Sweep, visits: Visits, queue: PrefetchQueue, space: Workspace
) -> int:
    """For a stint; gives the cell to go on from. A probe that leaves gets an earlier stop."""
    sweep, visits, queue, space = by_reference((sweep, visits, queue, space))
    width = sweep.probes.points.shape[2]
    cell, until, saved_by_heads = start, stints_worked(sweep) + 1, 0.0
    while cell < len(sweep.cells.classes) and stints_worked(sweep) < until:
        visitors = visits.visitors[cell % BLOCK, : count_visitors(visits, cell, start)]
        count = _admit_visitors(sweep, visits, cell, visitors, queue, space) if len(visitors) else 0
        if count and len(space.heads.steps) and (saved_by_heads >= 0 or cell % _HEAD_TRIAL == 0):
            tiles = count * tile_span(sweep.cells, cell)[1]
            count, kept_tiles = _screen_heads(sweep, cell, visitors[:count], space)
            saving = (tiles - kept_tiles) * width - tiles * HEAD_WIDTH
            saved_by_heads = saved_by_heads / 2 + saving
        for first in range(0, count, SLOTS):
            batch = visitors[first : min(first + SLOTS, count)]
            _list_by_tile(space.tiles[first : first + len(batch)], space.wanting)
            surviving = 0
            for side in range(len(sweep.probes.limits)):
                slots = space.other_slots if side else space.slots
                surviving = screen(
                    sweep.cells,
                    sweep.codes,
                    cell,
                    sweep.probes,
                    batch,
                    side > 0,
                    slots,
                    space.wanting,
                )
            if surviving:
                queue_survivors(
                    sweep,
                    visits.eligibility,
                    cell,
                    batch,
                    surviving,
                    (space.slots, space.other_slots),
                    space.wanting,
                    queue,
                )
        # The longer that survivors wait, the better they are prefetched, but the staler the limits.
        if 8 * queue.length[0] > len(space.tiles):
            drain(sweep, queue)
        cell += 1
    drain(sweep, queue)
    return cell


@inlined
def _admit_visitors(
    sweep: Sweep,
    visits: Visits,
    cell: int,
    visitors: np.ndarray,
    queue: PrefetchQueue,
    space: Workspace,
) -> int:
    rows, count = sweep.cells.starts[cell + 1] - sweep.cells.starts[cell], 0
    all_tiles = (1 << tile_span(sweep.cells, cell)[1]) - 1
    for probe in visitors[: top_k.keep_unsettled(sweep, cell, visitors)]:
        if queue.misses[probe] > space.allowances[probe]:
            visits.stops[probe] = min(cell, visits.stops[probe])
        else:
            space.allowances[probe] += rows * space.next_cost
            visitors[count], space.tiles[count] = probe, all_tiles
            count += 1
    sweep.work[SCREENED] += count * rows
    return count


@inlined
def _screen_heads(
    sweep: Sweep, cell: int, visitors: np.ndarray, space: Workspace
) -> tuple[int, int]:
    """Keep the visitors that want some tile; count them, and those tiles."""
    tiles, kept, kept_tiles = space.tiles, 0, 0
    screen_heads(
        space.heads, sweep.cells, sweep.codes, cell, sweep.probes, visitors, space.head_slots, tiles
    )
    for slot in range(len(visitors)):
        own = tiles[slot]
        visitors[kept], tiles[kept] = visitors[slot], own
        kept, kept_tiles = kept + (own != 0), kept_tiles + count_bits(own)
    return kept, kept_tiles


@inlined
def _list_by_tile(tiles: np.ndarray, wanting: np.ndarray) -> None:
    for tile in range(CELL_TILES):
        slots = 0
        for slot in range(len(tiles)):
            slots |= (tiles[slot] >> tile & 1) << slot
        wanting[tile] = slots
