"""The processor's `Device`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from kleor_dist.arrays import read_only
from kleor_dist.kernels import bounds, top_k
from kleor_dist.kernels.compiling import for_each, inlined, kernel
from kleor_dist.kernels.cpu import runs
from kleor_dist.kernels.cpu.direct import scan_directly
from kleor_dist.kernels.cpu.prefetch_queue import new_queue
from kleor_dist.kernels.cpu.scan import MOST_WASTE, new_workspace, scan_cells
from kleor_dist.kernels.device import Device, PartitionRef, Sweeper
from kleor_dist.kernels.distance_names import CHEBYSHEV, MANHATTAN
from kleor_dist.kernels.partition import BOX_WIDTH, GUESSING_WIDTH, Partition
from kleor_dist.kernels.permits import Permits
from kleor_dist.kernels.ranking import Ranking
from kleor_dist.kernels.sketches import sketch
from kleor_dist.kernels.sweeps import ANCHOR, BoxFilter, Visits


class Cpu:
    name = "cpu"
    sweep_probes = 4096
    sweep_pairs = 2**22

    def sweeper(self, ranking: Ranking) -> AbstractContextManager[Sweeper]:
        return nullcontext(_Sweeper(ranking))

    def load(self, refs: Sequence[PartitionRef]) -> Iterator[tuple[PartitionRef, Partition]]:
        return ((ref, ref.open()) for ref in refs)

    def make_room(self) -> bool:
        return False

    def own_memory(self) -> None:
        return None


CPU: Device = Cpu()


class _Sweeper:
    """Each survivor goes to the ranking at once, so the limits are always the tightest."""

    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking
        self._screens = not (
            ranking.question.counting or ranking.metric.power in (MANHATTAN, CHEBYSHEV)
        )

    def start(
        self,
        partition: Partition,
        first_rows: np.ndarray,
        span: slice,
        classes: np.ndarray,
        permits: Permits,
    ) -> None:
        ranking, metric, count = self._ranking, self._ranking.metric, len(classes)
        sketches = [
            sketch(partition.basis, metric, ranking.sides[side][span], ranking.norms[side][span])
            for side in range(ranking.limited_sides)
        ]
        points, slacks = map(np.stack, zip(*sketches, strict=True))
        self._span, self._check_cells, self._permits = span, partition.check_cells, permits
        self._sweep = ranking.sweep(
            span,
            points,
            slacks,
            scale=float(partition.basis.scale) * bounds.stretch(metric, ranking.sides[0].shape[1]),
            cells=partition.cells,
            codes=partition.codes,
            cases=partition.cases,
            first_rows=read_only(first_rows),
        )
        for_each(top_k.set_limits, count, self._sweep)

        leading = np.ascontiguousarray(points[:, :, :BOX_WIDTH].transpose(0, 2, 1))
        same_class = ranking.question.same_class
        boxes = BoxFilter(
            partition.cells, leading, self._limits(), read_only(classes), same_class, permits
        )
        self._floors = np.empty((len(partition.cells.classes), count), np.float32)
        self._nearest = np.zeros(count, np.int32)
        _fill_floors(boxes, self._floors, self._nearest, np.full(count, np.inf, np.float32))

    def visit_nearest_cells(self) -> None:
        count, floors = len(self._nearest), self._floors.reshape(-1)
        pairs = self._nearest.astype(np.int64) * count + np.arange(count)
        self._visit(np.sort(pairs[floors[pairs] < np.inf]))
        floors[pairs] = np.inf

    def visit_other_cells(self) -> None:
        floors, limits = self._floors, self._limits()[ANCHOR]
        if len(self._permits.lows):
            if self._check_cells:
                self._check_cells(np.flatnonzero((floors <= limits).any(axis=1)))
            own = np.empty(len(floors), np.float32)
            cost = runs.SCREEN_COST if self._screens else runs.DIRECT_COST
            runs.scan_runs(self._sweep, self._permits, floors, cost, new_queue(len(limits)), own)
        self._visit(np.flatnonzero(floors <= limits))

    def finish(self) -> None:
        self._ranking.settle(self._sweep, self._span)
        del self._sweep, self._check_cells, self._permits  # They would keep the partition mapped.

    def _limits(self) -> np.ndarray:
        return np.asarray(self._sweep.probes.reaches**2, np.float32)

    def _visit(self, pairs: np.ndarray) -> None:
        sweep, (cell_count, count) = self._sweep, self._floors.shape
        starts = np.searchsorted(pairs, np.arange(cell_count + 1) * count)
        if self._check_cells:
            self._check_cells(np.flatnonzero(np.diff(starts)))
        visits = Visits(starts, pairs, self._floors.reshape(-1))
        if self._screens:
            scan_cells(sweep, visits, space := new_workspace(sweep, self._permits))
            if space.queue.misses.max() <= MOST_WASTE or np.isinf(visits.floors[pairs]).all():
                return
        scan_directly(sweep, visits, self._permits)


@kernel
def _fill_floors(
    box_filter: BoxFilter, floors: np.ndarray, nearest: np.ndarray, least: np.ndarray
) -> None:
    """Branch-free along the probes, so that it vectorises."""
    cells, leading, limits, classes, same_class, permits = box_filter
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
        for column in range(len(permits.lows)):
            lowest, highest = permits.listing.cell_ranks[cell, column]
            lows, highs = permits.lows[column], permits.highs[column]
            for probe in probes:
                overlaps = max(lows[probe], lowest) <= min(highs[probe], highest)
                out[probe] += zero if overlaps else ruled_out
        for side in range(len(leading)):
            points, limit, weight = leading[side], limits[side], np.float32(side == ANCHOR)
            for probe in probes:
                floor = bounds.box_floor(low, high, points, probe)
                out[probe] += floor * weight if floor <= limit[probe] else ruled_out
        # Many boxes may hold an anchor, and of those the one centred nearest is the best guess.
        points, centre = leading[ANCHOR], cells.centres[cell]
        for probe in probes:
            remoteness = out[probe]
            for axis in range(GUESSING_WIDTH):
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
