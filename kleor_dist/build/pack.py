"""Grouping shards into partitions, and compacting those as shards come and go."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from msgspec.structs import replace

from kleor_dist.arrays import spans
from kleor_dist.execution import host
from kleor_dist.execution.runners import InProcess, Runner, Worker, run_all
from kleor_dist.kernels.layout import lay_out
from kleor_dist.kernels.metrics import Metric
from kleor_dist.schema.records import Schema
from kleor_dist.store.features import ClassReader, predicted_classes, search_metric, stacked
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Contents, Shard, StoredPartition
from kleor_dist.store.merging import left_unmerged
from kleor_dist.store.partitions import unpacked, write_partition
from kleor_dist.store.receipts import partition_receipt, redeem, write_receipt

PARTITION_BYTES = 512 * 2**20
_LAYOUT_COPIES = 5  # Of a partition, that are in memory at most while it is laid out.
_MIN_ROW_BYTES = 256  # However narrow the features, laying out a row takes about this much.
# Up to so much stays out of any partition, and a reader lays it out in memory. Every version would
# otherwise keep its own copy of the newest rows.
_MOST_LOOSE_SHARDS, _MOST_LOOSE_BYTES = 64, 2**21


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
        kept, moving = arrange(runner, shards, existing)
        return kept, self._run(runner, self._resume, moving)

    def pack(self, runner: Runner, shards: Sequence[Shard]) -> list[StoredPartition]:
        """Partitions that no build will find, and so are the caller's to delete."""
        return self._run(runner, self._write, unpacked({s.key: s for s in shards}, ()))

    def _run(
        self, runner: Runner, task: Callable[[list[Shard]], StoredPartition], shards: list[Shard]
    ) -> list[StoredPartition]:
        if not shards:
            return []
        workers = runner.workers()
        groups = _group(shards, capacity := partition_bytes(workers))
        # A card's worker has more cores than threads, so each of its tasks takes several groups.
        fitting = min(worker.memory // worker.threads for worker in workers) // (
            _LAYOUT_COPIES * capacity
        )
        each = min(_cores_for_a_task(runner), fitting, -(-len(groups) // len(workers)))
        batches = [groups[span] for span in spans(len(groups), max(1, each))]
        tasks = [partial(_side_by_side, task, batch) for batch in batches]
        sizes = [sum(shard.rows for group in batch for shard in group) for batch in batches]
        return list(chain(*run_all(runner, tasks, "Laying out", "cases", sizes)))

    def _resume(self, shards: list[Shard]) -> StoredPartition:
        receipt = partition_receipt(self.distance, tuple(shard.key for shard in shards))
        if not (partition := redeem(self.storage, receipt, StoredPartition)):
            partition = self._write(shards)
            write_receipt(self.storage, receipt, partition)
        return partition

    def _write(self, shards: list[Shard]) -> StoredPartition:
        features, classes = stacked(self.storage, shards, self.schema, self.classes_of)
        with host.computing():
            layout = lay_out(self.metric, features, classes)
        return write_partition(self.storage, shards, features, layout)


def arrange(
    runner: Runner,
    shards: Sequence[Shard],
    existing: Iterable[StoredPartition],
    arriving: Sequence[tuple[int, int]] = (),
) -> tuple[list[StoredPartition], list[Shard]]:
    """The partitions to keep and the shards to lay out, with more of these (rows, row bytes)."""
    by_key = {shard.key: shard for shard in shards}
    # One that holds a shard which has left must go, or that shard's cases would stay on disk.
    weights = {
        partition: _weight(by_key[key] for key in partition.shard_keys)
        for partition in existing
        if all(key in by_key for key in partition.shard_keys)
    }
    loose = unpacked(by_key, weights)
    weight = _weight(loose) + sum(rows * max(size, _MIN_ROW_BYTES) for rows, size in arriving)
    if weights and len(loose) + len(arriving) <= _MOST_LOOSE_SHARDS and weight <= _MOST_LOOSE_BYTES:
        return list(weights), []
    full = partition_bytes(runner.workers()) / 2
    small = left_unmerged({each: size for each, size in weights.items() if size < full}, weight)
    kept = [each for each, size in weights.items() if size >= full or each in small]
    return kept, unpacked(by_key, kept)


def partition_bytes(workers: Sequence[Worker]) -> int:
    return min(PARTITION_BYTES, *(worker.memory // worker.threads // 10 for worker in workers))


def _cores_for_a_task(runner: Runner) -> int:
    if isinstance(runner, InProcess):
        return 1
    (cores,) = run_all(runner, [host.cores], "Counting cores", "workers")
    return cores // max(worker.threads for worker in runner.workers())


def _side_by_side(
    task: Callable[[list[Shard]], StoredPartition], groups: Sequence[list[Shard]]
) -> list[StoredPartition]:
    done = dict(InProcess(len(groups)).run([partial(task, group) for group in groups]))
    return [done[number] for number in range(len(groups))]


def _weight(shards: Iterable[Shard]) -> int:
    return sum(shard.rows * max(shard.row_bytes, _MIN_ROW_BYTES) for shard in shards)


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
