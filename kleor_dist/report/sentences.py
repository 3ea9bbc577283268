"""Sentences about a table's queries, in the columns' own units.

One that says what would be is only made of changes that the model was given. Any other describes a
real case. None has a case's id, as it may be sent to the person whom the query is about.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.query.checking import Change, Checked
from kleor_dist.query.methods import Method
from kleor_dist.report.wording import listed, spell, spell_pairs
from kleor_dist.schema.differences import as_numbers, gaps_between
from kleor_dist.schema.features import to_values
from kleor_dist.schema.records import Column, Kind, Schema

_NAMED_DIFFERENCES = 3
_YEARS = 1000, 2999  # A column within these is spelt without commas.


class Found(NamedTuple):
    """For n queries."""

    queries: np.ndarray  # (n, columns)
    classes: list[Any]
    cases: np.ndarray  # (n, 1 + k, columns): the NUN, and then what the method found
    case_classes: list[list[Any]]
    present: np.ndarray  # (n, 1 + k)
    why_empty: np.ndarray  # (n, k)


def sentences(
    table: Schema, method: Method, found: Found, checked: Sequence[Checked | None] | None
) -> np.ndarray:
    """(n, k). Only a query's first is checked, and only that points out what is unusual in it."""
    rows = np.concatenate([found.queries[:, None], found.cases], axis=1)
    rows = np.where(np.insert(found.present, 0, True, axis=1)[..., None], rows, rows[:, :1])
    numbers = as_numbers(table, rows)
    writer = _Writer(table, found, gaps_between(table, numbers[:, :1], numbers[:, 1:]))
    said = np.empty(found.why_empty.shape, object)
    unusual = _unusual(table, found.queries, numbers[:, 0])
    for n, reasons in enumerate(found.why_empty.tolist()):
        own = checked[n] if checked else None
        for rank, reason in enumerate(reasons):
            if rank:
                said[n, rank] = reason or writer.described(n, 1 + rank, "Another")
                continue
            parts = writer.first(method, n, reason, own)
            if checked and own is None and found.present[n, 0]:
                parts.append(f"The model itself does not make it {_class(found.classes[n])}.")
            said[n, 0] = " ".join([*parts, *unusual.get(n, ())])
    return said


class _Writer:
    def __init__(self, table: Schema, found: Found, gaps: np.ndarray) -> None:
        self._columns, self._found = table.columns, found
        self._clauses = _largest_differences(table, found, gaps).tolist()
        self._counts = np.count_nonzero(gaps, axis=2).tolist()
        narrow = {column.name for column in table.classifier_columns if column.dtype == "float32"}
        taken = table.classifier_features
        # Where the model takes float32, as networks do, 0.7 is the same to it as 0.699999988.
        self._narrow = {
            p for p in range(len(table.columns)) if p not in taken or taken[p] in narrow
        }

    def first(self, method: Method, n: int, why_empty: str, checked: Checked | None) -> list[str]:
        even_if, flip, flipped_to = checked or Checked([], [], None)
        parts, has_nun = [], self._found.present[n, 0]
        if even_if:
            own = _class(self._found.classes[n])
            parts.append(f"Even if {self._supposed(even_if)}, it would still be {own}.")
        elif method.finds_semi_factuals or not has_nun:
            article = "A similar" if method.finds_semi_factuals else "The nearest"
            parts.append(why_empty or self.described(n, 1, article))
        if flip:
            parts.append(f"If {self._supposed(flip)}, it would be {_class(flipped_to)}.")
        elif has_nun:
            parts.append(self.described(n, 0, "The nearest"))
        return parts

    def described(self, n: int, place: int, article: str) -> str:
        """A real case, by its own largest differences from the query."""
        found, count = self._found, self._counts[n][place]
        clauses = self._clauses[n][place][:count]
        if others := count - len(clauses):
            clauses.append(f"{others} other difference{'s' * (others > 1)}")
        own = found.case_classes[n][place]
        also = "also " * (own == found.classes[n])
        kind = "" if own is None else f" that is {also}{_class(own)}"
        return f"{article} case{kind} has {listed(clauses) if clauses else 'the same features'}."

    def _supposed(self, changes: Sequence[Change]) -> str:
        clauses = []
        for position, _, shown, given in changes:
            values: Sequence[Any] = shown
            column = self._columns[position]
            if column.kind is Kind.NUMBER and position in self._narrow:
                values = tuple(map(_as_float32, values))
            elif column.is_category:  # The store takes RENT and rent for one, and a model may not.
                pairs = zip(values, given, strict=True)
                values = tuple(own.strip() if isinstance(own, str) else v for v, own in pairs)
            old, new = _spelt(column, values, exact=True)
            clauses.append(f"{column.name} were {new} instead of {old}")
        return listed(clauses)


def _largest_differences(table: Schema, found: Found, gaps: np.ndarray) -> np.ndarray:
    """(n, 1 + k, a few) clauses, largest first. They are spelt a column at a time, for speed."""
    largest = np.argsort(-gaps, axis=2, kind="stable")[..., :_NAMED_DIFFERENCES]
    named = np.nonzero(np.take_along_axis(gaps, largest, axis=2))
    clauses, positions = np.empty(largest.shape, object), largest[named]
    for position in np.unique(positions).tolist():
        column = table.columns[position]
        n, place, turn = (each[positions == position] for each in named)
        values = found.cases[n, place, position].tolist(), found.queries[n, position].tolist()
        pairs = spell_pairs(*values, grouped=_is_grouped(column))
        clauses[n, place, turn] = [f"{column.name} {new} instead of {old}" for new, old in pairs]
    return clauses


def _as_float32(value: float) -> float:
    """Its shortest spelling, if it is one."""
    with np.errstate(over="ignore"):
        narrow = np.float32(value)
    return float(str(narrow)) if float(narrow) == value else value


@lru_cache(maxsize=1024, typed=True)
def _class(name: Any) -> str:
    is_word = isinstance(name, str) and not name.lstrip("-").replace(".", "").isdecimal()
    return name.strip() if is_word and name not in ("True", "False") else f"class {name}"


def _spelt(column: Column, values: Sequence[Any], *, exact: bool = False) -> list[str]:
    return spell(values, grouped=_is_grouped(column), exact=exact)


def _is_grouped(column: Column) -> bool:
    return not _YEARS[0] <= column.low <= column.high <= _YEARS[1]


def _unusual(table: Schema, queries: np.ndarray, numbers: np.ndarray) -> dict[int, list[str]]:
    """A note on each value that lies outside everything that the cases have."""
    notes: dict[int, list[str]] = {}
    lows, highs = np.array([(column.low, column.high) for column in table.columns]).T
    outside = (numbers < lows) | (numbers > highs)
    for position, (column, any_outside) in enumerate(
        zip(table.columns, outside.any(axis=0), strict=True)
    ):
        if any_outside and column.is_ordered:
            ends = to_values(np.array([column.low, column.high], float), column.kind).tolist()
            for n in np.flatnonzero(outside[:, position]).tolist():
                value, low, high = _spelt(column, [queries[n, position], *ends])
                note = f"Note that {column.name} {value} is outside the cases' {low} to {high}."
                notes.setdefault(n, []).append(note)
        elif column.kind is Kind.CATEGORY:
            values = queries[:, position]
            unseen = set(values.tolist()).difference(column.categories, [None])
            for n in [n for n, value in enumerate(values) if value in unseen] if unseen else ():
                notes.setdefault(n, []).append(f"Note that no case has {column.name} {values[n]}.")
    return notes
