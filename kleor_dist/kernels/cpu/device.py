"""The processor's `Device`."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import inlined, kernel
from kleor_dist.kernels.cpu.direct import scan_directly
from kleor_dist.kernels.cpu.scan import MOST_WASTE, new_workspace, scan_cells
from kleor_dist.kernels.device import ANCHOR, BoxFilter, Device, PartitionRef, Sweep, Visits
from kleor_dist.kernels.distance_names import CHEBYSHEV, MANHATTAN
from kleor_dist.kernels.partition import Partition

_GUESSING_WIDTH = 8


class Cpu:
    name = "cpu"
    xp: Any = np
    sweep_probes = 4096
    sweep_floors = 2**22
    batch_values = 2**17

    def upload(self, array: np.ndarray) -> np.ndarray:
        return read_only(array)

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def load(self, refs: Sequence[PartitionRef]) -> Iterator[tuple[PartitionRef, Partition]]:
        return ((ref, ref.open()) for ref in refs)

    def make_room(self) -> bool:
        return False

    def for_each(self, step: Callable[..., None], count: int, *arguments: Any) -> None:
        _loop_of(step)(count, *arguments)

    def fill_floors(self, box_filter: BoxFilter, floors: np.ndarray) -> np.ndarray:
        count = len(box_filter.classes)
        nearest = np.zeros(count, np.int32)
        _fill_floors(box_filter, floors, nearest, np.full(count, np.inf, np.float32))
        return nearest.astype(np.int64)

    def scan(self, sweep: Sweep, visits: Visits) -> None:
        if not (sweep.counting or sweep.metric.power in (MANHATTAN, CHEBYSHEV)):
            scan_cells(sweep, visits, space := new_workspace(sweep))
            if (
                space.queue.misses.max() <= MOST_WASTE
                or np.isinf(visits.floors[visits.pairs]).all()
            ):
                return
        scan_directly(sweep, visits)


CPU: Device = Cpu()


@cache
def _loop_of(step: Callable[..., None]) -> Callable[..., None]:
    def loop(count: int, *arguments: Any) -> None:
        for i in range(count):
            step(i, *arguments)

    loop.__qualname__ = step.__name__  # Names its file in Numba's cache.
    return kernel(loop)


@kernel
def _fill_floors(
    box_filter: BoxFilter, floors: np.ndarray, nearest: np.ndarray, least: np.ndarray
) -> None:
    """Branch-free along the probes, so that it vectorises."""
    cells, leading, limits, classes, same_class = box_filter
    zero, ruled_out = np.float32(0), np.float32(np.inf)
    first = stop = 0
    for cell in range(len(floors)):
        low, high, out = cells.lows[cell], cells.highs[cell], floors[cell]
        own_class = cells.classes[cell]
        for probe in range(len(out)):
            out[probe] = zero if (classes[probe] == own_class) == same_class else ruled_out
        if cell == 0 or own_class != cells.classes[cell - 1]:
            first, stop = _finite_span(out)
        probes = range(np.uint64(first), np.uint64(stop))  # Unsigned, or each index is checked.
        for side in range(len(leading)):
            points, limit, weight = leading[side], limits[side], np.float32(side == ANCHOR)
            for probe in probes:
                floor = bounds.box_floor(low, high, points, probe)
                out[probe] += floor * weight if floor <= limit[probe] else ruled_out
        # Many boxes may hold an anchor, and of those the one centred nearest is the best guess.
        points, centre = leading[ANCHOR], cells.centres[cell]
        for probe in probes:
            remoteness = out[probe]
            for axis in range(_GUESSING_WIDTH):
                remoteness += (points[axis, probe] - centre[axis]) ** 2
            nearest[probe] = cell if remoteness < least[probe] else nearest[probe]
            least[probe] = min(least[probe], remoteness)


@inlined
def _finite_span(values: np.ndarray) -> tuple[int, int]:
    first, stop = len(values), 0
    for i in range(len(values)):
        if values[i] < np.inf:
            first, stop = min(first, i), i + 1
    return first, stop
