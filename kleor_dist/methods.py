"""Each method as a chain of rounds of the one search."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.candidates import Question, Work
from kleor_dist.pipeline.search import Nearest


class Queries(NamedTuple):
    features: np.ndarray
    classes: np.ndarray
    excluded: np.ndarray
    k: int

    def about(self, span: slice) -> "Queries":
        return Queries(self.features[span], self.classes[span], self.excluded[span], self.k)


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


def semi_factuals(nearest: Nearest, queries: Queries, *, within_ball: bool) -> Answer:
    """Round 1 finds the NUN over all cases; only then can round 2 look around it."""
    features, classes, excluded, k = queries
    nuns = nearest(Question(1, features, classes, False, excluded, with_features=True))
    nun_rows, radii = nuns.rows[:, 0], nuns.distances[:, 0]
    if (nun_rows < 0).any():
        raise InvalidInput(
            f"No case has another class than {classes[nun_rows < 0][0].item()!r}, so there is no "
            "nearest unlike neighbour; index cases of at least two classes."
        )
    anchors, ball = nuns.features[:, 0], radii if within_ball else None
    found = nearest(Question(k, anchors, classes, True, excluded, queries=features, radii=ball))
    work = Work.total([nuns.work, found.work])
    return Answer(found.rows, found.query_distances, found.distances, nun_rows, radii, work)


METHODS: dict[str, Callable[[Nearest, Queries], Answer]] = {
    "global-sim": partial(semi_factuals, within_ball=True),
    "sim-miss": partial(semi_factuals, within_ball=False),
}
