"""A version's partitions, as references that can be sent to any worker and opened there."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.kernels.metrics import RANGE, Metric
from kleor_dist.kernels.partition import Partition
from kleor_dist.query import partition_cache
from kleor_dist.schema.records import Schema
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import predicted_classes, search_metric, stacked
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import File, Shard, StoredPartition
from kleor_dist.store.partitions import in_memory, open_partition, unpacked
from kleor_dist.store.shard_lists import place_of

_TYPICAL_ANCHORS = 64


class OnStorage(NamedTuple):
    storage: Storage
    stored: StoredPartition
    first_rows: np.ndarray
    box: np.ndarray | None  # see `_box`

    @property
    def key(self) -> str:
        return self.stored.cells.path

    @property
    def size(self) -> int:
        return self.stored.size

    @property
    def rows(self) -> int:
        return self.stored.rows

    @property
    def files(self) -> Sequence[File]:
        return self.stored.files

    def open(self) -> Partition:
        return partition_cache.resident(self)

    def derived[Made](self, key: object, make: Callable[[], Made]) -> Made:
        return partition_cache.derived(self, key, make)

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
    box: np.ndarray | None

    @property
    def size(self) -> int:
        return 2 * sum(shard.rows * shard.row_bytes for shard in self.shards)

    @property
    def rows(self) -> int:
        return sum(shard.rows - len(shard.skipped) for shard in self.shards)

    @property
    def files(self) -> Sequence[File]:
        return ()  # It is a copy, and holds none open.

    def open(self) -> Partition:
        return partition_cache.resident(self)

    def derived[Made](self, key: object, make: Callable[[], Made]) -> Made:
        return partition_cache.derived(self, key, make)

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

    def box_of(keys: Sequence[str]) -> np.ndarray | None:
        own = [shards[key] for key in keys if key in shards]
        return _box(own, contents.schema) if own and contents.searches_columns else None

    found: list[VersionPartition] = [
        # Without its keys, or every task would carry them.
        OnStorage(
            storage, replace(each, shard_keys=()), rows_of(each.shard_keys), box_of(each.shard_keys)
        )
        for each in sorted(contents.partitions, key=lambda each: -each.rows)
    ]
    if loose := unpacked(shards, contents.partitions):
        keys, schema = [shard.key for shard in loose], replace(contents.schema, classes=None)
        key = digest(contents.distance, keys)
        found.append(
            LooseShards(
                storage, key, loose, schema, search_metric(contents), rows_of(keys), box_of(keys)
            )
        )
    return tuple(found)


def _box(shards: Sequence[Shard], schema: Schema) -> np.ndarray:
    """About the lowest and highest of each of a table's numbers, from its first and last shard."""
    ends = [{c.name: c for c in pick(shards, key=place_of).columns} for pick in (min, max)]
    names = [column.name for column in schema.search_order if not column.is_category]
    lows = [min(end[name].low for end in ends) for name in names]
    return np.array([lows, [max(end[name].high for end in ends) for name in names]])


def likeliest_first(
    partitions: Sequence[VersionPartition], anchors: np.ndarray, metric: Metric
) -> Sequence[VersionPartition]:
    """Where a table grows by date, new queries find near cases only in its newest partitions."""
    if len(partitions) < 2 or any(each.box is None for each in partitions):
        return partitions
    boxes = np.array([each.box for each in partitions])
    typical = np.median(anchors[:: -(-len(anchors) // _TYPICAL_ANCHORS), : boxes.shape[2]], axis=0)
    gaps = np.fmax(0, np.fmax(boxes[:, 0] - typical, typical - boxes[:, 1]))
    remoteness = (gaps / metric.columns[RANGE, : boxes.shape[2]]).sum(axis=1)
    return [partitions[number] for number in np.argsort(remoteness, kind="stable")]
