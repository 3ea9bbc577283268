"""An audit from top to bottom: learn from a sample, then find and judge each case's neighbours."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from kleor_dist.execution import host
from kleor_dist.execution.progress import progress
from kleor_dist.execution.runners import Result, Runner, run_all
from kleor_dist.kernels.metrics import Metric
from kleor_dist.query import partition_cache
from kleor_dist.query.auditing import closeness, label_model
from kleor_dist.query.auditing.blocks import (
    NEIGHBOURS,
    Block,
    blocks_of,
    nearest_by_class,
    neighbours_of,
)
from kleor_dist.query.auditing.closeness import NEAREST, Scale
from kleor_dist.query.auditing.discriminants import Discriminants, points_of
from kleor_dist.query.auditing.grouping import Grouping, grouping_by, regrouped
from kleor_dist.query.auditing.label_model import LabelModel, Opinion
from kleor_dist.query.scheduling import Nearest, Searcher, SearchScope, block_queries
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import ClassReader, predicted_classes

_FITTED_CASES, _LEAST_OF_A_CLASS = 2**15, 16  # for the discriminants
_SEARCHED_CASES, _SIGNAL_VALUES = 2**13, 2**20  # for the scale and the label model


class Findings(NamedTuple):
    """With an entry for each case. A row or class is -1 where there is none."""

    nun_rows: np.ndarray
    nun_distances: np.ndarray
    hit_rows: np.ndarray
    hit_distances: np.ndarray
    outlier_scores: np.ndarray
    # These are filled only by label.
    label_scores: np.ndarray
    rivals: np.ndarray  # the likeliest class but for the label
    rival_rows: np.ndarray  # the nearest of that class, if it is among the neighbours
    own_votes: np.ndarray  # how many of the neighbours have the label
    rival_votes: np.ndarray

    @classmethod
    def empty(cls, count: int) -> "Findings":
        fills = -1, np.inf, -1, np.inf, 0, np.nan, -1, -1, 0, 0
        return cls._make(map(partial(np.full, count), fills, "qdqdfdiqBB"))


class Audited(NamedTuple):
    rows: np.ndarray
    findings: Findings
    keepers: dict[int, int]  # see `keepers_of`
    scale: Scale
    class_names: np.ndarray
    class_numbers: np.ndarray  # by row


class _Searched(NamedTuple):
    """Of one block."""

    rows: np.ndarray
    neighbours: np.ndarray
    distances: np.ndarray
    scores: np.ndarray | None = None  # the discriminants'
    nuns_and_hits: tuple[np.ndarray, ...] = ()


@dataclass(frozen=True)
class _Pass:
    """Some cases of a version, put to one layout of it."""

    runner: Runner
    searcher: Searcher
    catalog: Catalog
    classes_of: ClassReader

    def blocks(self, rows: np.ndarray, classes: int = 0) -> list[Block]:
        width = self.catalog.first_shard.features.shape[1]
        most = block_queries(max(width, classes), NEIGHBOURS)
        threads = sum(worker.threads for worker in self.runner.workers())
        return list(blocks_of(self.catalog, self.classes_of, rows, most, threads))

    def search(
        self, rows: np.ndarray, task: Callable[..., Result], classes: int = 0
    ) -> Iterator[Result]:
        """In any order."""
        tasks = [partial(task, block) for block in self.blocks(rows, classes)]
        return (found for _, found in self.searcher.run_each(tasks, len(rows)))


def audit_cases(
    runner: Runner, catalog: Catalog, scope_of: Callable[[Catalog], SearchScope], by: str
) -> Audited:
    with catalog.reading(), ExitStack() as stack:
        runner.check(catalog.storage)
        grouping, rows = grouping_by(catalog, by), _eligible_rows(catalog)
        grouped = stack.enter_context(regrouped(runner, catalog, grouping))
        opened = partial(_opened, runner, scope_of)
        by_class = everyone = stack.enter_context(opened(grouped, grouping.classes_of))
        has_class = grouping.numbers[rows] >= 0
        if not has_class.all():  # Those without a label cannot vote, but can be duplicates.
            everyone = stack.enter_context(opened(catalog, predicted_classes))
        judge = _Judge.fit(by_class, grouping) if by == "label" else None
        scale = judge.scale if judge and everyone is by_class else _scale_of(everyone, rows)

        findings, links = Findings.empty(len(rows)), []

        def measure(found: _Searched) -> None:
            findings.outlier_scores[rows.searchsorted(found.rows)] = scale.outlier_scores(
                found.distances
            )
            links.append(closeness.links_of(*found[:3], scale.near))

        metric, discriminants = by_class.searcher.metric, judge and judge.discriminants
        k, classes = NEIGHBOURS if judge else NEAREST, len(grouping.names) if discriminants else 0
        task = partial(_search, k=k, metric=metric, discriminants=discriminants, by_class=True)
        with progress("Auditing", len(rows), "cases") as advance:
            for found in by_class.search(rows, task, classes):
                _record(findings, rows.searchsorted(found.rows), found, grouping, judge)
                if everyone is by_class:
                    measure(found)
                advance(len(found.rows))
        if everyone is not by_class:
            for found in everyone.search(rows, partial(_search, k=NEAREST)):
                measure(found)
    keepers = closeness.keepers_of(np.concatenate(links))
    return Audited(rows, findings, keepers, scale, grouping.names, grouping.numbers)


def scale_of_cases(runner: Runner, catalog: Catalog, searcher: Searcher) -> Scale:
    with catalog.reading():
        return _scale_of(
            _Pass(runner, searcher, catalog, predicted_classes), _eligible_rows(catalog)
        )


@contextmanager
def _opened(
    runner: Runner,
    scope_of: Callable[[Catalog], SearchScope],
    catalog: Catalog,
    classes_of: ClassReader,
) -> Iterator[_Pass]:
    scope = scope_of(catalog)
    try:
        yield _Pass(runner, Searcher(runner, scope), catalog, classes_of)
    finally:
        runner.everywhere(partial(partition_cache.release, scope.claim))


def _eligible_rows(catalog: Catalog) -> np.ndarray:
    return np.delete(np.arange(len(catalog)), list(catalog.skipped))


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _scale_of(cases: _Pass, rows: np.ndarray) -> Scale:
    found = cases.search(_sample(rows, _SEARCHED_CASES), partial(_search, k=NEAREST))
    return Scale.of(np.concatenate([each.distances for each in found]), cases.searcher.metric.power)


class _Judge(NamedTuple):
    """Of labels. With very many classes it has neither of its models."""

    scale: Scale
    discriminants: Discriminants | None = None
    model: LabelModel | None = None

    @classmethod
    def fit(cls, cases: _Pass, grouping: Grouping) -> "_Judge":
        numbers, metric = grouping.numbers, cases.searcher.metric
        labelled, classes = np.flatnonzero(numbers >= 0), len(grouping.names)
        if classes > label_model.MOST_CLASSES:
            return cls(_scale_of(cases, labelled))
        sizes = np.bincount(numbers[labelled])
        rare = labelled[
            (sizes * _FITTED_CASES < _LEAST_OF_A_CLASS * len(labelled))[numbers[labelled]]
        ]
        fitted = np.union1d(_sample(labelled, _FITTED_CASES), _sample(rare, _FITTED_CASES // 2))
        tasks = [partial(_points, metric, block) for block in cases.blocks(fitted)]
        points = np.concatenate(run_all(cases.runner, tasks, "Sampling", "blocks"))
        discriminants = Discriminants.fit(fitted, points, numbers[fitted], sizes)

        task = partial(_search, k=NEIGHBOURS, metric=metric, discriminants=discriminants)
        searched = _sample(labelled, min(_SEARCHED_CASES, _SIGNAL_VALUES // classes))
        blocks = sorted(cases.search(searched, task, classes), key=lambda found: found.rows[0])
        signals = np.concatenate([_signals(found, numbers) for found in blocks])
        scale = Scale.of(np.concatenate([found.distances for found in blocks]), metric.power)
        return cls(scale, discriminants, LabelModel.fit(signals, numbers[searched]))

    def opinion_of(self, found: _Searched, numbers: np.ndarray) -> Opinion:
        if self.model:
            return self.model.judge(_signals(found, numbers), numbers[found.rows])
        return label_model.judge_by_votes(_voters(found, numbers), numbers[found.rows])


def _voters(found: _Searched, numbers: np.ndarray) -> np.ndarray:
    return np.where(found.neighbours < 0, -1, numbers[found.neighbours])


def _signals(found: _Searched, numbers: np.ndarray) -> np.ndarray:
    assert found.scores is not None
    return label_model.signals_of(found.scores, _voters(found, numbers))


def _record(
    findings: Findings,
    places: np.ndarray,
    found: _Searched,
    grouping: Grouping,
    judge: _Judge | None,
) -> None:
    own = grouping.numbers[found.rows]
    for whole, part in zip(findings, found.nuns_and_hits, strict=False):
        whole[places[own >= 0]] = part[own >= 0]
    if judge:
        scores, rivals = judge.opinion_of(found, grouping.numbers)
        voters = _voters(found, grouping.numbers)
        of_rival = voters == rivals[:, None]
        nearest = np.take_along_axis(found.neighbours, of_rival.argmax(axis=1)[:, None], axis=1)
        findings.label_scores[places], findings.rivals[places] = scores, rivals
        findings.rival_rows[places] = np.where(of_rival.any(axis=1), nearest[:, 0], -1)
        findings.own_votes[places] = ((voters == own[:, None]) & (voters >= 0)).sum(axis=1)
        findings.rival_votes[places] = of_rival.sum(axis=1)


def _points(metric: Metric, block: Block) -> np.ndarray:
    return points_of(metric, block.read().features)


def _search(
    block: Block,
    nearest: Nearest,
    *,
    k: int,
    metric: Metric | None = None,
    discriminants: Discriminants | None = None,
    by_class: bool = False,
) -> _Searched:
    """A task."""
    cases = block.read()
    near = neighbours_of(cases, nearest, k)
    found = _Searched(cases.rows, near.rows, near.distances)
    if metric and discriminants:
        with host.computing():
            scores = discriminants.scores(cases.rows, points_of(metric, cases.features))
        found = found._replace(scores=scores)
    if by_class:
        nuns, hits = (nearest_by_class(cases, nearest, same_class=own) for own in (False, True))
        found = found._replace(nuns_and_hits=(*nuns, *hits))
    return found
