"""Explanations in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kleor_dist.query.lookup import Case
from kleor_dist.query.methods import Method
from kleor_dist.query.run import Answered
from kleor_dist.report.lines import Change, Line, changes, is_missing
from kleor_dist.schema.records import AMOUNTS, Schema, Vocabulary

_NAMED_CHANGES = 3
NO_NUN = "The only unlike case was excluded."
_LISTED_CLASSES = 10


def why_empty(method: Method, answered: Answered, classes: Vocabulary | None) -> np.ndarray:
    """A reason for each empty slot of (n, k), and "" for the others."""
    found, first, further = (
        answered.answer.rows >= 0,
        *map(method.why_empty.format, ("", "further ")),
    )
    if classes and classes.look_like_amounts and method.finds_semi_factuals:
        first += f" Most classes have only one or two cases. {AMOUNTS}"
    reasons = np.array(["", first, further], object)[np.where(found, 0, 1 + found[:, :1])]
    reasons[(answered.answer.nun_rows < 0) & method.finds_nun] = NO_NUN
    if classes and answered.unknown_class.any():
        names = ", ".join(map(repr, classes.names[:_LISTED_CLASSES]))
        names += ", ..." * (len(classes.names) > _LISTED_CLASSES)
        reasons[answered.unknown_class] = [
            [f"No case has the class {name!r}; the classes are {names}."]
            for name in answered.classes[answered.unknown_class].tolist()
        ]
    return np.asarray(reasons)


def spell(values: Sequence[Any]) -> list[str]:
    """As briefly as still tells them apart."""
    numbers = {value for value in values if isinstance(value, float) and not is_missing(value)}
    for digits in (5, 9, 17):
        spelt = {number: _number(number, digits) for number in numbers}
        if len(set(spelt.values())) == len(numbers):
            break
    return ["missing" if is_missing(value) else spelt.get(value, str(value)) for value in values]


def _number(value: float, digits: int) -> str:
    if value % 1 == 0 and abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:.{digits + _whole_digits(value)}g}"


def _whole_digits(value: float) -> int:
    """Those beyond three, which an amount of money must not lose."""
    return max(0, len(f"{abs(value):.0f}") - 3)


def sentence(table: Schema, line: Line, rank: int = 0) -> str:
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


def _counterfactual(table: Schema, query: Case, case: Case) -> str:
    differences = _differences(table, query, case)
    if not differences:
        also = "" if case.predicted is None else f", and is {case.predicted}"
        return f"Case {case.name} has the same values{also}."
    supposed = _suppose(differences, query, case)
    if case.predicted is None:  # The cases have no classes.
        return f"If {supposed}, it would be case {case.name}."
    return f"If {supposed}, the prediction would be {case.predicted} (case {case.name})."


def _differences(table: Schema, query: Case, case: Case) -> list[Change]:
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
