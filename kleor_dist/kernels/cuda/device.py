"""The GPU's `Device`. It reaches the card only through `xp` and `launch`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kleor_dist.arrays import even_spans, spans
from kleor_dist.kernels.cuda import steps
from kleor_dist.kernels.cuda.partition_cache import GpuPartitionCache
from kleor_dist.kernels.cuda.steps import GROUP, GROUP_THREADS, Appraised, Coded, Groups
from kleor_dist.kernels.device import ESTIMATED, SCREENED, BoxFilter, PartitionRef, Sweep, Visits
from kleor_dist.kernels.partition import Partition

BATCH_VISITS = 2**20
_BATCH_CODES = 2**28
MOST_SURVIVORS = 2**24


class Cuda:
    name = "cuda"
    sweep_probes = 16384
    sweep_floors = 2**26
    batch_values = 2**24

    def __init__(self, xp: Any, launch: Callable[..., None], budget: int) -> None:
        """`budget` is how many bytes of partitions may stay on the card."""
        self.xp, self._launch, self._partitions = xp, launch, GpuPartitionCache(xp, budget)

    def upload(self, array: np.ndarray) -> np.ndarray:
        uploaded: np.ndarray = self.xp.asarray(np.ascontiguousarray(array))
        return uploaded

    def download(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(self.xp.asnumpy(array))

    def load(self, refs: Sequence[PartitionRef]) -> Iterator[tuple[PartitionRef, Partition]]:
        return self._partitions.fetch(refs)

    def make_room(self) -> bool:
        return self._partitions.shrink()

    def for_each(self, step: Callable[..., None], count: int, *arguments: Any) -> None:
        if count:
            self._launch(step, count, *arguments)

    def fill_floors(self, box_filter: BoxFilter, floors: np.ndarray) -> np.ndarray:
        self.for_each(steps.store_floor, floors.size, box_filter, floors)
        nearest: np.ndarray = floors.argmin(axis=0)
        return nearest

    def scan(self, sweep: Sweep, visits: Visits) -> None:
        most = min(BATCH_VISITS, _BATCH_CODES // sweep.probes.points.shape[2])
        waiting = spans(len(visits.pairs), most)[::-1]
        while waiting:
            batch = waiting.pop()
            pairs = visits.pairs[batch]
            starts = self.xp.clip(visits.starts - batch.start, 0, len(pairs))
            keys = self._survivors(sweep, pairs, starts)
            if keys is None:  # In halves, the first also tightens the limits on the second.
                halves = even_spans(len(pairs), 2)[::-1]
                waiting += [slice(batch.start + h.start, batch.start + h.stop) for h in halves]
            elif len(keys):
                self._offer(sweep, keys)

    def _survivors(self, sweep: Sweep, pairs: np.ndarray, starts: np.ndarray) -> np.ndarray | None:
        """Their keys, or None if they are too many. Only their number comes to the host."""
        xp, groups = self.xp, self._groups(pairs, starts)
        threads = len(groups.firsts) * GROUP_THREADS
        coded = self._code(sweep, pairs)
        words = sweep.codes.tiles.view(np.int32), coded.integers.view(np.int32)
        masks, tally = xp.empty(threads, np.int64), xp.empty((2, threads), np.int8)
        self.for_each(steps.screen, threads, sweep, groups, coded, words, masks)
        self.for_each(steps.sift, threads, sweep, groups, masks, tally)
        ends = xp.cumsum(tally[1], dtype=np.int64)
        count = int(self.download(ends[-1]))
        if count > MOST_SURVIVORS:
            return None
        sweep.work[SCREENED] += (xp.diff(starts) * xp.diff(sweep.cells.starts)).sum()
        sweep.work[ESTIMATED:] += tally.sum(axis=1, dtype=np.int64)
        keys: np.ndarray = xp.empty(count, np.int64)
        self.for_each(steps.compact, threads * (count > 0), sweep, groups, masks, ends, keys)
        return keys

    def _groups(self, pairs: np.ndarray, starts: np.ndarray) -> Groups:
        xp, cell_count = self.xp, len(starts) - 1
        sizes = (xp.diff(starts) + (GROUP - 1)) // GROUP
        ends = xp.cumsum(sizes)
        # As many as there can be, which spares asking the card how many there are.
        numbers = xp.arange(min(len(pairs), len(pairs) // GROUP + cell_count))
        cells = xp.minimum(xp.searchsorted(ends, numbers, side="right"), cell_count - 1)
        firsts = starts[cells] + (numbers - (ends - sizes)[cells]) * GROUP
        return Groups(pairs, firsts, starts[cells + 1])

    def _code(self, sweep: Sweep, pairs: np.ndarray) -> Coded:
        sides, _, width = sweep.probes.points.shape
        coded = Coded(
            self.xp.empty((sides, width // 4, len(pairs), 4), np.int8),
            *(self.xp.empty((sides, len(pairs)), t) for t in (np.int32, np.float32, np.float32)),
        )
        self.for_each(steps.code_probe, sides * len(pairs), sweep, pairs, coded)
        return coded

    def _offer(self, sweep: Sweep, keys: np.ndarray) -> None:
        xp, probes = self.xp, len(sweep.excluded)
        columns = (xp.empty(len(keys), dtype) for dtype in (np.int64, np.float64) * 2)
        found = Appraised(xp.sort(keys), *columns)
        starts = xp.searchsorted(found.keys, xp.arange(probes + 1) * len(sweep.cases.norms))
        self.for_each(steps.appraise, len(keys), sweep, found)
        self.for_each(steps.admit, probes, sweep, found, starts)
