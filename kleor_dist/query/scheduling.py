"""Spreading a search over workers: map over partitions, reduce by merging."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from kleor_dist.arrays import even_spans, spans
from kleor_dist.errors import InvalidInput
from kleor_dist.execution import host
from kleor_dist.execution.devices import DEVICES, choose_device, place
from kleor_dist.execution.progress import progress
from kleor_dist.execution.runners import InProcess, Runner, Worker, threads_of
from kleor_dist.kernels.candidates import Candidates, Question, join, merge
from kleor_dist.kernels.cpu.device import CPU
from kleor_dist.kernels.custom import CustomDistance, search_by
from kleor_dist.kernels.distance_names import CALLABLE, COSINE, EUCLIDEAN
from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.search import search
from kleor_dist.limits import require_choice
from kleor_dist.query import partition_cache
from kleor_dist.query.partition_cache import RESIDENT_SHARE, Claim
from kleor_dist.query.partitions import VersionPartition, likeliest_first, partitions_of
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import search_metric
from kleor_dist.store.fs import Storage

Nearest = Callable[[Question], Candidates]

_BLOCK_QUERIES = 16384
_BLOCK_VALUES = 2**22
_MIN_TASK_QUERIES = 8
_MIN_THREAD_BYTES = 2**33  # Queries times the bytes of partitions that they search.
_QUERY_BYTES = 2**24  # What a query costs besides, in the same terms.
_QUERIES_WORTH_A_COPY = 256
_BYTES_CHEAP_TO_COPY = 2 * 2**30


class Request(Protocol):
    @property
    def features(self) -> np.ndarray: ...

    @property
    def k(self) -> int: ...

    def about(self, span: slice) -> Self: ...


@dataclass(frozen=True)
class SearchScope:
    """Partitions of one version: all that a task needs to search them, on any worker."""

    storage: Storage
    metric: Metric
    custom: CustomDistance | None
    device: str
    dtype: np.dtype  # holds the features of every partition
    partitions: tuple[VersionPartition, ...]
    claim: Claim  # by which a worker keeps them open

    @classmethod
    def whole(cls, catalog: Catalog, device: str, distance: Any, reader: str) -> "SearchScope":
        """This process keeps the partitions open for as long as the scope lives."""
        contents = catalog.contents
        if contents.distance == CALLABLE and distance is None:
            raise InvalidInput(
                "This index was built with a callable distance, which no store holds; "
                "pass it as open_index(..., distance=)."
            )
        scope = cls(
            storage=catalog.storage,
            metric=search_metric(contents),
            custom=CustomDistance(distance) if contents.distance == CALLABLE else None,
            device=device,
            dtype=np.result_type(np.float32, *{shard.features.dtype for shard in contents.shards}),
            partitions=partitions_of(catalog),
            claim=Claim.new(catalog.storage, reader),
        )
        partition_cache.hold(scope.claim, scope.partitions, owner=scope)
        return scope

    @property
    def size(self) -> int:
        return sum(partition.size for partition in self.partitions)

    def nearest(self, question: Question) -> Candidates:
        """The map step."""
        question = question.widened_to(self.dtype)
        if host.dask_worker():
            partition_cache.hold_on_worker(self.claim, self.partitions)
        # Resident ones first, or a store larger than memory would evict each just before its turn.
        ordered = likeliest_first(self.partitions, question.anchors, self.metric)
        refs = sorted(ordered, key=lambda each: not partition_cache.is_resident(each))
        device = CPU if self.custom else choose_device(self.device)
        with host.computing():
            if self.custom:
                found = search_by(self.custom, self.metric, refs, question)
            else:
                found = search(device, self.metric, refs, question)
        return found._replace(work=found.work._replace(places=place(device)))


def block_queries(width: int, k: int) -> int:
    """The most queries in one question, which bounds a task's memory."""
    return max(1, min(_BLOCK_QUERIES, _BLOCK_VALUES // max(width, 4 * k)))


def require_device(runner: Runner, device: str) -> None:
    """Refuse an unknown device, or `cuda` where some worker has no usable GPU."""
    require_choice("device", device, DEVICES)
    if device == "cuda":
        addresses = [worker.address for worker in runner.workers()]
        list(runner.run([partial(_start_device, device)] * len(addresses), addresses))


def _start_device(device: str) -> None:
    choose_device(device)


def _room(device: str) -> float:
    on_card = choose_device(device).own_memory()
    return RESIDENT_SHARE * host.memory_bytes() if on_card is None else on_card


def _apply[Asked: Request, Result](
    method: Callable[[Nearest, Asked], Result], request: Asked, nearest: Nearest
) -> Result:
    return method(nearest, request)


class Searcher:
    """Puts requests to one version, and remembers which worker holds which partition."""

    def __init__(self, runner: Runner, whole: SearchScope) -> None:
        # A GPU takes one large batch faster than several small ones.
        one_card = whole.device == "cuda" and isinstance(runner, InProcess)
        self._runner, self._whole = InProcess(1) if one_card else runner, whole
        self._holders: dict[str, str] = {}
        self._rooms: dict[str, float] = {}

    @property
    def metric(self) -> Metric:
        return self._whole.metric

    def run[Asked: Request, Result](
        self, method: Callable[[Nearest, Asked], Result], request: Asked
    ) -> list[Result]:
        """Apply a chain of rounds to consecutive blocks of the request."""
        workers, (count, width) = self._runner.workers(), request.features.shape
        threads, block = threads_of(workers), block_queries(width, request.k)
        if by_queries := self._divides_queries(workers, count):
            waves = -(-count // (block * threads))
            worthwhile = max(-(-count // block), count // self._least_queries())
            blocks = even_spans(count, min(waves * threads, worthwhile))
        else:
            blocks = spans(count, block)
        tasks = [partial(_apply, method, request.about(span)) for span in blocks]
        results = {}
        with progress("Explaining", count, "queries") as advance:
            for number, result in self._each(tasks, by_queries):
                results[number] = result
                advance(blocks[number].stop - blocks[number].start)
        return [results[number] for number in range(len(tasks))]

    def held_by_each(self, queries: int) -> Sequence[VersionPartition]:
        """The partitions, if so many queries would have every worker open them all; or none."""
        return (
            self._whole.partitions if self._divides_queries(self._runner.workers(), queries) else ()
        )

    def run_each[Result](
        self, tasks: Sequence[Callable[[Nearest], Result]], queries: int
    ) -> Iterator[tuple[int, Result]]:
        """Yield each task's number and result as it finishes. They have so many queries in all."""
        return self._each(tasks, self._divides_queries(self._runner.workers(), queries))

    def _each[Result](
        self, tasks: Sequence[Callable[[Nearest], Result]], by_queries: bool
    ) -> Iterator[tuple[int, Result]]:
        if by_queries:
            return self._runner.run([partial(task, self._whole.nearest) for task in tasks])
        return enumerate(task(self._map_reduce) for task in tasks)

    def _divides_queries(self, workers: Sequence[Worker], count: int) -> bool:
        """Rather than cases. It prunes best, and needs no exchange between rounds."""
        self._runner.check(self._whole.storage)
        return self._each_can_hold_all(workers, count / threads_of(workers))

    def _least_queries(self) -> int:
        """For a task. Threads that have too little to do mostly wait for each other's GIL."""
        quick = self._whole.metric.power in (EUCLIDEAN, COSINE) and not self._whole.custom
        if not (quick and isinstance(self._runner, InProcess)):
            return _MIN_TASK_QUERIES
        return max(_MIN_TASK_QUERIES, _MIN_THREAD_BYTES // (self._whole.size + _QUERY_BYTES))

    def _each_can_hold_all(self, workers: Sequence[Worker], queries_per_thread: float) -> bool:
        size = self._whole.size
        worthwhile = size <= _BYTES_CHEAP_TO_COPY or queries_per_thread >= _QUERIES_WORTH_A_COPY
        return len(workers) == 1 or (worthwhile and size <= self._least_room(workers))

    def _least_room(self, workers: Sequence[Worker]) -> float:
        """For partitions: on a worker's card if it searches on one, and otherwise in its memory."""
        if new := [worker.address for worker in workers if worker.address not in self._rooms]:
            device = "cpu" if self._whole.custom else self._whole.device
            for number, room in self._runner.run([partial(_room, device)] * len(new), new):
                self._rooms[new[number]] = room
        return min(self._rooms[worker.address] for worker in workers)

    def _map_reduce(self, question: Question) -> Candidates:
        workers = self._runner.workers()
        scopes = self._divide(workers)
        # Every worker's share meets every span of the queries, a span to a thread.
        slices = even_spans(len(question.anchors), min(worker.threads for worker in workers))
        tasks = [
            partial(scope.nearest, question.about(s)) for scope in scopes.values() for s in slices
        ]
        addresses = [address for address in scopes for _ in slices]
        merged: list[list[Candidates]] = [[] for _ in slices]
        for number, found in self._runner.run(tasks, addresses):
            merged[number % len(slices)] = [merge([*merged[number % len(slices)], found])]
        return join([found for (found,) in merged])

    def _divide(self, workers: Sequence[Worker]) -> dict[str, SearchScope]:
        """Equal shares, leaving each partition where it last was if that worker has room."""
        partitions = self._whole.partitions
        most = -(-len(partitions) // len(workers))
        held: dict[str, list[VersionPartition]] = {worker.address: [] for worker in workers}
        homeless: list[VersionPartition] = []
        for partition in partitions:
            home = held.get(self._holders.get(partition.key, ""))
            (home if home is not None and len(home) < most else homeless).append(partition)
        for partition in homeless:
            address = min(held, key=lambda address: len(held[address]))
            held[address].append(partition)
            self._holders[partition.key] = address
        return {a: replace(self._whole, partitions=tuple(each)) for a, each in held.items() if each}
