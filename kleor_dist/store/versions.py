"""Numbered manifests: opening one, publishing the next, and retiring an old one.

`gc` empties a manifest instead of deleting it, so that no number is used twice. An empty mark
stands beside each kept manifest, and tells one that was lost or cut short from one never there.
"""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import xxhash

from kleor_dist.errors import DamagedStore, NotFound, UnsupportedStore, VersionCollected
from kleor_dist.store.fs import Storage, read_bytes
from kleor_dist.store.manifest import BuildReport, Contents, Manifest, ShardList
from kleor_dist.store.migrations import from_format_1
from kleor_dist.store.shard_lists import with_shards, without_shards, write_lists
from kleor_dist.store.zarr_arrays import GROUPS, group_metadata

FORMAT = 3
MANIFESTS = "manifests"
_ROOT_METADATA = group_metadata(kleor_dist="store")


class _Header(msgspec.Struct):
    """All that every format has in common."""

    format: int


class _Envelope(_Header):
    checksum: str
    manifest: msgspec.Raw


class History(NamedTuple):
    written: dict[int, float]  # when, for every number ever used, ascending
    kept: list[int]

    @property
    def latest(self) -> int:
        """0 before the first build."""
        return max(self.written, default=0)


def manifest_path(version: int) -> str:
    return f"{MANIFESTS}/{version:08d}.json"


def mark_path(version: int) -> str:
    return f"{MANIFESTS}/{version:08d}.kept"


def read_history(storage: Storage) -> History:
    written, kept = {}, set()
    for path, info in sorted(storage.walk(MANIFESTS).items()):
        if match := re.fullmatch(rf"{MANIFESTS}/(\d{{8}})\.(json|kept)", path):
            written[int(match[1])] = info.modified
            if info.size or match[2] == "kept":
                kept.add(int(match[1]))
    return History(written, sorted({*kept, max(written)}) if written else [])


def awaits_first_version(storage: Storage) -> bool:
    return _has_our_root(storage) and not read_history(storage).latest


def _has_our_root(storage: Storage) -> bool:
    return bool(storage.stat("zarr.json")) and read_bytes(storage, "zarr.json") == _ROOT_METADATA


def require_store_or_nothing(storage: Storage) -> None:
    # Emptiness is asked first, as a racing first build writes the marker before all else.
    if storage.is_empty():
        return
    if not (_has_our_root(storage) or read_history(storage).latest):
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


def require_history(storage: Storage, version: int | None = None) -> History:
    """The history of a store that has, or once had, this version."""
    history = read_history(storage)
    if not history.latest:
        require_store_or_nothing(storage)
        raise NotFound(f"There is no index at {storage.url}; build one with `kleor index`.")
    if version is not None and version not in history.written:
        raise NotFound(f"{storage.url} has no version {version!r}; it keeps {history.kept}.")
    return history


def open_manifest(storage: Storage, version: int | None = None) -> Manifest:
    """A version by number, or the current one."""
    if version is not None:
        require_history(storage, version)
        return read_manifest(storage, int(version))
    while True:
        with suppress(VersionCollected):  # Superseded and collected since it was listed.
            return read_manifest(storage, require_history(storage).latest)


def reopen_manifest(storage: Storage, version: int, writer: str) -> Manifest:
    """The very one that was opened before."""
    with reading_version(storage, version, writer):
        if (manifest := read_manifest(storage, version)).writer != writer:
            raise _damaged(storage, version, "has been replaced")
    return manifest


def newest_intact(storage: Storage) -> tuple[int, Manifest | None]:
    """The latest number, and as much as can be read of the newest manifest that is not damaged."""
    history = read_history(storage)
    for version in reversed(history.kept):
        with suppress(DamagedStore, VersionCollected):
            return history.latest, read_manifest(storage, version, salvage=True)
    return history.latest, None


def read_manifest(storage: Storage, version: int, *, salvage: bool = False) -> Manifest:
    """See `with_shards` for `salvage`."""
    with reading_version(storage, version):
        envelope = _read_envelope(storage, version)
        if envelope.format == 1:
            return from_format_1(envelope.manifest)
        written = msgspec.json.decode(envelope.manifest, type=Manifest)
        return with_shards(storage, written, salvage=salvage)


def publish(
    storage: Storage,
    version: int,
    contents: Contents,
    build: BuildReport,
    earlier_lists: Sequence[ShardList],
) -> Manifest | None:
    """Commit contents whose files are all durable. None if another writer took the number."""
    created = datetime.now(UTC).isoformat(timespec="seconds")
    lists = write_lists(storage, contents, earlier_lists)
    manifest = Manifest(version, created, uuid.uuid4().hex, build, contents, lists)
    body = msgspec.Raw(msgspec.json.encode(without_shards(manifest)))
    envelope = msgspec.json.encode(_Envelope(FORMAT, _checksum(FORMAT, body), body))
    if not storage.create(manifest_path(version), envelope):
        return None
    with suppress(OSError):  # The version stands without its mark.
        storage.write(mark_path(version), [])
    return manifest


def retire(storage: Storage, version: int) -> None:
    """Takes no room, as `gc` must work on a full disk."""
    storage.delete([mark_path(version)])
    storage.write(manifest_path(version), [])


@contextmanager
def reading_version(storage: Storage, version: int, writer: str = "") -> Iterator[None]:
    """Tell files that were lost from files that `gc` freed, or that went with the whole store."""
    try:
        yield
    except DamagedStore:
        history = read_history(storage)
        if version in history.written and version not in history.kept:
            fate = "has been collected"
        elif writer and (version > history.latest or _was_replaced(storage, version, writer)):
            fate = "is gone, as the store was deleted or replaced"
        else:
            raise
        raise VersionCollected(
            f"Version {version} of {storage.url} {fate}; "
            "use a version that `kleor info` lists, or in a running program call refresh()."
        ) from None


def _was_replaced(storage: Storage, version: int, writer: str) -> bool:
    with suppress(DamagedStore):
        found = msgspec.json.decode(_read_envelope(storage, version).manifest)
        return bool(found["writer"] != writer)
    return False


def _read_envelope(storage: Storage, version: int) -> _Envelope:
    try:
        envelope = _open_envelope(storage, read_bytes(storage, manifest_path(version)))
    except FileNotFoundError:
        raise _damaged(storage, version, "is missing") from None
    if envelope is None:
        raise _damaged(storage, version, "fails its checksum")
    return envelope


def _open_envelope(storage: Storage, content: bytes) -> _Envelope | None:
    try:
        # The format first: a newer one may checksum otherwise, and must not be "repaired".
        if (found := msgspec.json.decode(content, type=_Header).format) > FORMAT:
            raise UnsupportedStore(
                f"{storage.url} has store format {found}, and this release reads up to "
                f"{FORMAT}; upgrade kleor_dist."
            )
        envelope = msgspec.json.decode(content, type=_Envelope)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return envelope if _checksum(found, envelope.manifest) == envelope.checksum else None


def _checksum(format_version: int, body: msgspec.Raw) -> str:
    return xxhash.xxh3_64_hexdigest(memoryview(body), seed=format_version)


def _damaged(storage: Storage, version: int, fault: str) -> DamagedStore:
    return DamagedStore(
        f"{storage.url}/{manifest_path(version)} {fault}. Open another version, or index again."
    )
