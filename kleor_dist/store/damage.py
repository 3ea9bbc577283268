"""Finding damage, and keeping account of it until a build has dealt with it.

A build repairs the current version. No source can repair an older one, so damage that only those
have is then written off: `verify` still tells of it, but no longer fails.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from kleor_dist.arrays import spans
from kleor_dist.errors import DamagedStore, VersionCollected
from kleor_dist.log import log
from kleor_dist.store import versions
from kleor_dist.store.files import DAMAGE_NOTES, damage_note, fault_in, note_damage
from kleor_dist.store.fs import FileInfo, Storage
from kleor_dist.store.manifest import File, Manifest

Faults = dict[str, str]  # path -> what is wrong with it
RunTasks = Callable[[Sequence[Callable[[], Faults]]], Iterable[Faults]]

WRITTEN_OFF = ".written-off"
_FILES_PER_TASK = 16
_LISTED_FAULTS = 20


def lost_files(storage: Storage, files: Iterable[File], listing: dict[str, FileInfo]) -> set[str]:
    """The files that are missing, of the wrong size, or reported damaged and still so."""
    notes = _notes(listing)
    return {
        file.path
        for file in files
        if file.path not in listing
        or listing[file.path].size != file.size
        or (notes and damage_note(file.path) in notes and fault_in(storage, file))
    }


def settle_damage(
    storage: Storage, manifest: Manifest, listing: dict[str, FileInfo], lost: Iterable[str]
) -> None:
    """After a build that began with this listing, and left this version whole."""
    notes = {*_notes(listing), *map(damage_note, lost)}
    if notes:
        repaired = {damage_note(file.path) for file in manifest.files}
        for note in notes - repaired:
            storage.write(note + WRITTEN_OFF, [])
        storage.delete(listing.keys() & {*notes, *(note + WRITTEN_OFF for note in repaired)})


def verify_store(storage: Storage, version: int | None, run: RunTasks) -> int:
    """Read every byte of one version or of all that are kept; return the number of files."""
    while True:
        history = versions.require_history(storage, version)
        numbers = history.kept if version is None else [version]
        try:
            files, essential, faults = _list_files(storage, numbers)
        except VersionCollected:
            if version is None:
                continue
            raise
        batches = spans(len(files), _FILES_PER_TASK)
        for found in run([partial(_check_files, storage, files[batch]) for batch in batches]):
            faults |= found
        # Otherwise, what seems missing may be what `gc` has just freed.
        if not faults or set(numbers) <= set(versions.read_history(storage).kept):
            break
    faults |= dict.fromkeys(versions.faulty_group_files(storage), "is missing or altered")
    failures = []
    for path, fault in faults.items():
        if path not in essential and storage.stat(damage_note(path) + WRITTEN_OFF):
            log.warning("%s/%s %s; only superseded versions need it.", storage.url, path, fault)
        else:
            note_damage(storage, path)
            failures.append(f"{storage.url}/{path} {fault}")
    if failures:
        raise DamagedStore(
            f"{len(failures):,} damaged: {'; '.join(failures[:_LISTED_FAULTS])}. "
            "Index the source again to repair the store."
        )
    return len(files) - len(faults.keys() & {file.path for file in files})


def _list_files(storage: Storage, numbers: Sequence[int]) -> tuple[list[File], set[str], Faults]:
    """The files of these versions, the paths that the last needs, and the faulty manifests."""
    files: dict[File, None] = {}
    essential, faults = {*versions.group_files(), versions.manifest_path(numbers[-1])}, {}
    for number in numbers:
        try:
            manifest = versions.read_manifest(storage, number, salvage=True)
        except DamagedStore:
            faults[versions.manifest_path(number)] = "is missing or fails its checksum"
        else:
            files |= dict.fromkeys(manifest.files)
            if number == numbers[-1]:
                essential.update(file.path for file in manifest.files)
    return list(files), essential, faults


def _check_files(storage: Storage, files: Iterable[File]) -> Faults:
    return {file.path: fault for file in files if (fault := fault_in(storage, file))}


def _notes(listing: dict[str, FileInfo]) -> set[str]:
    return set(filter(re.compile(rf"{DAMAGE_NOTES}/\w+").fullmatch, listing))
