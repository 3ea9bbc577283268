"""Explanations in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kleor_dist.report.lines import Case, Change, Line, changes
from kleor_dist.schema import TableSchema

_NAMED_CHANGES = 3
NO_NUN = "The only unlike case was excluded."
HEADINGS = {"counterfactual": "counterfactual", "similar": "similar case"}
_LACKING = {
    "global-sim": "No {}case of the query's class is nearer to it than its NUN is.",
    "sim-miss": "No {}case has the query's class.",
    "attr-sim": "No {}case of the query's class is nearer to it than its NUN in any feature.",
    "counterfactual": "No {}unlike case is left.",
    "similar": "No {}case is left.",
}


def why_empty(method: str, found: np.ndarray, has_nun: np.ndarray) -> np.ndarray:
    """A reason for each empty slot of (n, k), and "" for the others."""
    reasons = np.array(["", NO_NUN, *map(_LACKING[method].format, ("", "further "))], object)
    numbers = np.where(found, 0, 2 + found[:, :1])
    numbers[~has_nun & (method != "similar")] = 1
    return np.asarray(reasons[numbers])


def spell(values: Sequence[Any]) -> list[str]:
    """As briefly as still tells them apart."""
    if isinstance(values[0], str):
        return list(values)
    for digits in (5, 9, 17):
        spelt = [
            f"{value:.0f}"
            if value % 1 == 0 and abs(value) < 1e15
            else f"{value:.{digits + _whole_digits(value)}g}"
            for value in values
        ]
        if len(set(spelt)) == len(set(values)):
            break
    return spelt


def _whole_digits(value: float) -> int:
    """Those beyond three, which an amount of money must not lose."""
    return max(0, len(f"{abs(value):.0f}") - 3)


def sentence(table: TableSchema, line: Line, rank: int = 0) -> str:
    """What one slot of a line says about a table's query, in the columns' own units."""
    query, case, nun = line.query, line.found[rank], line.nun
    if case.why_empty:
        if nun is None or nun.why_empty:
            return case.why_empty
        return f"{case.why_empty} {_counterfactual(table, query, nun)}"
    if nun is None:
        return _counterfactual(table, query, case)
    differences = _differences(table, query, case)
    named = differences[:_NAMED_CHANGES] or _differences(table, query, nun)[:_NAMED_CHANGES]
    opening = (
        f"Even if {_suppose(differences, query, case)}, the prediction would still be "
        f"{case.predicted} (case {case.name})"
        if differences
        else f"Case {case.name} has the same values, and is also {case.predicted}"
    )
    bare = len(differences) == 1
    at = [
        f"{'' if bare else f'{change.column.name} '}{_spelt(change, nun, query, case)[0]}"
        for change in named
    ]
    unnamed = [
        c for c in _differences(table, query, nun) if c.column not in [n.column for n in named]
    ]
    where = f", at {_listed(at)}{_others(len(unnamed))}," if at else ", with the same values,"
    return f"{opening}; case {nun.name}{where} is {nun.predicted}."


def _counterfactual(table: TableSchema, query: Case, case: Case) -> str:
    if differences := _differences(table, query, case):
        supposed = _suppose(differences, query, case)
        return f"If {supposed}, the prediction would be {case.predicted} (case {case.name})."
    return f"Case {case.name} has the same values, and is {case.predicted}."


def _differences(table: TableSchema, query: Case, case: Case) -> list[Change]:
    return changes(table, np.asarray(query.values), np.asarray(case.values))


def _suppose(differences: Sequence[Change], query: Case, case: Case) -> str:
    clauses = [
        "{} were {} instead of {}".format(change.column.name, *_spelt(change, case, query))
        for change in differences[:_NAMED_CHANGES]
    ]
    return _listed(clauses) + _others(len(differences) - len(clauses))


def _spelt(change: Change, *cases: Case) -> list[str]:
    return spell([np.asarray(case.values)[change.position] for case in cases])


def _others(count: int) -> str:
    return f" (with {count} other difference{'s' * (count > 1)})" if count else ""


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
