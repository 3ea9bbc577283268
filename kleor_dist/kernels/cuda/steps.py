"""What one thread of each kernel does. No thread waits for another, but in `mma`.

A warp screens one tile of a cell against a group of the cell's visits, and each of its lanes
keeps a bit for each of its 64 pairs.
"""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels import bounds, top_k
from kleor_dist.kernels.compiling import inlined
from kleor_dist.kernels.device import ANCHOR, BoxFilter, Sweep
from kleor_dist.kernels.partition import CELL_TILES, TILE_ROWS

WARP = 32
GROUP = 32
GROUP_THREADS = CELL_TILES * WARP
_STRIP = 16  # `mma` multiplies a strip of cases by a block of visits.
_BLOCK = 8
_LEVELS = 127

Sums = tuple[int, int, int, int]


class Coded(NamedTuple):
    """Each side of each visit's probe, against the centre of the cell that it visits."""

    integers: np.ndarray  # (sides, sketch width / 4, visits, 4) int8
    sums: np.ndarray  # (sides, visits)
    steps: np.ndarray
    limits: np.ndarray  # on the score of any case of the cell


class Groups(NamedTuple):
    pairs: np.ndarray  # the visits, as in `Visits`
    firsts: np.ndarray  # (groups,) each group's first visit
    stops: np.ndarray  # the end of its cell's visits; a spare group starts past it


class Appraised(NamedTuple):
    keys: np.ndarray  # ascending; probe * cases + position
    counts: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    query_distances: np.ndarray


def mma(upper: int, lower: int, probe: int, sums: Sums) -> Sums:
    """PTX's mma.m16n8k16 of uint8 by int8 into int32, which a whole warp calls at once.

    Lane (g, t) = divmod(lane, 4) brings bytes 4t to 4t + 3 of cases g and g + 8 and of probe g,
    and receives the sums of those two cases with probes 2t and 2t + 1.
    """
    raise NotImplementedError("Only compiled code can call this.")


@inlined
def store_floor(pair: int, box_filter: BoxFilter, floors: np.ndarray) -> None:
    cells, leading, limits, classes, same_class = box_filter
    cell, probe = pair // len(classes), pair % len(classes)
    floors[cell, probe] = np.inf
    if (classes[probe] == cells.classes[cell]) == same_class:
        for side in range(len(leading) - 1, -1, -1):
            floor = bounds.box_floor(cells.lows[cell], cells.highs[cell], leading[side], probe)
            if floor > limits[side, probe]:
                return
            if side == ANCHOR:
                floors[cell, probe] = floor


