"""Noticing a file that changes while a build reads it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from kleor_dist.errors import SourceChanged
from kleor_dist.store.fs import FileInfo

Listing = Mapping[str, FileInfo]


@contextmanager
def unchanged(sizes: Mapping[str, int], describe: Callable[[], Listing]) -> Iterator[Listing]:
    """For a worker, which may see other times and inodes than the driver did, but no other size."""
    before = describe()
    for name, size in sizes.items():
        if name not in before or before[name].size != size:
            raise _changed(name)
    yield before
    require_same(before, describe())


def require_same(before: Listing, after: Listing) -> None:
    for name, info in before.items():
        if name not in after or after[name].fingerprint != info.fingerprint:
            raise _changed(name)


def _changed(name: str) -> SourceChanged:
    return SourceChanged(f"{name} changed while it was being read; run again.")
