"""From the screen's masks to the queue, the most promising cases first."""

import numpy as np

from kleor_dist.kernels.compiling import called, inlined
from kleor_dist.kernels.cpu.eligibility import Eligibility, is_eligible, varies_in_cells
from kleor_dist.kernels.cpu.prefetch_queue import PrefetchQueue, drain, push
from kleor_dist.kernels.cpu.slots import Slots, highest_score, score_limit, tile_span
from kleor_dist.kernels.cpu.tile_screens import at_most
from kleor_dist.kernels.cpu.vectors import count_bits, lowest_bit
from kleor_dist.kernels.partition import TILE_ROWS, Cells
from kleor_dist.kernels.sweeps import ANCHOR, Sweep

_WORTH_WAITING = 3  # Survivors, for the limit that the most promising will set.
_BISECTIONS = 12
_NONE, _ONE = np.uint64(0), np.uint64(1)


@called
def queue_survivors(
    sweep: Sweep,
    eligibility: Eligibility,
    cell: int,
    visitors: np.ndarray,
    surviving: int,
    sides: tuple[Slots, Slots],
    wanting: np.ndarray,
    queue: PrefetchQueue,
) -> None:
    """`surviving` and `wanting` are as the screen of the last side left them.

    Where a probe has many survivors, its k lowest scores are measured first, and limit the rest;
    and then twice as many in each turn.
    """
    cells, codes, probes, k = sweep.cells, sweep.codes, sweep.probes, sweep.best.rows.shape[1]
    (first, tiles), last_side = tile_span(cells, cell), len(probes.limits) - 1
    length, error = cells.max_lengths[cell], cells.max_errors[cell]
    most = k
    while surviving:
        waiting, surviving = surviving, 0
        while waiting:
            slot, waiting = lowest_bit(waiting), waiting & waiting - 1
            probe, masks = visitors[slot], sides[0].masks[:tiles, slot]
            anchors = sides[0] if sides[0].sides[slot] == ANCHOR else sides[1]
            limit = score_limit(anchors, slot, probes.reaches[ANCHOR, probe], length, error)
            if most == k:
                others = sides[last_side].masks[:, slot]
                for tile in range(tiles):
                    masks[tile] &= others[tile] if wanting[tile] >> slot & 1 else _NONE
                _keep_eligible(cells, eligibility, cell, probe, masks)
            if _count_within(anchors, slot, masks, limit) > most + _WORTH_WAITING:
                highest = min(limit, highest_score(anchors, slot, length))
                limit = _kth_score(anchors, slot, masks, highest, most)
                surviving |= 1 << slot
            for tile in range(tiles):
                taken = masks[tile] and masks[tile] & at_most(anchors.scores[tile, slot], limit)
                masks[tile] ^= taken
                while taken:
                    lane, taken = lowest_bit(taken), taken & taken - _ONE
                    position, passes = (first + tile) * TILE_ROWS + lane, True
                    for side in range(last_side + 1):  # Again, with the case's own error.
                        slots = sides[side]
                        reach = probes.reaches[slots.sides[slot], probe]
                        passes &= slots.scores[tile, slot, lane] <= score_limit(
                            slots, slot, reach, codes.lengths[position], codes.errors[position]
                        )
                    if passes:
                        push(sweep, queue, probe, position)
        if surviving:
            drain(sweep, queue)
        most *= 2


@inlined
def _keep_eligible(
    cells: Cells, eligibility: Eligibility, cell: int, probe: int, masks: np.ndarray
) -> None:
    """The first and last tile may hold cases of other cells."""
    start, stop = cells.starts[cell], cells.starts[cell + 1]
    masks[0] &= ~_NONE << np.uint64(start % TILE_ROWS)
    masks[-1] &= ~_NONE >> np.uint64(-stop % TILE_ROWS)
    for tile in range(len(masks)):
        unasked = masks[tile] if varies_in_cells(eligibility) else _NONE
        while unasked:
            lane, unasked = lowest_bit(unasked), unasked & unasked - _ONE
            position = (start // TILE_ROWS + tile) * TILE_ROWS + lane
            masks[tile] ^= np.uint64(not is_eligible(eligibility, probe, position)) << np.uint64(
                lane
            )


@inlined
def _count_within(slots: Slots, slot: int, masks: np.ndarray, limit: float) -> int:
    count = 0
    for tile in range(len(masks)):
        if masks[tile]:
            count += count_bits(masks[tile] & at_most(slots.scores[tile, slot], limit))
    return count


@inlined
def _kth_score(slots: Slots, slot: int, masks: np.ndarray, highest: float, k: int) -> float:
    """Roughly: it only decides who is measured first."""
    lowest = -slots.squares[slot]
    for _ in range(_BISECTIONS):
        middle = (lowest + highest) / 2
        count = _count_within(slots, slot, masks, middle)
        lowest, highest = (middle, highest) if count < k else (lowest, middle)
        if count == k:
            break
    return highest
