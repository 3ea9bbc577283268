"""The partitions that a process keeps open between tasks, within its share of memory."""

import threading
from collections import OrderedDict

from kleor_dist import host
from kleor_dist.storage import Storage
from kleor_dist.storage.disk import Disk
from kleor_dist.store.manifest import StoredPartition
from kleor_dist.store.partitions import OpenPartition

# Mapped pages count as resident, and Dask pauses a worker at 80% of its limit.
RESIDENT_SHARE = 0.35
_MAX_OPEN = 256  # Each holds two file descriptors.

Key = tuple[str, str]


class _Entry:
    def __init__(self, storage: Storage, stored: StoredPartition, stamps: object) -> None:
        self.storage, self.stored, self.stamps = storage, stored, stamps
        self._opened: OpenPartition | None = None
        self._opening = threading.Lock()

    def open(self) -> OpenPartition:
        with self._opening:
            self._opened = self._opened or OpenPartition(self.storage, self.stored)
            return self._opened


_entries: OrderedDict[Key, _Entry] = OrderedDict()
_lock = threading.Lock()


def is_resident(storage: Storage, stored: StoredPartition) -> bool:
    return (storage.url, stored.cells.path) in _entries


def resident(storage: Storage, stored: StoredPartition) -> OpenPartition:
    key = storage.url, stored.cells.path
    # A mapping shows later changes to its file, so a changed file has to be checked afresh.
    stamps = (
        [storage.stat(file.path) for file in stored.files] if isinstance(storage, Disk) else None
    )
    with _lock:
        entry = _entries.pop(key, None)
        if entry is None or entry.stamps != stamps:
            entry = _Entry(storage, stored, stamps)
            _make_room(stored.size)
        _entries[key] = entry
    return entry.open()


def _make_room(size: int) -> None:
    room = RESIDENT_SHARE * host.memory_bytes() - size
    while _entries and (
        len(_entries) >= _MAX_OPEN or sum(e.stored.size for e in _entries.values()) > room
    ):
        _entries.popitem(last=False)
