"""Spreading a search over workers: map over partitions, reduce by merging."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from kleor_dist import host
from kleor_dist.arrays import even_spans, spans
from kleor_dist.kernels.candidates import Candidates, Question, join, merge
from kleor_dist.kernels.cpu.device import Cpu
from kleor_dist.kernels.distances import METRICS
from kleor_dist.kernels.search import Searchable, search
from kleor_dist.pipeline.residency import RESIDENT_SHARE, is_resident, resident
from kleor_dist.pipeline.runners import Result, Runner, Worker, run_all
from kleor_dist.progress import progress
from kleor_dist.storage import Storage
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.manifest import StoredPartition

Nearest = Callable[[Question], Candidates]

_BLOCK_QUERIES = 4096
_BLOCK_VALUES = 2**22
_MIN_TASK_QUERIES = 8
_QUERIES_WORTH_A_COPY = 256
_BYTES_CHEAP_TO_COPY = 2 * 2**30


class Request(Protocol):
    @property
    def features(self) -> np.ndarray: ...

    @property
    def k(self) -> int: ...

    def about(self, span: slice) -> Self: ...


Asked = TypeVar("Asked", bound=Request)


class Holding(NamedTuple):
    stored: StoredPartition
    first_rows: np.ndarray


@dataclass(frozen=True)
class Share:
    """Partitions of one version: all that a task needs to search them, on any worker."""

    storage: Storage
    metric: int
    holdings: tuple[Holding, ...]

    @classmethod
    def whole(cls, catalog: Catalog) -> "Share":
        contents = catalog.contents
        first_rows = {
            s.key: row for s, row in zip(contents.shards, catalog.first_rows, strict=False)
        }
        holdings = [
            Holding(partition, np.array([first_rows.get(key, -1) for key in partition.shard_keys]))
            for partition in sorted(contents.partitions, key=lambda partition: -partition.rows)
        ]
        return cls(catalog.storage, METRICS[contents.distance], tuple(holdings))

    def nearest(self, question: Question) -> Candidates:
        """The map step. What one partition finds limits the search of the next."""
        found: list[Candidates] = []
        limits = np.full(len(question.anchors), np.inf)
        # Resident ones first, or a store larger than memory would evict each just before its turn.
        holdings = sorted(
            self.holdings, key=lambda each: not is_resident(self.storage, each.stored)
        )
        with host.single_threaded_blas():
            for stored, first_rows in holdings:
                opened = resident(self.storage, stored)
                target = Searchable(opened.partition, self.metric, first_rows, opened.check_cells)
                found = [merge([*found, search(Cpu(), target, question, limits)])]
                limits = found[0].distances[:, -1]
        return found[0]


class Searcher:
    """Puts requests to one version, and remembers which worker holds which partition."""

    def __init__(self, runner: Runner, catalog: Catalog) -> None:
        self._runner, self._whole = runner, Share.whole(catalog)
        self._holders: dict[str, str] = {}

    def run(self, method: Callable[[Nearest, Asked], Result], request: Asked) -> list[Result]:
        """Apply a chain of rounds to consecutive blocks of the request."""
        workers = self._runner.workers()
        self._runner.check(self._whole.storage)
        count, width = request.features.shape
        block = max(1, min(_BLOCK_QUERIES, _BLOCK_VALUES // max(width, 4 * request.k)))
        threads = sum(worker.threads for worker in workers)
        if self._each_can_hold_all(workers, count / threads):
            # Dividing queries, not cases, prunes best and needs no exchange between rounds.
            waves = -(-count // (block * threads))
            blocks = even_spans(count, max(1, min(waves * threads, count // _MIN_TASK_QUERIES)))
            tasks = [partial(method, self._whole.nearest, request.about(span)) for span in blocks]
            sizes = [span.stop - span.start for span in blocks]
            return run_all(self._runner, tasks, "Explaining", "queries", sizes)
        results = []
        with progress("Explaining", count, "queries") as advance:
            for span in spans(count, block):
                results.append(method(self._map_reduce, request.about(span)))
                advance(span.stop - span.start)
        return results

    def _each_can_hold_all(self, workers: Sequence[Worker], queries_per_thread: float) -> bool:
        size = sum(holding.stored.size for holding in self._whole.holdings)
        fits = size <= RESIDENT_SHARE * min(worker.memory for worker in workers)
        worthwhile = size <= _BYTES_CHEAP_TO_COPY or queries_per_thread >= _QUERIES_WORTH_A_COPY
        return len(workers) == 1 or (fits and worthwhile)

    def _map_reduce(self, question: Question) -> Candidates:
        workers = self._runner.workers()
        shares = self._divide(workers)
        # Every worker's share meets every span of the queries, a span to a thread.
        slices = even_spans(len(question.anchors), min(worker.threads for worker in workers))
        tasks = [
            partial(share.nearest, question.about(s)) for share in shares.values() for s in slices
        ]
        addresses = [address for address in shares for _ in slices]
        merged: list[list[Candidates]] = [[] for _ in slices]
        for number, found in self._runner.run(tasks, addresses):
            merged[number % len(slices)] = [merge([*merged[number % len(slices)], found])]
        return join([found for (found,) in merged])

    def _divide(self, workers: Sequence[Worker]) -> dict[str, Share]:
        """Equal shares, leaving each partition where it last was if that worker has room."""
        holdings = self._whole.holdings
        most = -(-len(holdings) // len(workers))
        held: dict[str, list[Holding]] = {worker.address: [] for worker in workers}
        homeless: list[Holding] = []
        for holding in holdings:
            home = held.get(self._holders.get(holding.stored.cells.path, ""))
            (home if home is not None and len(home) < most else homeless).append(holding)
        for holding in homeless:
            address = min(held, key=lambda address: len(held[address]))
            held[address].append(holding)
            self._holders[holding.stored.cells.path] = address
        return {a: replace(self._whole, holdings=tuple(each)) for a, each in held.items() if each}
