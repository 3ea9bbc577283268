"""Looking after a store: checking it, going back to a version, and freeing space."""

from collections.abc import Iterable
from typing import NamedTuple

from kleor_dist.arrays import spans
from kleor_dist.errors import DamagedStore, InvalidInput, StorageError
from kleor_dist.storage import FileInfo, Storage
from kleor_dist.store import versions
from kleor_dist.store.files import DAMAGE_NOTES, damage_note, fault_in, report_damage
from kleor_dist.store.leases import LEASE_SECONDS, LEASES, Lease, writing
from kleor_dist.store.manifest import BuildCounts, File, Manifest
from kleor_dist.store.partitions import PARTITIONS
from kleor_dist.store.receipts import RECEIPTS, receipts_of
from kleor_dist.store.zarr_arrays import GROUPS

MODELS = "models"
KEEP_DAYS = 7.0
_DATA_FOLDERS = (*GROUPS, MODELS, PARTITIONS, RECEIPTS, DAMAGE_NOTES, versions.MANIFESTS)


class Collected(NamedTuple):
    """What `gc` freed."""

    versions: tuple[int, ...] = ()
    files: int = 0
    bytes: int = 0
    postponed: bool = False  # A build was running, so nothing was touched.


def lost_files(storage: Storage, files: Iterable[File], listing: dict[str, FileInfo]) -> set[str]:
    """The files that are missing, of the wrong size, or reported damaged and still so."""
    any_notes = any(path.startswith(f"{DAMAGE_NOTES}/") for path in listing)
    return {
        file.path
        for file in files
        if file.path not in listing
        or listing[file.path].size != file.size
        or (any_notes and damage_note(file) in listing and fault_in(storage, file))
    }


def files_to_verify(storage: Storage, version: int | None) -> tuple[list[File], list[str]]:
    """The files of one version or of all, and the faults found in listing them."""
    kept = versions.kept_versions(storage)
    if not kept or version is not None:
        kept = [versions.open_manifest(storage, version).version]
    files: dict[File, None] = {}
    faults = [f"{storage.url}/{path} is altered" for path in versions.faulty_group_files(storage)]
    for number in kept:
        try:
            files |= dict.fromkeys(versions.read_manifest(storage, number).contents.files)
        except DamagedStore:
            faults.append(f"{storage.url}/{versions.manifest_path(number)} fails its checksum")
    return list(files), faults


def check_files(storage: Storage, files: Iterable[File]) -> list[str]:
    """Read every byte; describe each damaged file, and note it for the next build."""
    faults = {file: fault for file in files if (fault := fault_in(storage, file))}
    for file, fault in faults.items():
        report_damage(storage, file, fault)
    return [f"{storage.url}/{file.path} {fault}" for file, fault in faults.items()]


def restore_version(storage: Storage, version: int) -> Manifest:
    """Publish an old version's contents under the next number."""
    versions.open_manifest(storage, version)  # Refuse a bad path or number before any write.
    with writing(storage):
        contents = versions.read_manifest(storage, version).contents
        if lost := lost_files(storage, contents.files, storage.walk()):
            raise DamagedStore(f"Version {version} cannot be restored: {min(lost)} is damaged.")
        counts, restored = BuildCounts(shards_reused=len(contents.shards)), None
        while restored is None:
            number = max(versions.list_versions(storage)) + 1
            restored = versions.publish(storage, number, contents, counts)
        return restored


def collect_garbage(storage: Storage, keep_days: float) -> Collected:
    if not keep_days >= 0:
        raise InvalidInput(f"keep_days must be 0 or more, not {keep_days}.")
    versions.open_manifest(storage)  # Only a store that this release understands is touched.
    with Lease(storage, "gc") as lease:
        if lease.is_held("write"):
            return Collected(postponed=True)
        now = lease.storage_time()
        cutoff = now - keep_days * 86_400
        listing = storage.walk()
        expired, needed = _sort_versions(storage, cutoff)
        # Younger files may be the finished work of a build that has yet to be resumed.
        oldest_kept = dict.fromkeys(_DATA_FOLDERS, cutoff) | {LEASES: now - LEASE_SECONDS}
        garbage = [
            path
            for path, info in listing.items()
            if path not in needed and info.modified <= oldest_kept.get(path.split("/")[0], -1)
        ]
        # A tombstone tells readers what happened, and keeps the number from being used again.
        for version in expired:
            storage.write(versions.manifest_path(version), [versions.TOMBSTONE])
        for batch in spans(len(garbage), 100):
            if not lease.unbroken:
                raise StorageError(f"gc of {storage.url} stalled and lost its lease; run it again.")
            storage.delete(garbage[batch])
    return Collected(tuple(expired), len(garbage), sum(listing[path].size for path in garbage))


def _sort_versions(storage: Storage, cutoff: float) -> tuple[list[int], set[str]]:
    """The versions that were superseded by `cutoff`, and the paths that the others need."""
    numbers = versions.list_versions(storage)
    expired, needed = [], {*versions.group_files(), *map(versions.manifest_path, numbers)}
    for number, info in numbers.items():
        if versions.is_tombstone(info):
            continue
        if number + 1 in numbers and numbers[number + 1].modified <= cutoff:
            expired.append(number)
        else:
            contents = versions.read_manifest(storage, number).contents
            needed |= receipts_of(contents)
            needed.update(path for f in contents.files for path in (f.path, damage_note(f)))
    return expired, needed
