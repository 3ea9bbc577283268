"""Each method as a chain of rounds of the one search."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.candidates import Candidates, Question, Work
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

    @classmethod
    def join(cls, blocks: Sequence["Answer"]) -> "Answer":
        *columns, works = zip(*blocks, strict=True)
        return cls._make([*map(np.concatenate, columns), Work.total(works)])


def semi_factuals(
    nearest: Nearest, queries: Queries, *, within_ball: bool = False, counting: bool = False
) -> Answer:
    """Round 1 finds the NUN over all cases; only then can round 2 look around it."""
    features, classes, excluded, k, _ = queries
    nuns = _nearest_unlike(nearest, queries, 1, with_features=True)
    nun_rows, radii = nuns.rows[:, 0], nuns.distances[:, 0]
    ball = radii if within_ball else None
    found = nearest(
        Question(k, nuns.features[:, 0], classes, True, excluded, features, ball, counting)
    )
    alone = nun_rows < 0  # The only unlike case was excluded.
    found.rows[alone], found.query_distances[alone], found.distances[alone] = -1, np.inf, np.inf
    work = Work.total([nuns.work, found.work])
    return Answer(found.rows, found.query_distances, found.distances, nun_rows, radii, work)


def counterfactuals(nearest: Nearest, queries: Queries) -> Answer:
    found = _nearest_unlike(nearest, queries, queries.k)
    return _neighbours(found)._replace(
        nun_rows=found.rows[:, 0], nun_distances=found.distances[:, 0]
    )


def similar_cases(nearest: Nearest, queries: Queries) -> Answer:
    return _neighbours(
        nearest(Question(queries.k, queries.features, None, False, queries.excluded))
    )


def _neighbours(found: Candidates) -> Answer:
    empty = Answer.empty(*found.rows.shape)
    return empty._replace(rows=found.rows, distances=found.distances, work=found.work)


def _nearest_unlike(
    nearest: Nearest, queries: Queries, k: int, with_features: bool = False
) -> Candidates:
    features, classes, excluded, _, against = queries
    rule = (classes, False) if against is None else (against, True)
    question = Question(k, features, *rule, excluded, with_features=with_features)
    found = nearest(question)
    lacking = found.rows[:, 0] < 0
    if lacking.any():
        lacking = nearest(question._replace(excluded=np.full_like(excluded, -1))).rows[:, 0] < 0
    if lacking.any():
        key = rule[0][lacking][0].item()
        raise InvalidInput(
            f"No unlike case exists: none has another class than {key!r}, so there is no nearest "
            "unlike neighbour. Index cases of at least two classes."
            if against is None
            else f"No case has class {key!r}; give against a class that the index holds."
        )
    return found


METHODS: dict[str, Callable[[Nearest, Queries], Answer]] = {
    "global-sim": partial(semi_factuals, within_ball=True),
    "sim-miss": semi_factuals,
    "attr-sim": partial(semi_factuals, counting=True),
    "counterfactual": counterfactuals,
    "similar": similar_cases,
}
