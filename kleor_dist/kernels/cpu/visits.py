"""Which probes visit which cells: by class, constraints and boxes. See step 3.

The loops along the probes have no branches, so that they vectorise.
"""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import called, inlined, kernel
from kleor_dist.kernels.cpu.eligibility import Eligibility
from kleor_dist.kernels.partition import GUESSING_WIDTH, Cells
from kleor_dist.kernels.references import by_reference
from kleor_dist.kernels.sweeps import ANCHOR

_RULED_OUT = np.float32(np.inf)


class Visits(NamedTuple):
    """One pass over a partition's cells. Each probe has a range of them, and may skip one."""

    cells: Cells
    eligibility: Eligibility
    leading: np.ndarray  # (sides with limits, BOX_WIDTH, n) the first coordinates of the sketches
    box_limits: np.ndarray  # the probes' own array, so it falls as they find cases
    firsts: np.ndarray  # (n,) int32
    stops: np.ndarray
    skipped: np.ndarray
    floors: np.ndarray  # (n,) room for squared distances to one cell's box
    visitors: np.ndarray  # (n + 1,) int32; room for one cell's


@kernel
def find_nearest_cells(visits: Visits, nearest: np.ndarray, least: np.ndarray) -> None:
    """Guess each anchor's, by the distance to a cell's centre and to its box."""
    (visits,) = by_reference((visits,))
    points, floors = visits.leading[ANCHOR], visits.floors
    for cell in range(len(visits.cells.classes)):
        centre, (first, stop) = visits.cells.centres[cell], _fill_floors(visits, cell)
        for probe in range(first, stop):
            remoteness = floors[probe]
            for axis in range(GUESSING_WIDTH):
                remoteness += (points[axis, probe] - centre[axis]) ** 2
            nearest[probe] = cell if remoteness < least[probe] else nearest[probe]
            least[probe] = min(least[probe], remoteness)


@kernel
def mark_visits(visits: Visits, cells: np.ndarray, marks: np.ndarray) -> None:
    """Flag who would visit each of these cells under the present limits: (cells, n)."""
    (visits,) = by_reference((visits,))
    floors = visits.floors
    for place in range(len(cells)):
        first, stop = _fill_floors(visits, cells[place])
        for probe in range(first, stop):
            marks[place, probe] = floors[probe] < _RULED_OUT


@inlined
def list_visitors(visits: Visits, cell: int) -> int:
    """Put them in `visits.visitors`, and count them."""
    count, (first, stop) = np.uint64(0), _fill_floors(visits, cell)
    visitors, floors = visits.visitors, visits.floors
    for probe in range(first, stop):
        visitors[count] = probe
        count += np.uint64(floors[probe] < _RULED_OUT)
    return int(np.int64(count))


@called
def _fill_floors(visits: Visits, cell: int) -> tuple[np.uint64, np.uint64]:
    """Gives a range of probes that holds all the cell's visitors. Others' floors are infinite.

    It is unsigned, or each index would be checked.
    """
    eligibility, firsts, stops, skipped = (
        visits.eligibility,
        visits.firsts,
        visits.stops,
        visits.skipped,
    )
    classes, same_class, permits = eligibility.classes, eligibility.same_class, eligibility.permits
    is_surplus = eligibility.tags.cell_repeats[cell] >= eligibility.surplus_repeats
    floors, zero = visits.floors, np.float32(0)
    number, own_class = np.int32(cell), np.int32(visits.cells.classes[cell])
    first, stop = np.int32(len(floors)), np.int32(0)
    for probe in range(0 if is_surplus else len(floors)):
        is_due = (firsts[probe] <= number) & (number < stops[probe])
        is_due &= (number != skipped[probe]) & ((classes[probe] == own_class) == same_class)
        floors[probe] = zero if is_due else _RULED_OUT
        first = min(first, np.int32(probe if is_due else len(floors)))
        stop = max(stop, np.int32(probe + 1 if is_due else 0))

    probes = range(np.uint64(first), np.uint64(stop))
    for column in range(len(permits.lows)):
        lowest, highest = permits.listing.cell_ranks[cell, column]
        lows, highs = permits.lows[column], permits.highs[column]
        for probe in probes:
            overlaps = max(lows[probe], lowest) <= min(highs[probe], highest)
            floors[probe] += zero if overlaps else _RULED_OUT
    low, high = visits.cells.lows[cell], visits.cells.highs[cell]
    for side in range(len(visits.box_limits)):
        points, limits = visits.leading[side], visits.box_limits[side]
        weight = np.float32(side == ANCHOR)
        for probe in probes:
            floor = bounds.box_floor(low, high, points, probe)
            floors[probe] += floor * weight if floor <= limits[probe] else _RULED_OUT
    return np.uint64(first), np.uint64(stop)
