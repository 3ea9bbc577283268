"""The partitions that a process keeps open between tasks, within its share of memory."""

import threading
from collections import OrderedDict

import psutil

from kleor_dist.execution import host
from kleor_dist.kernels.partition import Partition
from kleor_dist.store.fs import Storage
from kleor_dist.store.fs.disk import Disk
from kleor_dist.store.manifest import StoredPartition
from kleor_dist.store.partitions import open_partition

# Mapped pages count as resident, and Dask pauses a worker at 80% of its limit.
RESIDENT_SHARE = 0.35
_WORKER_CEILING = 0.65  # With all else that it holds, such as a model.
_RECLAIMABLE_SHARE = 0.75  # Outside Dask, the kernel takes mapped pages back as it needs them.
_MAX_OPEN = 256  # Each holds two file descriptors.

Key = tuple[str, str]


class _Entry:
    def __init__(self, storage: Storage, stored: StoredPartition, stamps: object) -> None:
        self.storage, self.stored, self.stamps = storage, stored, stamps
        self._opened: Partition | None = None
        self._opening = threading.Lock()

    def open(self) -> Partition:
        with self._opening:
            self._opened = self._opened or open_partition(self.storage, self.stored)
            return self._opened


_entries: OrderedDict[Key, _Entry] = OrderedDict()
_lock = threading.Lock()


def is_resident(storage: Storage, stored: StoredPartition) -> bool:
    return (storage.url, stored.cells.path) in _entries


def resident(storage: Storage, stored: StoredPartition) -> Partition:
    key = storage.url, stored.cells.path
    # A mapping shows later changes to its file, so a changed file has to be checked afresh.
    stamps = (
        [storage.stat(file.path) for file in stored.files] if isinstance(storage, Disk) else None
    )
    with _lock:
        entry = _entries.pop(key, None)
        if entry is None or entry.stamps != stamps:
            entry = _Entry(storage, stored, stamps)
            _make_room(stored.size, mapped=stamps is not None)
        _entries[key] = entry
    return entry.open()


def _make_room(size: int, mapped: bool) -> None:
    limit, on_worker = host.memory_bytes(), host.dask_worker() is not None
    share = _RECLAIMABLE_SHARE if mapped and not on_worker else RESIDENT_SHARE
    while _entries and (
        len(_entries) >= _MAX_OPEN
        or size + sum(entry.stored.size for entry in _entries.values()) > share * limit
        or (on_worker and size + psutil.Process().memory_info().rss > _WORKER_CEILING * limit)
    ):
        _entries.popitem(last=False)
