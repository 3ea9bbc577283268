"""Grouping shards into partitions, and compacting those as shards come and go."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from kleor_dist.execution import host
from kleor_dist.execution.runners import Runner, Worker, run_all
from kleor_dist.kernels.layout import lay_out
from kleor_dist.kernels.metrics import Metric
from kleor_dist.schema.records import Schema
from kleor_dist.store.features import predicted_classes, search_metric, searched_features
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Contents, Shard, StoredPartition
from kleor_dist.store.partitions import write_partition
from kleor_dist.store.receipts import partition_receipt, redeem, write_receipt

PARTITION_BYTES = 512 * 2**20
_MIN_ROW_BYTES = 256  # However narrow the features, laying out a row takes about this much.
_MIN_LIVE_SHARE = 0.75
_GROWTH = 4

ClassReader = Callable[[Storage, Shard], np.ndarray]


@dataclass(frozen=True)
class Packer:
    storage: Storage
    distance: str
    metric: Metric
    schema: Schema
    classes_of: ClassReader

    @classmethod
    def of(
        cls, storage: Storage, contents: Contents, classes_of: ClassReader = predicted_classes
    ) -> "Packer":
        schema = replace(contents.schema, classes=None)  # Every task carries it.
        return cls(storage, contents.distance, search_metric(contents), schema, classes_of)

    def update(
        self, runner: Runner, shards: Sequence[Shard], existing: Iterable[StoredPartition]
    ) -> tuple[list[StoredPartition], list[StoredPartition]]:
        """The existing partitions worth keeping, and new ones for the shards that those lack."""
        by_key = _searchable(shards)
        kept = _worth_keeping(by_key, existing, partition_bytes(runner.workers()))
        return kept, self._run(runner, self._resume, _left_out(by_key, kept))

    def pack(self, runner: Runner, shards: Sequence[Shard]) -> list[StoredPartition]:
        """Partitions that no build will find, and so are the caller's to delete."""
        return self._run(runner, self._write, list(_searchable(shards).values()))

    def _run(
        self, runner: Runner, task: Callable[[list[Shard]], StoredPartition], shards: list[Shard]
    ) -> list[StoredPartition]:
        groups = _group(shards, partition_bytes(runner.workers()))
        sizes = [sum(shard.rows for shard in group) for group in groups]
        return run_all(runner, [partial(task, g) for g in groups], "Laying out", "cases", sizes)

    def _resume(self, shards: list[Shard]) -> StoredPartition:
        receipt = partition_receipt(self.distance, tuple(shard.key for shard in shards))
        if not (partition := redeem(self.storage, receipt, StoredPartition)):
            partition = self._write(shards)
            write_receipt(self.storage, receipt, partition)
        return partition

    def _write(self, shards: list[Shard]) -> StoredPartition:
        offsets = {shard.key: shard.eligible for shard in shards}
        dtype = np.result_type(*{shard.features.dtype for shard in shards})
        features = np.empty((sum(map(len, offsets.values())), shards[0].features.shape[1]), dtype)
        start, classes = 0, []
        for shard, eligible in zip(shards, offsets.values(), strict=True):
            rows = searched_features(self.storage, shard, self.schema)
            features[start : start + len(eligible)] = rows[eligible] if shard.skipped else rows
            classes.append(self.classes_of(self.storage, shard)[eligible])
            start += len(eligible)
        with host.computing():
            layout = lay_out(self.metric, features, np.concatenate(classes))
        return write_partition(self.storage, offsets, features, layout)


def repacked(
    runner: Runner,
    shards: Sequence[Shard],
    existing: Iterable[StoredPartition],
    arriving: Iterable[tuple[int, int]],
) -> list[Shard]:
    """The shards that an update would lay out again, if more of these (rows, row bytes) came."""
    by_key = _searchable(shards)
    added = sum(rows * max(row_bytes, _MIN_ROW_BYTES) for rows, row_bytes in arriving)
    return _left_out(
        by_key, _worth_keeping(by_key, existing, partition_bytes(runner.workers()), added)
    )


def partition_bytes(workers: Sequence[Worker]) -> int:
    return min(PARTITION_BYTES, *(worker.memory // worker.threads // 10 for worker in workers))


def _weight(shards: Iterable[Shard]) -> int:
    return sum(shard.rows * max(shard.row_bytes, _MIN_ROW_BYTES) for shard in shards)


def _left_out(shards: dict[str, Shard], partitions: Iterable[StoredPartition]) -> list[Shard]:
    packed = {key for partition in partitions for key in partition.shard_keys}
    return [shard for key, shard in shards.items() if key not in packed]


def _worth_keeping(
    shards: dict[str, Shard], existing: Iterable[StoredPartition], capacity: int, added: int = 0
) -> list[StoredPartition]:
    weights = {}
    for partition in existing:
        live = [shards[key] for key in partition.shard_keys if key in shards]
        if sum(shard.rows for shard in live) >= _MIN_LIVE_SHARE * partition.rows:
            weights[partition] = _weight(live)
    loose = added + _weight(shards.values()) - sum(weights.values())
    # New shards absorb the partitions near their own size. So each row is rewritten only a few
    # times, and only a few partitions are ever small.
    for partition, weight in sorted(weights.items(), key=lambda item: item[1]):
        if (
            loose
            and weight < capacity / 2
            and weight <= max(_GROWTH * loose, capacity / _GROWTH**2)
        ):
            loose += weights.pop(partition)
    return list(weights)


def _group(shards: Sequence[Shard], capacity: int) -> list[list[Shard]]:
    """Runs of shards of about equal weight, each near `capacity` at most."""
    total, before = _weight(shards), 0
    # Fewer partitions search faster, but a single large one would be laid out by a single core.
    count = max(-(-total // capacity), 1 + (total > capacity / 2))
    groups: dict[int, list[Shard]] = {}
    for shard in shards:
        weight = _weight([shard])
        groups.setdefault((before + weight // 2) * count // total, []).append(shard)
        before += weight
    return list(groups.values())


def _searchable(shards: Iterable[Shard]) -> dict[str, Shard]:
    return {shard.key: shard for shard in shards if len(shard.skipped) < shard.rows}
