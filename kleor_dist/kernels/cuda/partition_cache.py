"""The partitions on a card: kept within a budget, and streamed past it."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.kernels.device import PartitionRef
from kleor_dist.kernels.partition import Basis, Cases, Cells, Codes, Partition


class _Copy(NamedTuple):
    partition: Partition
    size: int


class GpuPartitionCache:
    def __init__(self, xp: Any, budget: int) -> None:
        self._xp, self._budget = xp, budget
        self._kept: dict[str, _Copy] = {}
        self._lock = threading.Lock()
        self._copying = xp.cuda.Stream(non_blocking=True)

    def fetch(self, refs: Sequence[PartitionRef]) -> Iterator[tuple[PartitionRef, Partition]]:
        """While the caller searches one partition, another thread brings the next."""
        wanted = {ref.key for ref in refs}
        ordered = sorted(refs, key=lambda ref: ref.key not in self._kept)
        with ThreadPoolExecutor(1, "kleor-copy") as copier:
            arrivals = ((each, copier.submit(self._get, each, wanted)) for each in ordered)
            # `pairwise` asks for the next arrival before it gives up this one.
            for arrival, _ in pairwise(chain(arrivals, [None])):
                if arrival:
                    yield arrival[0], arrival[1].result()

    def shrink(self) -> bool:
        """Keep half as much from now on; false if nothing was kept."""
        with self._lock:
            size = self._size()
            self._budget = size // 2 if size else self._budget
            self._evict(self._budget, spare=set())
        self._xp.get_default_memory_pool().free_all_blocks()
        return size > 0

    def _get(self, ref: PartitionRef, wanted: set[str]) -> Partition:
        with self._lock:  # Held while copying, or each thread would make its own copy.
            if kept := self._kept.get(ref.key):
                return kept.partition
            copy = self._copy(ref)
            # Evicting what this search also wants would leave nothing for the next one.
            self._evict(self._budget - copy.size, spare=wanted)
            if self._size() + copy.size <= self._budget:
                self._kept[ref.key] = copy
        return copy.partition

    def _size(self) -> int:
        return sum(copy.size for copy in self._kept.values())

    def _evict(self, room: int, spare: set[str]) -> None:
        for key in [key for key in self._kept if key not in spare]:
            if self._size() > room:
                del self._kept[key]

    def _copy(self, ref: PartitionRef) -> _Copy:
        basis, cells, codes, cases, class_keys, check_cells = ref.open()
        if check_cells:
            check_cells(np.arange(len(cells.classes)))
        arrays = [basis.origin, basis.axes, *cells, *codes, *cases]
        copies = iter(self._transfer(arrays))
        # What stays on the host is copied too, or it would keep the file mapped.
        partition = Partition(
            Basis(next(copies), next(copies), basis.scale.copy(), basis.error.copy()),
            Cells._make(islice(copies, len(cells))),
            Codes._make(islice(copies, len(codes))),
            Cases._make(copies),
            class_keys.copy(),
        )
        return _Copy(partition, sum(array.nbytes for array in arrays))

    def _transfer(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        cuda, staged = self._xp.cuda, []
        copies = [self._xp.empty(array.shape, array.dtype) for array in arrays]
        # The pool hands out memory that kernels already queued may still be using.
        self._copying.wait_event(cuda.Stream.null.record())
        try:
            for array, copy in zip(arrays, copies, strict=True):
                if array.size == 0:
                    continue
                pinned = np.frombuffer(
                    cuda.alloc_pinned_memory(array.nbytes), array.dtype, array.size
                )
                pinned[:] = array.reshape(-1)
                staged.append(pinned)
                copy.set(pinned.reshape(array.shape), self._copying)
        finally:
            self._copying.synchronize()
        return copies
