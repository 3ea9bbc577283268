"""Numbered manifests: opening one, and publishing the next."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec
import xxhash

from kleor_dist.errors import DamagedStore, NotFound, UnsupportedStore, VersionCollected
from kleor_dist.storage import FileInfo, Storage, read_bytes
from kleor_dist.store.manifest import BuildCounts, Contents, Manifest
from kleor_dist.store.zarr_arrays import GROUPS, group_metadata

FORMAT = 1
MANIFESTS = "manifests"
TOMBSTONE = b'{"collected":true}'
_ROOT_METADATA = group_metadata(kleor_dist="store")


class _Envelope(msgspec.Struct):
    format: int
    checksum: str
    manifest: msgspec.Raw


def manifest_path(version: int) -> str:
    return f"{MANIFESTS}/{version:08d}.json"


def list_versions(storage: Storage) -> dict[int, FileInfo]:
    """Every number ever used, ascending, those collected since included."""
    names = sorted(storage.walk(MANIFESTS).items())
    matches = ((re.fullmatch(rf"{MANIFESTS}/(\d{{8}})\.json", path), info) for path, info in names)
    return {int(match[1]): info for match, info in matches if match}


def kept_versions(storage: Storage) -> list[int]:
    return [number for number, info in list_versions(storage).items() if not is_tombstone(info)]


def is_tombstone(info: FileInfo) -> bool:
    return info.size == len(TOMBSTONE)


def require_store_or_nothing(storage: Storage) -> None:
    # Emptiness is asked first, as a racing first build writes the marker before all else.
    if storage.is_empty():
        return
    if storage.stat("zarr.json") and read_bytes(storage, "zarr.json") == _ROOT_METADATA:
        return
    if not list_versions(storage):
        raise UnsupportedStore(
            f"{storage.url} holds something other than a kleor_dist store; choose another path."
        )


def group_files() -> dict[str, bytes]:
    return {"zarr.json": _ROOT_METADATA} | {f"{g}/zarr.json": group_metadata() for g in GROUPS}


def faulty_group_files(storage: Storage) -> list[str]:
    return [
        path
        for path, content in group_files().items()
        if not storage.stat(path) or read_bytes(storage, path) != content
    ]


def ensure_groups(storage: Storage) -> None:
    for path in faulty_group_files(storage):
        storage.write(path, [group_files()[path]])


def open_manifest(storage: Storage, version: int | None = None) -> Manifest:
    """A version by number, or the current one."""
    numbers = list_versions(storage)
    if not numbers:
        require_store_or_nothing(storage)
        raise NotFound(f"There is no index at {storage.url}; build one with `kleor index`.")
    if version is not None and version not in numbers:
        raise NotFound(
            f"{storage.url} has no version {version}; it keeps {kept_versions(storage)}."
        )
    return read_manifest(storage, max(numbers) if version is None else version)


def read_manifest(storage: Storage, version: int) -> Manifest:
    path = manifest_path(version)
    content = read_bytes(storage, path)
    if content == TOMBSTONE:
        raise _collected(storage, version)
    try:
        envelope = msgspec.json.decode(content, type=_Envelope)
        intact = _checksum(envelope.format, envelope.manifest) == envelope.checksum
    except (msgspec.DecodeError, UnicodeDecodeError):
        intact = False
    if not intact:
        raise DamagedStore(
            f"{storage.url}/{path} fails its checksum. Open an older version, or index again."
        )
    if envelope.format > FORMAT:
        raise UnsupportedStore(
            f"{storage.url} has store format {envelope.format}, and this release reads up to "
            f"{FORMAT}; upgrade kleor_dist."
        )
    return msgspec.json.decode(envelope.manifest, type=Manifest)


def publish(
    storage: Storage, version: int, contents: Contents, build: BuildCounts
) -> Manifest | None:
    """Commit contents whose files are all durable. None if another writer took the number."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    manifest = Manifest(version, created, uuid.uuid4().hex, build, contents)
    body = msgspec.Raw(msgspec.json.encode(manifest))
    envelope = msgspec.json.encode(_Envelope(FORMAT, _checksum(FORMAT, body), body))
    return manifest if storage.create(manifest_path(version), envelope) else None


@contextmanager
def reading_version(storage: Storage, version: int) -> Iterator[None]:
    """Tell files that `gc` freed from files that were lost."""
    try:
        yield
    except DamagedStore:
        info = storage.stat(manifest_path(version))
        if info and is_tombstone(info):
            raise _collected(storage, version) from None
        raise


def _checksum(format_version: int, body: msgspec.Raw) -> str:
    return xxhash.xxh3_64_hexdigest(memoryview(body), seed=format_version)


def _collected(storage: Storage, version: int) -> VersionCollected:
    return VersionCollected(
        f"Version {version} of {storage.url} has been collected; "
        "call refresh() or open the current version."
    )
