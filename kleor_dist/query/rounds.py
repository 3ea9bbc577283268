"""Each method as a chain of rounds of the one search."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.candidates import Candidates, Question, Work
from kleor_dist.query.methods import Method
from kleor_dist.query.scheduling import Nearest


class Queries(NamedTuple):
    features: np.ndarray
    classes: np.ndarray
    excluded: np.ndarray
    k: int
    against: np.ndarray | None = None  # the class of each query's NUN; by default, any other

    def about(self, span: slice) -> "Queries":
        return Queries._make(each[span] if isinstance(each, np.ndarray) else each for each in self)


class Answer(NamedTuple):
    rows: np.ndarray
    distances: np.ndarray
    dist_to_nuns: np.ndarray
    nun_rows: np.ndarray
    nun_distances: np.ndarray
    work: Work

    @classmethod
    def empty(cls, count: int, k: int) -> "Answer":
        rows, distances = np.full((count, k), -1), np.full((count, k), np.inf)
        return cls(
            rows, distances, distances.copy(), rows[:, 0].copy(), distances[:, 0].copy(), Work()
        )

    def clear(self, queries: np.ndarray) -> None:
        """Take their answers from the queries that are flagged."""
        self.rows[queries] = self.nun_rows[queries] = -1
        self.distances[queries] = self.dist_to_nuns[queries] = self.nun_distances[queries] = np.inf

    @classmethod
    def join(cls, blocks: Sequence["Answer"]) -> "Answer":
        *columns, works = zip(*blocks, strict=True)
        return cls._make([*map(np.concatenate, columns), Work.total(works)])


def answer(method: Method, nearest: Nearest, queries: Queries) -> Answer:
    if method.finds_semi_factuals:
        return _semi_factuals(method, nearest, queries)
    if method.finds_nun:
        found = _nearest_unlike(nearest, queries, queries.k)
        return _neighbours(found)._replace(
            nun_rows=found.rows[:, 0], nun_distances=found.distances[:, 0]
        )
    question = Question(k=queries.k, anchors=queries.features, excluded=queries.excluded)
    return _neighbours(nearest(question))


def _semi_factuals(method: Method, nearest: Nearest, queries: Queries) -> Answer:
    """Round 1 finds the NUN over all cases; only then can round 2 look around it."""
    nuns = _nearest_unlike(nearest, queries, 1, with_features=True)
    nun_rows, nun_distances = nuns.rows[:, 0], nuns.distances[:, 0]
    found = nearest(
        Question(
            k=queries.k,
            anchors=nuns.features[:, 0],
            classes=queries.classes,
            same_class=True,
            excluded=queries.excluded,
            queries=queries.features,
            radii=nun_distances if method.nearer_than_nun else None,
            counting=method.counts_features,
        )
    )
    answer = Answer(
        rows=found.rows,
        distances=found.query_distances,
        dist_to_nuns=found.distances,
        nun_rows=nun_rows,
        nun_distances=nun_distances,
        work=Work.total([nuns.work, found.work]),
    )
    answer.clear(nun_rows < 0)  # The only unlike case was excluded.
    return answer


def _neighbours(found: Candidates) -> Answer:
    empty = Answer.empty(*found.rows.shape)
    return empty._replace(rows=found.rows, distances=found.distances, work=found.work)


def _nearest_unlike(
    nearest: Nearest, queries: Queries, k: int, with_features: bool = False
) -> Candidates:
    against = queries.against
    classes = queries.classes if against is None else against
    question = Question(
        k=k,
        anchors=queries.features,
        classes=classes,
        same_class=against is not None,
        excluded=queries.excluded,
        with_features=with_features,
    )
    found = nearest(question)
    lacking = found.rows[:, 0] < 0
    if lacking.any():
        lacking = nearest(replace(question, excluded=np.full(len(classes), -1))).rows[:, 0] < 0
    if lacking.any():
        key = classes[lacking][0].item()
        raise InvalidInput(
            f"No unlike case exists: none has another class than {key!r}, so there is no nearest "
            "unlike neighbour. Index cases of at least two classes."
            if against is None
            else f"No case has class {key!r}; give against one of those that `kleor info` lists."
        )
    return found
