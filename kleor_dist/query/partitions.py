"""A version's partitions, as references that can be sent to any worker and opened there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import Partition
from kleor_dist.query import partition_cache
from kleor_dist.schema.records import Schema
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import predicted_classes, search_metric, stacked
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import File, Shard, StoredPartition
from kleor_dist.store.partitions import in_memory, open_partition, unpacked


class OnStorage(NamedTuple):
    storage: Storage
    stored: StoredPartition
    first_rows: np.ndarray

    @property
    def key(self) -> str:
        return self.stored.cells.path

    @property
    def size(self) -> int:
        return self.stored.size

    @property
    def files(self) -> Sequence[File]:
        return self.stored.files

    def open(self) -> Partition:
        return partition_cache.resident(self)

    def load(self) -> Partition:
        return open_partition(self.storage, self.stored)


class LooseShards(NamedTuple):
    """The few that were appended since the last partition was written. A reader lays them out."""

    storage: Storage
    key: str
    shards: Sequence[Shard]
    schema: Schema
    metric: Metric
    first_rows: np.ndarray

    @property
    def size(self) -> int:
        return 2 * sum(shard.rows * shard.row_bytes for shard in self.shards)

    @property
    def files(self) -> Sequence[File]:
        return ()  # It is a copy, and holds none open.

    def open(self) -> Partition:
        return partition_cache.resident(self)

    def load(self) -> Partition:
        from kleor_dist.kernels.layout import lay_out

        features, classes = stacked(self.storage, self.shards, self.schema, predicted_classes)
        return in_memory(self.shards, features, lay_out(self.metric, features, classes))


VersionPartition = OnStorage | LooseShards


def partitions_of(catalog: Catalog) -> tuple[VersionPartition, ...]:
    """The largest first."""
    storage, contents = catalog.storage, catalog.contents
    shards = {shard.key: shard for shard in contents.shards}
    first_rows = dict(zip(shards, catalog.first_rows.tolist(), strict=False))

    def rows_of(keys: Sequence[str]) -> np.ndarray:
        return np.array([first_rows.get(key, -1) for key in keys])

    found: list[VersionPartition] = [
        # Without its keys, or every task would carry them.
        OnStorage(storage, replace(each, shard_keys=()), rows_of(each.shard_keys))
        for each in sorted(contents.partitions, key=lambda each: -each.rows)
    ]
    if loose := unpacked(shards, contents.partitions):
        keys, schema = [shard.key for shard in loose], replace(contents.schema, classes=None)
        key = digest(contents.distance, keys)
        found.append(
            LooseShards(storage, key, loose, schema, search_metric(contents), rows_of(keys))
        )
    return tuple(found)