@inlined
def code_probe(thread: int, sweep: Sweep, pairs: np.ndarray, coded: Coded) -> None:
    side, visit = thread // len(pairs), thread % len(pairs)
    cell, probe = pairs[visit] // len(sweep.excluded), pairs[visit] % len(sweep.excluded)
    point, centre = sweep.probes.points[side, probe], sweep.cells.centres[cell]
    peak, square, error_square = np.float32(0), 0.0, 0.0  # Long sums need float64.
    for axis in range(len(point)):
        offset = point[axis] - centre[axis]
        peak, square = max(peak, abs(offset)), square + offset * offset
    step = (peak + np.float32(bounds.FLOAT32_UNDERFLOW)) / np.float32(_LEVELS)
    total = 0
    for axis in range(len(point)):
        offset = point[axis] - centre[axis]
        whole = round(offset / step)
        missed = offset - np.float32(whole) * step
        coded.integers[side, axis // 4, visit, axis % 4] = whole
        total, error_square = total + whole, error_square + missed * missed
    coded.sums[side, visit], coded.steps[side, visit] = total, step
    coded.limits[side, visit] = bounds.score_limit(
        sweep.probes.reaches[side, probe],
        square,
        bounds.rounding_error(square, error_square),
        sweep.cells.max_lengths[cell],
        sweep.cells.max_errors[cell],
    )


@inlined
def screen(
    thread: int,
    sweep: Sweep,
    groups: Groups,
    coded: Coded,
    words: tuple[np.ndarray, np.ndarray],
    masks: np.ndarray,
) -> None:
    """`words` are the cases' and the probes' integers, four to an int32."""
    masks[thread] = 0
    first, stop = groups.firsts[thread // GROUP_THREADS], groups.stops[thread // GROUP_THREADS]
    if first >= stop:  # This and the next hold for the whole warp or for none of it.
        return
    cell, tile = _tile_of(thread, sweep, groups)
    low, high = sweep.cells.starts[cell], sweep.cells.starts[cell + 1]
    if tile * TILE_ROWS >= high:
        return
    mask = 0
    for strip in range(TILE_ROWS // _STRIP):
        passed = 0xFFFF
        for side in range(len(coded.sums)):
            products = _multiply(thread % WARP, words[0][tile], strip, words[1][side], first)
            for bit in range(16):
                visit, position = _pair_at(thread, strip * 16 + bit, first, tile)
                if not (
                    visit < stop
                    and low <= position < high
                    and _passes(sweep, coded, side, visit, position, products[bit // 4][bit % 4])
                ):
                    passed &= ~(1 << bit)
        mask |= passed << (strip * 16)
    masks[thread] = mask


@inlined
def sift(thread: int, sweep: Sweep, groups: Groups, masks: np.ndarray, tally: np.ndarray) -> None:
    """Clear the bits of the pairs that an estimate rules out; count them before and after."""
    before = after = 0
    for bit in range(64 if masks[thread] else 0):
        if masks[thread] >> bit & 1:
            probe, position = _survivor(thread, bit, sweep, groups)
            before += 1
            if top_k.may_improve(sweep, probe, position):
                after += 1
            else:
                masks[thread] &= ~(1 << bit)
    tally[0, thread], tally[1, thread] = before, after


@inlined
def compact(
    thread: int, sweep: Sweep, groups: Groups, masks: np.ndarray, ends: np.ndarray, keys: np.ndarray
) -> None:
    slot = ends[thread]
    for bit in range(64 if masks[thread] else 0):
        if masks[thread] >> bit & 1:
            probe, position = _survivor(thread, bit, sweep, groups)
            slot -= 1
            keys[slot] = probe * len(sweep.cases.norms) + position


@inlined
def appraise(i: int, sweep: Sweep, found: Appraised) -> None:
    cases = len(sweep.cases.norms)
    offer = top_k.appraise(sweep, found.keys[i] // cases, found.keys[i] % cases)
    found.counts[i], found.distances[i], found.rows[i], found.query_distances[i] = offer


@inlined
def admit(probe: int, sweep: Sweep, found: Appraised, starts: np.ndarray) -> None:
    for i in range(starts[probe], starts[probe + 1]):
        offer = top_k.Offer(
            found.counts[i], found.distances[i], found.rows[i], found.query_distances[i]
        )
        top_k.admit(sweep, probe, offer, found.keys[i] % len(sweep.cases.norms))


@inlined
def _multiply(
    lane: int, tile: np.ndarray, strip: int, probes: np.ndarray, first: int
) -> tuple[Sums, Sums, Sums, Sums]:
    """A strip of cases by the group's four blocks of visits."""
    zero: int = np.int32(0)  # type: ignore[assignment]
    a = b = c = d = (zero, zero, zero, zero)
    case, visit, last = strip * _STRIP + lane // 4, first + lane // 4, probes.shape[1] - 1
    for turn in range(len(tile) // 4):
        word = 4 * turn + lane % 4
        upper, lower = tile[word, case, 0], tile[word, case + 8, 0]
        a = mma(upper, lower, probes[word, min(visit, last), 0], a)
        b = mma(upper, lower, probes[word, min(visit + _BLOCK, last), 0], b)
        c = mma(upper, lower, probes[word, min(visit + 2 * _BLOCK, last), 0], c)
        d = mma(upper, lower, probes[word, min(visit + 3 * _BLOCK, last), 0], d)
    return a, b, c, d


@inlined
def _passes(sweep: Sweep, coded: Coded, side: int, visit: int, position: int, product: int) -> bool:
    # Cases are stored plus 128, which adds 128 times the sum of the probe's integers.
    dot = (
        np.float32(np.int32(product - 128 * coded.sums[side, visit])) * sweep.codes.steps[position]
    )
    score = sweep.codes.squares[position] - np.float32(2) * coded.steps[side, visit] * dot
    return bool(score <= coded.limits[side, visit])


@inlined
def _tile_of(thread: int, sweep: Sweep, groups: Groups) -> tuple[int, int]:
    cell = groups.pairs[groups.firsts[thread // GROUP_THREADS]] // len(sweep.excluded)
    return cell, sweep.cells.starts[cell] // TILE_ROWS + thread % GROUP_THREADS // WARP


@inlined
def _pair_at(thread: int, bit: int, first: int, tile: int) -> tuple[int, int]:
    """The visit and the case that a bit stands for, by the layout of `mma`."""
    lane, strip, block = thread % WARP, bit // 16, bit // 4 % 4
    visit = first + block * _BLOCK + lane % 4 * 2 + bit % 2
    return visit, tile * TILE_ROWS + strip * _STRIP + bit // 2 % 2 * 8 + lane // 4


@inlined
def _survivor(thread: int, bit: int, sweep: Sweep, groups: Groups) -> tuple[int, int]:
    first, tile = groups.firsts[thread // GROUP_THREADS], _tile_of(thread, sweep, groups)[1]
    visit, position = _pair_at(thread, bit, first, tile)
    return groups.pairs[visit] % len(sweep.excluded), position
