"""Expiring leases, which keep `gc` and writers apart and leave no lock behind a crash.

Each side takes its lease and then looks for the other's, so at least one of them sees the other.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from kleor_dist.errors import StorageError
from kleor_dist.log import log
from kleor_dist.store.fs import Storage

LEASES = "leases"
LEASE_SECONDS = 120.0
Role = Literal["write", "gc"]


class Lease:
    def __init__(self, storage: Storage, role: Role) -> None:
        self._storage = storage
        self._path = f"{LEASES}/{role}-{uuid.uuid4().hex}"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewed = time.time()
        self._lapsed = False

    def __enter__(self) -> "Lease":
        self._renewer.start()
        try:
            self._renew()
        except BaseException:
            self.__exit__()  # The file may be in place all the same, and would hold others up.
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(OSError):  # It will expire.
            self._storage.delete([self._path])

    @property
    def unbroken(self) -> bool:
        """False once others may have taken this lease for expired, as after a suspension."""
        return not self._lapsed and time.time() - self._renewed < LEASE_SECONDS / 2

    def storage_time(self) -> float:
        """About now, by the clock that stamps the store's files."""
        info = self._storage.stat(self._path)
        if info is None:
            raise StorageError(f"The lease on {self._storage.url} was lost; run again.")
        return info.modified

    def is_held(self, role: Role) -> bool:
        """A live lease is renewed, so one dated far ahead is as dead as one dated far back."""
        now = self.storage_time()
        return any(
            path.startswith(f"{LEASES}/{role}-") and abs(now - info.modified) < LEASE_SECONDS
            for path, info in self._storage.walk(LEASES).items()
        )

    def _renew(self) -> None:
        started = time.time()
        self._storage.write(self._path, [])  # Empty, so that a full disk takes it.
        self._lapsed = not self.unbroken
        self._renewed = started

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 8):
            with suppress(OSError):  # The next attempt may succeed; if none does, it lapses.
                self._renew()


@contextmanager
def writing(storage: Storage) -> Iterator[Lease]:
    """Hold off `gc`, once any that is running has finished. Writers do not exclude each other."""
    with Lease(storage, "write") as lease:
        if lease.is_held("gc"):
            log.warning("Waiting for gc of %s to end, or for its lease to expire", storage.url)
        while lease.is_held("gc"):
            time.sleep(0.2)
        yield lease


def require_atomic_create(storage: Storage) -> None:
    """A commit rests on it, and should not be the first to find it missing."""
    path = f"{LEASES}/trial-{uuid.uuid4().hex}"
    try:
        atomic = storage.create(path, b"first") and not storage.create(path, b"second")
    finally:
        with suppress(OSError):
            storage.delete([path])
    if not atomic:
        raise StorageError(
            f"The server of {storage.url} ignores If-None-Match, so two builds could overwrite "
            "each other's version. Upgrade it, or put the store elsewhere."
        )
