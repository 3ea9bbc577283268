"""Looking after a store: going back to a version, and freeing space."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from numbers import Real
from typing import NamedTuple

from kleor_dist.arrays import spans
from kleor_dist.errors import DamagedStore, InvalidInput, StorageError, VersionCollected
from kleor_dist.store import versions
from kleor_dist.store.damage import WRITTEN_OFF, lost_files
from kleor_dist.store.files import DAMAGE_NOTES, damage_note
from kleor_dist.store.fs import Storage
from kleor_dist.store.fs.disk import DRAFT_PREFIX
from kleor_dist.store.leases import LEASE_SECONDS, LEASES, Lease, writing
from kleor_dist.store.manifest import BuildReport, Manifest
from kleor_dist.store.partitions import PARTITIONS
from kleor_dist.store.receipts import RECEIPTS, receipts_of
from kleor_dist.store.shard_lists import SHARD_LISTS
from kleor_dist.store.zarr_arrays import GROUPS

MODELS = "models"
KEEP_DAYS = 7.0
_DATA_FOLDERS = (*GROUPS, MODELS, PARTITIONS, SHARD_LISTS, RECEIPTS, DAMAGE_NOTES)
_DELETIONS_PER_CHECK = 100


class Collected(NamedTuple):
    """What `gc` freed."""

    versions: tuple[int, ...] = ()
    files: int = 0
    bytes: int = 0
    postponed: bool = False  # A build was running, so nothing was touched.


def restore_version(storage: Storage, version: int) -> Manifest:
    """Publish an old version's contents under the next number."""
    versions.open_manifest(storage, version)  # Refuse a bad path or number before any write.
    while True:
        with writing(storage) as lease:
            latest, _ = versions.newest_intact(storage)  # Refuses a store of a newer format.
            old = versions.open_manifest(storage, version)
            if lost := lost_files(storage, old.files, storage.walk()):
                raise DamagedStore(
                    f"Version {version} cannot be restored: {storage.url}/{min(lost)} is damaged."
                )
            report = BuildReport(shards_reused=len(old.contents.shards))
            if lease.unbroken and (
                new := versions.publish(storage, latest + 1, old.contents, report, old.shard_lists)
            ):
                return new


def collect_garbage(storage: Storage, keep_days: float) -> Collected:
    if not (isinstance(keep_days, Real) and float(keep_days) >= 0):
        raise InvalidInput(f"keep_days must be 0 or more, not {keep_days!r}.")
    if not versions.awaits_first_version(storage):  # A killed first build has left cases too.
        versions.open_manifest(storage)  # Only a store that this release understands is touched.
    with Lease(storage, "gc") as lease:
        if lease.is_held("write"):
            return Collected(postponed=True)
        now = lease.storage_time()
        keep_seconds = keep_days * 86_400
        listing, history = storage.walk(), versions.read_history(storage)
        idle = {old: now - history.written[new] for old, new in pairwise(history.written)}
        expired = [n for n in history.kept[:-1] if max(0, idle[n]) >= keep_seconds]
        needed = set(_needed_paths(storage, sorted({*history.kept} - {*expired})))
        if any(path.startswith(f"{DAMAGE_NOTES}/") for path in listing):
            needed |= {damage_note(path) + end for path in needed for end in ("", WRITTEN_OFF)}
        garbage = [
            path
            for path, info in listing.items()
            if path not in needed and _is_stale(path, now - info.modified, keep_seconds)
        ]
        # Versions go first, so that their readers are told to refresh and not of damage.
        for version in expired:
            _require_unbroken(storage, lease)
            versions.retire(storage, version)
        for batch in spans(len(garbage), _DELETIONS_PER_CHECK):
            _require_unbroken(storage, lease)
            storage.delete(garbage[batch])
    freed = [*garbage, *map(versions.manifest_path, expired)]
    size = sum(listing[path].size for path in freed if path in listing)
    return Collected(tuple(expired), len(garbage), size)


def _needed_paths(storage: Storage, kept: list[int]) -> Iterator[str]:
    yield from versions.group_files()
    yield from map(versions.manifest_path, kept)
    if kept:
        yield from _paths_of(versions.read_manifest(storage, kept[-1]))
    for number in kept[:-1]:
        # One that can no longer be opened needs nothing, and must not stop `gc` for a week.
        with suppress(DamagedStore, VersionCollected):
            yield from _paths_of(versions.read_manifest(storage, number))


def _paths_of(manifest: Manifest) -> Iterator[str]:
    yield from receipts_of(manifest)
    yield from (file.path for file in manifest.files)


def _is_stale(path: str, age: float, keep_seconds: float) -> bool:
    """Of a file that no kept version needs. Files that are not the store's own never are."""
    folder, name = path.partition("/")[0], path.rpartition("/")[2]
    is_draft = name.startswith(DRAFT_PREFIX)
    if name.startswith(".nfs"):  # NFS's name for a deleted file that is still open somewhere.
        return False
    if abs(age) >= LEASE_SECONDS and (folder == LEASES or is_draft):
        return True  # Left by a process that was killed.
    # A younger file may be the finished work of a build that has yet to be resumed.
    holds_data = folder in _DATA_FOLDERS or (folder == versions.MANIFESTS and is_draft)
    return holds_data and max(0, age) >= keep_seconds  # A clock that was wrong can date it ahead.


def _require_unbroken(storage: Storage, lease: Lease) -> None:
    if not lease.unbroken:
        raise StorageError(f"gc of {storage.url} stalled and lost its lease; run it again.")
