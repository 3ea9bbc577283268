"""The partitions that a process keeps open between tasks, within its share of memory.

One stays open only while some reader has a claim on it. An `Index` ends its claim when it is
closed, refreshed or discarded. A worker hears only of the first, so it keeps only recent claims.
"""

import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import psutil

from kleor_dist.arrays import digest
from kleor_dist.execution import host
from kleor_dist.execution.devices import started_cards
from kleor_dist.kernels.partition import Partition
from kleor_dist.store.fs import Storage
from kleor_dist.store.fs.disk import Disk
from kleor_dist.store.manifest import File
from kleor_dist.threads import Lock

# Mapped pages count as resident, and Dask pauses a worker at 80% of its limit.
RESIDENT_SHARE = 0.35
_WORKER_CEILING = 0.65  # With all else that it holds, such as a model.
_RECLAIMABLE_SHARE = 0.75  # Outside Dask, the kernel takes mapped pages back as it needs them.
_MAX_OPEN = 256  # Each holds two file descriptors.
_WORKER_CLAIMS_FOR_A_STORE, _WORKER_CLAIMS = 4, 64

_MAX_DERIVED = 12  # for each partition; most take from 4 to about 40 bytes a case

Key = tuple[str, str]  # the store's URL, and the partition's key


class Loadable(Protocol):
    @property
    def storage(self) -> Storage: ...

    @property
    def key(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def files(self) -> Sequence[File]: ...

    def load(self) -> Partition: ...


class Claim(NamedTuple):
    url: str
    reader: str  # the same from version to version
    name: str

    @classmethod
    def new(cls, storage: Storage, reader: str) -> "Claim":
        return cls(storage.url, reader, uuid.uuid4().hex)


class _Entry:
    def __init__(self, ref: Loadable) -> None:
        self.ref, self.stamps = ref, _stamps(ref)
        self._opened: Partition | None = None
        self._derived: OrderedDict[str, Any] = OrderedDict()  # the last used last
        self._opening = Lock()

    def open(self) -> Partition:
        with self._opening:
            self._opened = self._opened or self.ref.load()
            return self._opened

    def derived[Made](self, key: str, make: Callable[[], Made]) -> Made:
        with self._opening:  # Or each thread would make its own.
            made: Made = self._derived.pop(key, None) or make()
            self._derived[key] = made
            if len(self._derived) > _MAX_DERIVED:
                self._derived.popitem(last=False)
            return made

    @property
    def is_stale(self) -> bool:
        """A mapping shows later changes to its file, and keeps a deleted file on disk."""
        return self.stamps != _stamps(self.ref)


_entries: OrderedDict[Key, _Entry] = OrderedDict()  # the last used last
_claims: dict[Claim, set[Key]] = {}
_worker_claims: list[Claim] = []
_lock = Lock()  # Whoever holds it may be interrupted by a finalizer, so loops run over copies.


def is_resident(ref: Loadable) -> bool:
    return _key(ref) in _entries


def resident(ref: Loadable) -> Partition:
    return _entry(ref).open()


def derived[Made](ref: Loadable, key: object, make: Callable[[], Made]) -> Made:
    """What `make` gives, which is kept for as long as the partition is open."""
    return _entry(ref).derived(digest(key), make)


def _entry(ref: Loadable) -> _Entry:
    with _lock:
        entry = _entries.pop(_key(ref), None)
        if entry is None or entry.is_stale:
            entry = _Entry(ref)
            _make_room(ref.size, mapped=bool(entry.stamps))
        _entries[_key(ref)] = entry
    return entry


def hold(claim: Claim, refs: Iterable[Loadable], owner: object) -> None:
    """Until `release`, or until the owner is discarded."""
    with _lock:
        _claims[claim] = set(map(_key, refs))
    weakref.finalize(owner, release, claim)


def hold_on_worker(claim: Claim, refs: Iterable[Loadable]) -> None:
    with _lock:
        is_new = claim not in _claims
        _claims.setdefault(claim, set()).update(map(_key, refs))
        _worker_claims[:] = [*(each for each in _worker_claims if each != claim), claim]
        if is_new:
            for key in [key for key, entry in _entries.copy().items() if entry.is_stale]:
                _entries.pop(key, None)
            alike = [each for each in _worker_claims if each.url == claim.url]
            release(*alike[:-_WORKER_CLAIMS_FOR_A_STORE], *_worker_claims[:-_WORKER_CLAIMS])


def release(*claims: Claim) -> None:
    with _lock:
        for claim in claims:
            _claims.pop(claim, None)
        _worker_claims[:] = [each for each in _worker_claims if each not in claims]
        for key in set(_entries).difference(*_claims.values()):
            _entries.pop(key, None)
        for card in started_cards():
            card.keep_only({key for keys in list(_claims.values()) for _, key in keys})


def release_reader(reader: str) -> None:
    release(*(claim for claim in list(_claims) if claim.reader == reader))
    for card in started_cards():
        card.give_back()


def _key(ref: Loadable) -> Key:
    return ref.storage.url, ref.key


def _stamps(ref: Loadable) -> list[object]:
    files = ref.files if isinstance(ref.storage, Disk) else ()
    return [ref.storage.stat(file.path) for file in files]


def _make_room(size: int, mapped: bool) -> None:
    limit, on_worker = host.memory_bytes(), host.dask_worker() is not None
    share = _RECLAIMABLE_SHARE if mapped and not on_worker else RESIDENT_SHARE
    while _entries and (
        len(_entries) >= _MAX_OPEN
        or size + sum(entry.ref.size for entry in list(_entries.values())) > share * limit
        or (on_worker and size + psutil.Process().memory_info().rss > _WORKER_CEILING * limit)
    ):
        _entries.pop(next(iter(_entries), ("", "")), None)
