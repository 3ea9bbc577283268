"""What one round of search asks, what it finds, and how partial findings merge."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Question(NamedTuple):
    """The k cases nearest each anchor, under a class rule, in the order (distance, row)."""

    k: int
    anchors: np.ndarray  # (n, features)
    classes: np.ndarray  # (n,)
    same_class: bool  # cases of that class, or of all others
    excluded: np.ndarray  # (n,) a row to leave out, or -1
    queries: np.ndarray | None = None  # (n, features), where they are not the anchors
    radii: np.ndarray | None = None  # (n,) only cases strictly this near the query
    with_features: bool = False

    def about(self, span: slice) -> "Question":
        """The same question, of some of the anchors."""
        return Question._make(each[span] if isinstance(each, np.ndarray) else each for each in self)


class Work(NamedTuple):
    """How many pairs of a probe and a case reached each stage."""

    screened: int = 0
    estimated: int = 0
    exact: int = 0

    @classmethod
    def total(cls, works: Sequence["Work"]) -> "Work":
        return cls(*map(sum, zip(*works, strict=True)))


class Candidates(NamedTuple):
    """(n, k) arrays, best first. An empty slot has row -1 and infinite distances."""

    rows: np.ndarray
    distances: np.ndarray  # to the anchor
    query_distances: np.ndarray
    features: np.ndarray  # (n, k, features), or (n, k, 0) if the question did not ask
    work: Work


def join(parts: Sequence[Candidates]) -> Candidates:
    """The findings for consecutive spans of anchors, as one."""
    *columns, works = zip(*parts, strict=True)
    return Candidates._make([*map(np.concatenate, columns), Work.total(works)])


def merge(parts: Sequence[Candidates]) -> Candidates:
    """Keep the best k of disjoint findings. Associative and commutative, so any tree will do."""
    if len(parts) == 1:
        return parts[0]
    count, k = parts[0].rows.shape
    columns = [np.concatenate([part[field] for part in parts], axis=1) for field in range(4)]
    rows, distances = columns[:2]
    best = np.arange(count)[:, None], np.lexsort((rows, distances))[:, :k]
    return Candidates._make([*(c[best] for c in columns), Work.total([p.work for p in parts])])
