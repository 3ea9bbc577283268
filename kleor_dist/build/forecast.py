"""What a planned build would project, and the room that it needs."""

import math
from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import float_type
from kleor_dist.build.ingest import Ingest, run_on_parts
from kleor_dist.build.pack import PARTITION_BYTES, arrange
from kleor_dist.build.plan import Plan
from kleor_dist.build.request import BuildRequest
from kleor_dist.errors import StorageError
from kleor_dist.execution.runners import Runner
from kleor_dist.sources.base import Extent
from kleor_dist.store.fs import Storage
from kleor_dist.store.receipts import RECEIPTS

_PARTITION_BYTES_PER_FEATURE_BYTE = 1.3
_PARTITION_BYTES_PER_ROW = 64
_COLUMN_BYTES_PER_ROW = 24
_MANIFEST_BYTES_PER_SHARD = 1024
_FILES_PER_SHARD = 13  # folders included
_FILES_PER_PARTITION = 3
_FILES_PER_VERSION = 4
_FILES_OF_A_NEW_STORE = 28
_BLOCK_BYTES = 4096


class Forecast(NamedTuple):
    """What a build would do. Bytes and files are estimates."""

    files_to_project: tuple[str, ...]
    shards_to_project: int
    rows_to_project: int
    shards_reused: int
    bytes_needed: int
    files_needed: int


def require_room(runner: Runner, storage: Storage, request: BuildRequest, plan: Plan) -> None:
    base = plan.store.base
    if (
        base
        and not plan.parts
        and (base.shards, base.partitions) == (tuple(plan.unchanged), tuple(plan.partitions))
    ):
        return
    free_bytes, free_files = storage.free_bytes(), storage.free_files()
    for read in (False, True):  # Reading the source is worth it only if the worst case fails.
        needs = forecast(runner, storage, request, plan, read=read)
        if needs.bytes_needed <= free_bytes and needs.files_needed <= free_files:
            return
    needed, free, unit = (
        (needs.bytes_needed, free_bytes, "bytes")
        if needs.bytes_needed > free_bytes
        else (needs.files_needed, free_files, "inodes")
    )
    raise StorageError(
        f"The build needs about {needed:,} {unit}, but the disk of {storage.url} has {free:,} "
        "free. Make room, for instance with `kleor gc`."
    )


def forecast(
    runner: Runner, storage: Storage, request: BuildRequest, plan: Plan, *, read: bool
) -> Forecast:
    """With `read`, changed files are hashed to see which shards are new; without, all count."""
    extents = [part.extent for part in plan.parts]
    counts = [(extent.shard_count, extent.rows) for extent in extents]
    if read and any(path.startswith(RECEIPTS) for path in plan.store.listing):
        compare = Ingest.of(
            request, storage, plan.schema, plan.source.reading, plan.projection_key
        ).unprojected_rows
        found = run_on_parts(runner, compare, plan.parts, "Comparing")
        counts = [(len(rows), sum(rows)) for rows in found]
    work = [(extent, rows) for extent, (_, rows) in zip(extents, counts, strict=True) if rows]
    files = dict.fromkeys(extent.file for extent, _ in work)
    shards = sum(count for count, _ in counts)
    all_shards = len(plan.unchanged) + sum(extent.shard_count for extent in extents)

    size = _partition_bytes(runner, plan, {extent.file for extent in extents} - files.keys())
    inodes = shards * _FILES_PER_SHARD + math.ceil(size / PARTITION_BYTES) * _FILES_PER_PARTITION
    size += sum(rows * (_row_bytes(plan, e) + _COLUMN_BYTES_PER_ROW) for e, rows in work)
    if size:
        inodes += _FILES_PER_VERSION if plan.store.base else _FILES_OF_A_NEW_STORE
        size += inodes * _BLOCK_BYTES + all_shards * _MANIFEST_BYTES_PER_SHARD
    if plan.has_new_projection:
        size += len(request.projection.archive or b"")
    rows = sum(rows for _, rows in work)
    return Forecast(tuple(files), shards, rows, all_shards - shards, size, inodes)


def _partition_bytes(runner: Runner, plan: Plan, reread: set[str]) -> int:
    """Files that are read again and need no projecting are taken to have kept their classes."""
    old = base.shards if (base := plan.store.base) and not plan.has_new_projection else ()
    staying = [*plan.unchanged, *(shard for shard in old if shard.file in reread)]
    known = {shard.file for shard in staying}
    extents = (part.extent for part in plan.parts if part.extent.file not in known)
    arriving = [(extent.rows, _row_bytes(plan, extent)) for extent in extents]
    _, moving = arrange(runner, staying, plan.partitions, arriving)
    return sum(
        round(rows * (row_bytes * _PARTITION_BYTES_PER_FEATURE_BYTE + _PARTITION_BYTES_PER_ROW))
        for rows, row_bytes in (*arriving, *((shard.rows, shard.row_bytes) for shard in moving))
    )


def _row_bytes(plan: Plan, extent: Extent) -> int:
    itemsize = np.dtype(float_type(extent.input_dtype)).itemsize
    return plan.feature_bytes or math.prod(extent.input_shape) * itemsize
