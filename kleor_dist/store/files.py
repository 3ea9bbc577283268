"""Checksummed files: nothing is read from a store without being checked."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import xxhash

from kleor_dist.arrays import digest
from kleor_dist.errors import DamagedStore
from kleor_dist.store.fs import Chunk, Storage
from kleor_dist.store.manifest import File

DAMAGE_NOTES = "damage"


def describe(path: str, content: Chunk) -> File:
    return File(path, len(content), xxhash.xxh3_64_hexdigest(content))


def write_file(storage: Storage, path: str, chunks: Iterable[Chunk]) -> File:
    hasher, size = xxhash.xxh3_64(), 0

    def hashed() -> Iterator[Chunk]:
        nonlocal size
        for chunk in chunks:
            hasher.update(chunk)
            size += len(chunk)
            yield chunk

    storage.write(path, hashed())
    return File(path, size, hasher.hexdigest())


def ensure_file(storage: Storage, file: File, content: Chunk) -> None:
    """Write a file that is named by its content, unless it is there and intact."""
    if fault_in(storage, file):
        storage.write(file.path, [content])


def read_file(storage: Storage, file: File, *, checksum: bool = True) -> np.ndarray:
    """The file's bytes. A caller that declines the checksum checks each part that it uses."""
    content, fault = _inspect(storage, file, checksum)
    if fault:
        raise report_damage(storage, file, fault)
    return content


def fault_in(storage: Storage, file: File) -> str | None:
    return _inspect(storage, file, checksum=True)[1]


def _inspect(storage: Storage, file: File, checksum: bool) -> tuple[np.ndarray, str | None]:
    try:
        content = storage.map(file.path)
    except FileNotFoundError:
        return np.empty(0, np.uint8), "is missing"
    if len(content) != file.size:
        return content, f"has {len(content):,} bytes instead of {file.size:,}"
    if checksum and describe(file.path, content.data) != file:
        return content, "fails its checksum"
    return content, None


def report_damage(storage: Storage, file: File, fault: str) -> DamagedStore:
    """Make the error, and leave a note for the next build."""
    if storage.stat(file.path):  # A build sees for itself which files are missing.
        note_damage(storage, file.path)
    return DamagedStore(
        f"{storage.url}/{file.path} {fault}. To repair the store from its source, "
        "run `kleor verify` and then index it again."
    )


def note_damage(storage: Storage, path: str) -> None:
    """A build reads no stored file without a reason, and this gives it one."""
    with suppress(OSError):  # A reader may have no right to write.
        storage.write(damage_note(path), [])


def damage_note(path: str) -> str:
    return f"{DAMAGE_NOTES}/{digest(path)}"
