"""What one round of search asks, what it finds, and how partial findings merge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from kleor_dist.kernels.permits import UNCONSTRAINED, Permits


class Constraints(Protocol):
    """Which cases each anchor of a question may take."""

    @property
    def treat_copies_alike(self) -> bool:
        """Whether cases with the same features are permitted or not together."""

    def about(self, span: slice | np.ndarray) -> Self: ...

    def permits(self, ref: Any) -> Permits:
        """Within one partition."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """The k cases nearest each anchor, under a class rule, in the order (count, distance, row)."""

    k: int
    anchors: np.ndarray  # (n, features)
    classes: np.ndarray | None = None  # (n,), or None for cases of any class
    same_class: bool = False  # cases of that class, or of all others
    excluded: np.ndarray  # (n,) a row to leave out, or -1
    queries: np.ndarray | None = None  # (n, features), where they are not the anchors
    radii: np.ndarray | None = None  # (n,) only cases strictly this near the query
    counting: bool = False  # by Attr-Sim's count; otherwise every case counts 1
    with_features: bool = False  # of the cases that are found
    constraints: Constraints | None = None

    def about(self, span: slice | np.ndarray) -> "Question":
        """The same question, of some of the anchors."""
        fields = vars(self).items()
        arrays: dict[str, Any] = {
            n: each[span] for n, each in fields if isinstance(each, np.ndarray)
        }
        return replace(
            self, **arrays, constraints=self.constraints and self.constraints.about(span)
        )

    def permits(self, ref: Any) -> Permits:
        return self.constraints.permits(ref) if self.constraints else UNCONSTRAINED

    def surplus_repeats(self, first_rows: np.ndarray) -> int:
        """Step 11: no answer has a case of this partition that has so many earlier copies."""
        alike = self.constraints is None or self.constraints.treat_copies_alike
        in_order = first_rows[0] >= 0 and (first_rows[1:] > first_rows[:-1]).all()
        return self.k + 1 if alike and in_order else np.iinfo(np.int32).max  # One may be excluded.

    def widened_to(self, dtype: np.dtype) -> "Question":
        """With anchors and queries of one type, which holds `dtype` too."""
        sides = {"anchors": self.anchors, "queries": self.queries}
        given = {name: side for name, side in sides.items() if side is not None}
        dtype = np.result_type(dtype, *given.values())
        widened: dict[str, Any] = {n: side.astype(dtype, copy=False) for n, side in given.items()}
        return replace(self, **widened)

    def class_numbers(self, keys: np.ndarray) -> np.ndarray:
        """Each anchor's class as a position among a partition's sorted classes, or -1."""
        if self.classes is None:
            return np.full(len(self.anchors), -1)
        numbers = np.minimum(np.searchsorted(keys, self.classes), len(keys) - 1)
        return np.where(keys[numbers] == self.classes, numbers, -1)


class Work(NamedTuple):
    """How many pairs of a probe and a case reached each stage, and where."""

    screened: int = 0
    estimated: int = 0
    exact: int = 0
    places: frozenset[tuple[str, str]] = frozenset()  # (worker, device)

    @classmethod
    def total(cls, works: Sequence["Work"]) -> "Work":
        screened, estimated, exact, places = zip(*works, strict=True)
        return cls(sum(screened), sum(estimated), sum(exact), frozenset().union(*places))


class Candidates(NamedTuple):
    """(n, k) arrays, best first. An empty slot has row -1, count 0 and infinite distances."""

    rows: np.ndarray
    distances: np.ndarray  # to the anchor
    counts: np.ndarray
    query_distances: np.ndarray
    features: np.ndarray  # (n, k, features), or (n, k, 0) if the question did not ask
    work: Work

    def about(self, chosen: Any) -> "Candidates":
        return Candidates._make([*(column[chosen] for column in self[:-1]), self.work])

    def best(self, k: int) -> "Candidates":
        """The first k in order, of candidates in any order."""
        order = np.lexsort((self.rows, self.distances, -self.counts))[:, :k]
        return self.about((np.arange(len(order))[:, None], order))


def join(parts: Sequence[Candidates], axis: int = 0) -> Candidates:
    """The findings for consecutive spans of anchors, as one."""
    *columns, works = zip(*parts, strict=True)
    return Candidates._make([*(np.concatenate(c, axis) for c in columns), Work.total(works)])


def merge(parts: Sequence[Candidates]) -> Candidates:
    """Keep the best k of disjoint findings. Associative and commutative, so any tree will do."""
    return parts[0] if len(parts) == 1 else join(parts, axis=1).best(parts[0].rows.shape[1])
