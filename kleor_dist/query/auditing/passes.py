"""Searching for some of a version's own cases, through the same scheduling as any search."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import even_spans
from kleor_dist.execution import host
from kleor_dist.execution.runners import Runner, run_all, threads_of
from kleor_dist.kernels.candidates import Question
from kleor_dist.kernels.metrics import Metric
from kleor_dist.query.auditing.blocks import Block, Stretch, blocks_of
from kleor_dist.query.auditing.discriminants import Discriminants, points_of
from kleor_dist.query.scheduling import Nearest, Searcher, block_queries
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import ClassReader


class Wanted(NamedTuple):
    """Of each case: its k nearest others."""

    k: int
    same_class: bool | None = None  # None for any class
    discriminants: Discriminants | None = None  # to score it by


class Searched(NamedTuple):
    """Of one block of cases."""

    rows: np.ndarray
    neighbours: np.ndarray
    distances: np.ndarray
    scores: np.ndarray | None

    def classes_in(self, numbers: np.ndarray) -> np.ndarray:
        """Each neighbour's class, from those of all rows; -1 for an empty slot."""
        return np.where(self.neighbours < 0, -1, numbers[self.neighbours])


@dataclass(frozen=True)
class Searchable:
    """A version, with partitions that are sorted by some classes. Blocks come in any order."""

    runner: Runner
    searcher: Searcher
    catalog: Catalog
    classes_of: ClassReader

    @property
    def rows(self) -> np.ndarray:
        """Of the cases that it has."""
        shards = zip(self.catalog.contents.shards, self.catalog.first_rows, strict=False)
        return np.concatenate([first + shard.eligible for shard, first in shards])

    def search(self, rows: np.ndarray, wanted: Wanted) -> Iterator[Searched]:
        """The rows are in order."""
        return self._run(self._blocks(rows, wanted), wanted, len(rows))

    def search_all(self, wanted: Wanted) -> Iterator[Searched]:
        rows, (most, threads) = self.rows, self._sizes(wanted)
        stretches = [
            Stretch(ref, span)
            for ref in self.searcher.held_by_each(len(rows))
            for span in even_spans(ref.rows, -(-ref.rows // (most * threads)) * threads)
        ]
        return self._run(stretches or self._blocks(rows, wanted), wanted, len(rows))

    def points(self, rows: np.ndarray) -> np.ndarray:
        """For the discriminants."""
        blocks, metric = self._blocks(rows, Wanted(1)), self.searcher.metric
        tasks = [partial(_points, metric, block) for block in blocks]
        return np.concatenate(run_all(self.runner, tasks, "Sampling", "blocks"))

    def _blocks(self, rows: np.ndarray, wanted: Wanted) -> list[Block]:
        return list(blocks_of(self.catalog, self.classes_of, rows, *self._sizes(wanted)))

    def _sizes(self, wanted: Wanted) -> tuple[int, int]:
        """The most cases in a block, and the threads that share the blocks."""
        scores = wanted.discriminants.offsets.shape[1] if wanted.discriminants else 0
        width = max(scores, self.catalog.first_shard.features.shape[1])
        return block_queries(width, wanted.k), threads_of(self.runner.workers())

    def _run(
        self, blocks: Sequence[Block | Stretch], wanted: Wanted, count: int
    ) -> Iterator[Searched]:
        tasks: list[Callable[[Nearest], Searched | None]]
        tasks = [partial(_search, self.searcher.metric, wanted, block) for block in blocks]
        return (found for _, found in self.searcher.run_each(tasks, count) if found)


def sample_of(rows: np.ndarray, most: int) -> np.ndarray:
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _points(metric: Metric, block: Block) -> np.ndarray:
    return points_of(metric, block.read().features)


def _search(
    metric: Metric, wanted: Wanted, block: Block | Stretch, nearest: Nearest
) -> Searched | None:
    rows, features, classes = block.read()
    if not len(rows):  # In format 1, a partition may hold cases that have left.
        return None
    found = nearest(
        Question(
            k=wanted.k,
            anchors=features,
            classes=None if wanted.same_class is None else classes,
            same_class=bool(wanted.same_class),
            excluded=rows,
        )
    )
    scores = None
    if wanted.discriminants:
        with host.computing():
            scores = wanted.discriminants.scores(points_of(metric, features))
    return Searched(rows, found.rows, found.distances, scores)
