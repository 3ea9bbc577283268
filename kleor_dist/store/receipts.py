"""Receipts for finished work, by which a later build finds it, committed or not."""

import msgspec

from kleor_dist.arrays import digest
from kleor_dist.store.files import fault_in
from kleor_dist.store.fs import Storage, read_bytes
from kleor_dist.store.manifest import Manifest, Projected, StoredPartition

RECEIPTS = "receipts"
NO_PROJECTION = "none"


def shard_receipt(projection_key: str, projected_from: str) -> str:
    return f"{RECEIPTS}/{digest(projection_key, projected_from)}"


def partition_receipt(distance: str, shard_keys: tuple[str, ...]) -> str:
    return f"{RECEIPTS}/{digest(distance, shard_keys)}"


def rerun_receipt(manifest: Manifest) -> str:
    return f"{RECEIPTS}/{digest(manifest.writer)}"


def receipts_of(manifest: Manifest) -> set[str]:
    contents = manifest.contents
    key = contents.projection.key if contents.projection else NO_PROJECTION
    return {
        rerun_receipt(manifest),
        *(shard_receipt(key, s.projected_from or s.input_digest) for s in contents.shards),
        *(partition_receipt(contents.distance, p.shard_keys) for p in contents.partitions),
    }


def write_receipt(storage: Storage, path: str, record: msgspec.Struct) -> None:
    body = msgspec.json.encode(record)
    storage.write(path, [digest(path, body).encode(), b"\n", body])


def redeem[Result: (Projected, StoredPartition)](
    storage: Storage, path: str, kind: type[Result]
) -> Result | None:
    """The finished work, if its receipt and all its files are intact."""
    result = read_receipt(storage, path, kind)
    return None if not result or any(fault_in(storage, f) for f in result.files) else result


def read_receipt[Record: msgspec.Struct](
    storage: Storage, path: str, kind: type[Record]
) -> Record | None:
    """A receipt only saves work, so a damaged one counts as none."""
    try:
        checksum, _, body = read_bytes(storage, path).partition(b"\n")
    except FileNotFoundError:
        return None
    return msgspec.json.decode(body, type=kind) if checksum == digest(path, body).encode() else None
