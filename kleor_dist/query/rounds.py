"""Each method as a chain of rounds of the one search."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.candidates import Candidates, Question, Work
from kleor_dist.query.methods import Method
from kleor_dist.query.permits import QueryConstraints
from kleor_dist.query.scheduling import Nearest


class Queries(NamedTuple):
    features: np.ndarray
    classes: np.ndarray
    excluded: np.ndarray
    k: int
    against: np.ndarray | None = None  # the class of each query's NUN; by default, any other
    constraints: QueryConstraints | None = None
    unlike: int = 1  # how many of the nearest unlike cases are wanted

    def about(self, span: slice) -> "Queries":
        cut = Queries._make(each[span] if isinstance(each, np.ndarray) else each for each in self)
        return cut._replace(constraints=self.constraints and self.constraints.about(span))


class Answer(NamedTuple):
    rows: np.ndarray
    distances: np.ndarray
    dist_to_nuns: np.ndarray
    unlike_rows: np.ndarray  # (n, unlike) the NUN, and the next nearest
    nun_distances: np.ndarray
    blamed: np.ndarray  # (n, constraints) those that together left a query without any case
    work: Work

    @property
    def nun_rows(self) -> np.ndarray:
        return self.unlike_rows[:, 0]

    @classmethod
    def empty(cls, count: int, k: int) -> "Answer":
        rows, distances = np.full((count, k), -1), np.full((count, k), np.inf)
        unlike, nun_distances = rows[:, :1].copy(), distances[:, 0].copy()
        blamed = np.zeros((count, 0), bool)
        return cls(rows, distances, distances.copy(), unlike, nun_distances, blamed, Work())

    def clear(self, queries: np.ndarray) -> None:
        """Take their answers from the queries that are flagged."""
        self.rows[queries] = self.unlike_rows[queries] = -1
        self.distances[queries] = self.dist_to_nuns[queries] = self.nun_distances[queries] = np.inf

    @classmethod
    def join(cls, blocks: Sequence["Answer"]) -> "Answer":
        *columns, works = zip(*blocks, strict=True)
        return cls._make([*map(np.concatenate, columns), Work.total(works)])


def answer(method: Method, nearest: Nearest, queries: Queries) -> Answer:
    if method.finds_semi_factuals:
        return _semi_factuals(method, nearest, queries)
    k, unlike = queries.k, queries.unlike
    if method.finds_nun:
        found, blamed = _nearest_unlike(nearest, queries, max(k, unlike))
        return _neighbours(found, blamed, k)._replace(
            unlike_rows=found.rows[:, :unlike], nun_distances=found.distances[:, 0]
        )
    question = Question(
        k=k, anchors=queries.features, excluded=queries.excluded, constraints=queries.constraints
    )
    found = nearest(question)
    return _neighbours(found, _blame(nearest, question, queries, found.rows[:, 0] < 0), k)


def _semi_factuals(method: Method, nearest: Nearest, queries: Queries) -> Answer:
    """Round 1 finds the NUN over all cases; only then can round 2 look around it."""
    nuns, blamed = _nearest_unlike(nearest, queries, queries.unlike, with_features=True)
    has_nun, nun_distances = nuns.rows[:, 0] >= 0, nuns.distances[:, 0]
    question = Question(
        k=queries.k,
        anchors=nuns.features[:, 0],
        classes=queries.classes,
        same_class=True,
        excluded=queries.excluded,
        queries=queries.features,
        radii=nun_distances if method.nearer_than_nun else None,
        counting=method.counts_features,
        constraints=queries.constraints,
    )
    found = nearest(question)
    answer = Answer(
        rows=found.rows,
        distances=found.query_distances,
        dist_to_nuns=found.distances,
        unlike_rows=nuns.rows,
        nun_distances=nun_distances,
        blamed=blamed | _blame(nearest, question, queries, has_nun & (found.rows[:, 0] < 0)),
        work=Work.total([nuns.work, found.work]),
    )
    answer.clear(~has_nun)
    return answer


def _neighbours(found: Candidates, blamed: np.ndarray, k: int) -> Answer:
    return Answer.empty(len(blamed), k)._replace(
        rows=found.rows[:, :k], distances=found.distances[:, :k], blamed=blamed, work=found.work
    )


def _nearest_unlike(
    nearest: Nearest, queries: Queries, k: int, with_features: bool = False
) -> tuple[Candidates, np.ndarray]:
    """Also gives the constraints to blame where there is none."""
    against = queries.against
    classes = queries.classes if against is None else against
    question = Question(
        k=k,
        anchors=queries.features,
        classes=classes,
        same_class=against is not None,
        excluded=queries.excluded,
        with_features=with_features,
        constraints=queries.constraints,
    )
    found = nearest(question)
    lacking = found.rows[:, 0] < 0
    blamed = _blame(nearest, question, queries, lacking)
    if (unexplained := np.flatnonzero(lacking & ~blamed.any(axis=1))).size:
        free = replace(question, excluded=np.full(len(classes), -1), constraints=None)
        hopeless = unexplained[nearest(free.about(unexplained)).rows[:, 0] < 0]
        for key in classes[hopeless].tolist():
            raise InvalidInput(
                f"No unlike case exists: none has another class than {key!r}, so there is no "
                "nearest unlike neighbour. Index cases of at least two classes."
                if against is None
                else f"No case has class {key!r}; give against one that `kleor info` lists."
            )
    return found, blamed


def _blame(nearest: Nearest, question: Question, queries: Queries, empty: np.ndarray) -> np.ndarray:
    """For each query that is flagged, constraints that leave it no case, with none to spare."""
    if (given := queries.constraints) is None:
        return np.zeros((len(empty), 0), bool)
    count = len(given.constraints)
    blamed = np.repeat(empty[:, None], count, axis=1)
    question = replace(question, k=1, with_features=False)

    def spare_if_still_empty(chosen: np.ndarray, kept: np.ndarray) -> None:
        found = nearest(replace(question, constraints=given.only(kept)).about(chosen))
        blamed[chosen[found.rows[:, 0] < 0]] = kept

    if empty.any():  # Most often the method itself finds nothing, whatever the constraints.
        spare_if_still_empty(np.flatnonzero(empty), np.zeros(count, bool))
    for spared in range(count):
        for kept in np.unique(blamed[blamed[:, spared] & (blamed.sum(axis=1) > 1)], axis=0):
            chosen = np.flatnonzero((blamed == kept).all(axis=1))
            spare_if_still_empty(chosen, kept & (np.arange(count) != spared))
    return blamed
