"""Values, and the reasons for empty slots, in words."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from kleor_dist.query.constraints import Constraint
from kleor_dist.query.methods import Method
from kleor_dist.query.run import Answered
from kleor_dist.report.lines import is_missing
from kleor_dist.schema.records import AMOUNTS, Vocabulary

_LISTED_CLASSES = 10
_BRIEF_DIGITS = 5


def why_empty(
    method: Method,
    answered: Answered,
    classes: Vocabulary | None,
    constraints: Sequence[Constraint],
) -> np.ndarray:
    """A reason for each empty slot of (n, k), and "" for the others."""
    answer = answered.answer
    found, lacks_nun = answer.rows >= 0, (answer.nun_rows < 0) & method.finds_nun
    first, further = method.why_empty.format("", ""), _left_by(method, "further ", constraints)
    if classes and classes.look_like_amounts and method.finds_semi_factuals:
        first += f" Most classes have only one or two cases. {AMOUNTS}"
    reasons = np.array(["", first, further], object)[np.where(found, 0, 1 + found[:, :1])]
    reasons[lacks_nun] = "The only unlike case was excluded."
    for flags in np.unique(answer.blamed[answer.blamed.any(axis=1)], axis=0) if constraints else ():
        alike, blamed = (answer.blamed == flags).all(axis=1), list(compress(constraints, flags))
        reasons[alike] = _left_by(method, "", blamed)
        reasons[alike & lacks_nun] = f"No unlike case meets {_named(blamed)}."
    if classes and answered.unknown_class.any():
        names = ", ".join(map(repr, classes.names[:_LISTED_CLASSES]))
        names += ", ..." * (len(classes.names) > _LISTED_CLASSES)
        reasons[answered.unknown_class] = [
            [f"No case has the class {name!r}; the classes are {names}."]
            for name in answered.classes[answered.unknown_class].tolist()
        ]
    return np.asarray(reasons)


def _left_by(method: Method, further: str, constraints: Sequence[Constraint]) -> str:
    return method.why_empty.format(
        further, f" that meets {_named(constraints)}" if constraints else ""
    )


def _named(constraints: Sequence[Constraint]) -> str:
    names = listed([f"'{each.described}'" for each in constraints])
    return f"the constraint{'s' * (len(constraints) > 1)} {names}"


def listed(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]


def spell(values: Sequence[Any], *, grouped: bool = False, exact: bool = False) -> list[str]:
    """As briefly as still tells them apart, unless `exact`. `grouped` marks the thousands."""
    numbers = {value for value in values if isinstance(value, float) and value == value}
    for digits in (0,) if exact else (_BRIEF_DIGITS, 9, 0):
        spelt = {number: _number(number, digits, "," * grouped) for number in numbers}
        if len(set(spelt.values())) == len(numbers):
            break
    return ["missing" if is_missing(value) else spelt.get(value) or str(value) for value in values]


def spell_pairs(firsts: list[Any], seconds: list[Any], *, grouped: bool) -> list[Sequence[str]]:
    """`spell` of each pair. Most are told apart by the briefest spelling, which is made once."""
    mark = "," * grouped
    brief = {
        value: _number(value, _BRIEF_DIGITS, mark) if isinstance(value, float) else str(value)
        for value in {*firsts, *seconds}
        if not is_missing(value)
    }
    spelt = zip(map(brief.get, firsts), map(brief.get, seconds), strict=True)
    return [
        (one, other) if one and other and one != other else spell(pair, grouped=grouped)
        for (one, other), pair in zip(spelt, zip(firsts, seconds, strict=True), strict=True)
    ]


def _number(value: float, digits: int, mark: str) -> str:
    """With no `digits`, the fewest that give the same number back."""
    if value % 1 == 0 and abs(value) < 1e15:
        return f"{value:{mark}.0f}"
    return f"{value:{mark}.{digits + _whole_digits(value)}g}" if digits else f"{value:{mark}}"


def _whole_digits(value: float) -> int:
    """Those beyond three, which an amount of money must not lose."""
    return 0 if abs(value) < 999 else len(f"{abs(value):.0f}") - 3
