"""Receipts for finished work, by which a later build finds it, committed or not."""

from typing import TypeVar

import msgspec

from kleor_dist.arrays import digest
from kleor_dist.storage import Storage, read_bytes
from kleor_dist.store.files import fault_in
from kleor_dist.store.manifest import Contents, Projected, StoredPartition

RECEIPTS = "receipts"
NO_PROJECTION = "none"
Result = TypeVar("Result", Projected, StoredPartition)


def shard_receipt(projection_fingerprint: str, input_digest: str) -> str:
    return f"{RECEIPTS}/{digest(projection_fingerprint, input_digest)}"


def partition_receipt(distance: str, shard_keys: tuple[str, ...]) -> str:
    return f"{RECEIPTS}/{digest(distance, shard_keys)}"


def receipts_of(contents: Contents) -> set[str]:
    fingerprint = contents.projection.fingerprint if contents.projection else NO_PROJECTION
    shards = {shard_receipt(fingerprint, shard.input_digest) for shard in contents.shards}
    return shards | {
        partition_receipt(contents.distance, p.shard_keys) for p in contents.partitions
    }


def write_receipt(storage: Storage, path: str, result: Result) -> None:
    body = msgspec.json.encode(result)
    storage.write(path, [digest(path, body).encode(), b"\n", body])


def redeem(storage: Storage, path: str, kind: type[Result]) -> Result | None:
    """The finished work, if its receipt and all its files are intact."""
    try:
        checksum, _, body = read_bytes(storage, path).partition(b"\n")
    except FileNotFoundError:
        return None
    if checksum != digest(path, body).encode():
        return None
    result = msgspec.json.decode(body, type=kind)
    return None if any(fault_in(storage, file) for file in result.files) else result
