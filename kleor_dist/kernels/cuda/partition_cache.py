"""The partitions on a card: kept within a budget, and streamed past it."""

from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.kernels.cuda.card import Card
from kleor_dist.kernels.device import PartitionRef
from kleor_dist.kernels.sketches import scaling_slack
from kleor_dist.threads import Lock


class CardPartition(NamedTuple):
    """It shares no array with the host's, which would keep the file mapped."""

    arguments: dict[str, Any]  # what the kernels take of it
    axes: Any
    cases: Any
    class_keys: np.ndarray
    cell_count: int
    sketch_width: int
    scale: float
    scaling_slack: float
    size: int


class CardPartitionCache:
    def __init__(self, card: Card, budget: int) -> None:
        self._card, self.budget, self._full_budget = card, budget, budget
        self._kept: dict[str, CardPartition] = {}
        self._lock = Lock()
        self._copying = card.cupy.cuda.Stream(non_blocking=True)

    def fetch(self, refs: Sequence[PartitionRef]) -> Iterator[tuple[PartitionRef, CardPartition]]:
        """While the caller searches one partition, another thread brings the next."""
        wanted = {ref.key for ref in refs}
        absent = []
        for ref in refs:
            if kept := self._kept.get(ref.key):
                yield ref, kept
            else:
                absent.append(ref)
        with ThreadPoolExecutor(1, "kleor-copy") as copier:
            arrivals = ((each, copier.submit(self._get, each, wanted)) for each in absent)
            # `pairwise` asks for the next arrival before it gives up this one.
            for arrival, _ in pairwise(chain(arrivals, [None])):
                if arrival:
                    yield arrival[0], arrival[1].result()

    def shrink(self) -> bool:
        """Keep half as much from now on; false if nothing was kept."""
        with self._lock:
            size = self._size()
            self.budget = size // 2 if size else self.budget
            self._evict(self.budget, spare=())
        return size > 0

    def keep_only(self, keys: Container[str]) -> None:
        """Without the lock: a finalizer may call it while another thread is copying."""
        for key in [key for key in list(self._kept) if key not in keys]:
            self._kept.pop(key, None)

    def recover(self) -> None:
        """Once no index needs the card, forget any shortage that an earlier one met."""
        if not self._kept:
            self.budget = self._full_budget

    def _get(self, ref: PartitionRef, wanted: set[str]) -> CardPartition:
        # The lock is held while copying, or each thread would make its own copy.
        with self._lock, self._card.working():
            if kept := self._kept.get(ref.key):
                return kept
            copy = self._copy(ref)
            # Evicting what this search also wants would leave nothing for the next one.
            self._evict(self.budget - copy.size, spare=wanted)
            if self._size() + copy.size <= self.budget:
                self._kept[ref.key] = copy
        return copy

    def _size(self) -> int:
        return sum(copy.size for copy in list(self._kept.values()))

    def _evict(self, room: int, spare: Container[str]) -> None:
        for key in [key for key in list(self._kept) if key not in spare]:
            if self._size() > room:
                self._kept.pop(key, None)

    def _copy(self, ref: PartitionRef) -> CardPartition:
        (partition := ref.open()).check_all()
        basis, cells, codes, cases, tags, class_keys, *_ = partition
        arrays = {
            **{name: getattr(basis, name) for name in ("origin", "axes", "factors")},
            **{name: array for name, array in cells._asdict().items() if name != "classes"},
            **{name: getattr(codes, name) for name in ("tiles", "steps", "squares")},
            **{name: getattr(cases, name) for name in ("shards", "offsets")},
            "cell_classes": cells.classes,
            "case_classes": tags.classes,
            "repeats": tags.repeats,
            "cell_repeats": tags.cell_repeats,
            "cases": cases.features,
            "case_norms": cases.norms,
        }
        copies = dict(zip(arrays, self._transfer(list(arrays.values())), strict=True))
        cell_count, sketch_width = cells.centres.shape
        axes, scale = copies.pop("axes"), float(basis.scale)
        numbers = {
            "point_width": len(basis.origin),
            "sketch_width": sketch_width,
            "cell_count": cell_count,
            "scale": scale,
            "sketch_error": float(basis.error),
        }
        return CardPartition(
            arguments={name: each if arrays[name].size else None for name, each in copies.items()}
            | numbers,
            axes=axes,
            cases=copies["cases"],
            class_keys=class_keys.copy(),
            cell_count=cell_count,
            sketch_width=sketch_width,
            scale=scale,
            scaling_slack=scaling_slack(basis),
            size=sum(array.nbytes for array in arrays.values()),
        )

    def _transfer(self, arrays: list[np.ndarray]) -> list[Any]:
        cuda, staged = self._card.cupy.cuda, []
        copies = [self._card.empty(array.shape, array.dtype) for array in arrays]
        # The pool hands out memory that kernels already queued may still be using.
        self._copying.wait_event(cuda.Stream.null.record())
        try:
            for array, copy in zip(arrays, copies, strict=True):
                if array.size:
                    staged.append(self._card.pinned(array))
                    copy.set(staged[-1], self._copying)
        finally:
            self._copying.synchronize()
        return copies
