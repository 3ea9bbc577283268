"""How `within` and `where` are written, in Python, on the command line and in job files.

Values stay as they were given, since only a column's kind can tell what they mean.
"""

import csv
import re
from collections.abc import Iterable, Mapping
from typing import Any

from kleor_dist.errors import InvalidInput

_BOUND = r"(?:[-+]?[\d.][^:,]*)?"
_ENDS = ("min", "max")


def check_within(name: str, value: Any) -> dict[str, Any] | None:
    """Each column gets one amount, or a tuple of the lowest and highest change."""
    given = _by_column(name, value, '{"age": (0, 5), "income": 1000}')
    return {
        column: _interval(name, column, each) if _is_collection(each) else each
        for column, each in given.items()
    } or None


def check_where(name: str, value: Any) -> dict[str, tuple[Any, ...] | list[Any]] | None:
    """Each column gets a tuple of the lowest and highest value, or a list of values."""
    settled: dict[str, tuple[Any, ...] | list[Any]] = {}
    for column, each in _by_column(name, value, '{"year": (2024, None), "region": ["EU"]}').items():
        if isinstance(each, tuple | Mapping):
            settled[column] = _interval(name, column, each)
        elif values := list(each) if _is_collection(each) else [each]:
            settled[column] = values
        else:
            raise InvalidInput(f"{name} gives {column} an empty list, which no case can meet.")
    return settled or None


def parse_within(text: str) -> dict[str, Any]:
    column, amount = _column_and_rest(text)
    return {column: _written_interval(amount) or amount}


def parse_where(text: str) -> dict[str, Any]:
    """A value that holds a comma goes in double quotes; an empty pair of them means missing."""
    column, rest = _column_and_rest(text)
    return {column: _written_interval(rest) or next(csv.reader([rest], skipinitialspace=True))}


def _column_and_rest(text: str) -> tuple[str, str]:
    column, _, rest = text.partition("=")
    if not (column and rest):
        raise ValueError(text)
    return column, rest


def _written_interval(text: str) -> tuple[str | None, ...] | None:
    """LOW:HIGH; or LOW..HIGH, for times, which have colons of their own."""
    ends = text.split(
        ":" if ".." not in text and re.fullmatch(f"{_BOUND}:{_BOUND}", text) else ".."
    )
    return (
        tuple(end.strip() or None for end in ends) if len(ends) == 2 and '"' not in text else None
    )


def _by_column(name: str, value: Any, example: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"{name} must be a dict such as {example}, not {value!r}.")
    return {str(column).strip(): each for column, each in value.items()}


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _interval(name: str, column: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, Mapping):
        if value and value.keys() <= set(_ENDS):
            return tuple(map(value.get, _ENDS))
    elif len(ends := tuple(value)) == 2:
        return ends
    advice = ", or a list of values in square brackets" * (name == "where")
    raise InvalidInput(
        f"{name} must give {column} two ends, as (lowest, highest) or as min and max{advice}; "
        f"not {value!r}."
    )
