"""An audit from top to bottom: learn from a sample, then find and judge each case's neighbours."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from kleor_dist.execution.progress import progress
from kleor_dist.execution.runners import Runner
from kleor_dist.query import partition_cache
from kleor_dist.query.auditing import closeness
from kleor_dist.query.auditing.closeness import NEAREST, Scale
from kleor_dist.query.auditing.grouping import grouping_by, regrouped
from kleor_dist.query.auditing.judge import Judge
from kleor_dist.query.auditing.passes import Searchable, Searched, Wanted, sample_of
from kleor_dist.query.scheduling import Searcher, SearchScope
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import ClassReader, predicted_classes

ScopeOf = Callable[[Catalog], SearchScope]

_SCALE_CASES = 2**12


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
    rival_rows: np.ndarray  # the nearest of that class, if it is among the voters
    own_votes: np.ndarray  # how many of the voters have the label
    rival_votes: np.ndarray

    @classmethod
    def empty(cls, count: int) -> "Findings":
        fills = -1, np.inf, -1, np.inf, 0, np.nan, -1, -1, 0, 0
        return cls._make(map(partial(np.full, count), fills, "qdqdfdiqBB"))

    def nearest(self, *, same_class: bool) -> tuple[np.ndarray, np.ndarray]:
        return self[2:4] if same_class else self[:2]


class Audited(NamedTuple):
    rows: np.ndarray
    findings: Findings
    keepers: dict[int, int]  # see `keepers_of`
    scale: Scale
    voters: int  # neighbours of each case
    class_names: np.ndarray
    class_numbers: np.ndarray  # by row


def audit_cases(
    runner: Runner, catalog: Catalog, scope_of: ScopeOf, by: str, near: float | None
) -> Audited:
    """`near` is the distance of duplicates, if the user gave one."""
    with catalog.reading(), ExitStack() as stack:
        runner.check(catalog.storage)
        grouping, opened = grouping_by(catalog, by), partial(_opened, runner, scope_of)
        grouped = stack.enter_context(regrouped(runner, catalog, grouping))
        by_class = everyone = stack.enter_context(opened(grouped, grouping.classes_of))
        if grouped is not catalog:
            everyone = stack.enter_context(opened(catalog, predicted_classes))
        rows, numbers = everyone.rows, grouping.numbers
        unlabelled = rows[numbers[rows] < 0]
        # Only labelled cases vote. If all are, the stored partitions serve, and are the tidier.
        voting = by_class if len(unlabelled) else everyone
        scale, findings, links = _scale_of(everyone, near), Findings.empty(len(rows)), []
        judge = Judge.fit(voting, numbers, scale.near) if by == "label" else None

        def measure(found: Searched) -> None:
            scores = scale.outlier_scores(found.distances)
            findings.outlier_scores[rows.searchsorted(found.rows)] = scores
            links.append(closeness.links_of(*found[:3], scale.near))

        wanted = judge.wanted if judge else Wanted(NEAREST)
        blocks = chain(voting.search_all(wanted), voting.search(unlabelled, wanted))
        for found in _counted(blocks, "Auditing", len(rows)):
            _record(findings, rows.searchsorted(found.rows), found, numbers, judge)
            if voting is everyone:
                measure(found)
        if voting is not everyone:
            for found in _counted(everyone.search_all(Wanted(NEAREST)), "Comparing", len(rows)):
                measure(found)
        _find_the_rest(by_class, rows, numbers, findings)
    keepers = closeness.keepers_of(np.concatenate(links))
    if judge:
        keepers = _with_best_labels(keepers, rows, numbers, findings.label_scores)
    return Audited(rows, findings, keepers, scale, wanted.k, grouping.names, numbers)


def scale_of_cases(
    runner: Runner, catalog: Catalog, searcher: Searcher, near: float | None
) -> Scale:
    with catalog.reading():
        return _scale_of(Searchable(runner, searcher, catalog, predicted_classes), near)


@contextmanager
def _opened(
    runner: Runner, scope_of: ScopeOf, catalog: Catalog, classes_of: ClassReader
) -> Iterator[Searchable]:
    scope = scope_of(catalog)
    try:
        yield Searchable(runner, Searcher(runner, scope), catalog, classes_of)
    finally:
        runner.everywhere(partial(partition_cache.release, scope.claim))


def _counted(blocks: Iterator[Searched], description: str, total: int) -> Iterator[Searched]:
    with progress(description, total, "cases") as advance:
        for found in blocks:
            yield found
            advance(len(found.rows))


def _scale_of(cases: Searchable, near: float | None) -> Scale:
    found = cases.search(sample_of(cases.rows, _SCALE_CASES), Wanted(NEAREST))
    scale = Scale.of(
        np.concatenate([each.distances for each in found]), cases.searcher.metric.power
    )
    return scale if near is None else scale._replace(near=near)


def _with_best_labels(
    keepers: dict[int, int], rows: np.ndarray, numbers: np.ndarray, scores: np.ndarray
) -> dict[int, int]:
    """Where a group's labels differ, keep the case whose label is the likeliest."""
    members, best = np.array(list(keepers), np.int64), dict[int, int]()
    order = np.argsort(-np.nan_to_num(scores[rows.searchsorted(members)], nan=-1), kind="stable")
    for row in members[order].tolist():
        first = keepers[row]
        best.setdefault(first, first if numbers[row] == numbers[first] else row)
    return {row: best[first] for row, first in keepers.items()}


def _record(
    findings: Findings,
    places: np.ndarray,
    found: Searched,
    numbers: np.ndarray,
    judge: Judge | None,
) -> None:
    def first(fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and distance of the nearest neighbour that fits."""
        at, has_one = (np.arange(len(fits)), fits.argmax(axis=1)), fits.any(axis=1)
        rows = np.where(has_one, found.neighbours[at], -1)
        return rows, np.where(has_one, found.distances[at], np.inf)

    own, voters = numbers[found.rows, None], found.classes_in(numbers)
    known = (own >= 0) & (voters >= 0)
    findings.nun_rows[places], findings.nun_distances[places] = first(known & (voters != own))
    findings.hit_rows[places], findings.hit_distances[places] = first(known & (voters == own))
    if judge:
        findings.label_scores[places], rivals = judge.opinion_of(found)
        of_rival = voters == rivals[:, None]
        findings.rivals[places], findings.rival_rows[places] = rivals, first(of_rival)[0]
        findings.own_votes[places] = (known & (voters == own)).sum(axis=1)
        findings.rival_votes[places] = of_rival.sum(axis=1)


def _find_the_rest(
    by_class: Searchable, rows: np.ndarray, numbers: np.ndarray, findings: Findings
) -> None:
    """The NUNs and hits that were not among a case's neighbours."""
    for same_class in (False, True):
        nearest_rows, distances = findings.nearest(same_class=same_class)
        lacking = rows[(nearest_rows < 0) & (numbers[rows] >= 0)]
        blocks = by_class.search(lacking, Wanted(1, same_class))
        for found in _counted(blocks, "Searching further", len(lacking)):
            places = rows.searchsorted(found.rows)
            nearest_rows[places], distances[places] = found.neighbours[:, 0], found.distances[:, 0]
