"""`same`, `within` and `where`, in the terms of a version's columns.

Values are compared as the store has them: numbers, dates and a feature's category codes as float64
with NaN for missing, and other text as strings with "" for missing.
"""

import datetime as dt
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import as_text, object_array
from kleor_dist.errors import InvalidInput
from kleor_dist.log import log
from kleor_dist.query.options import ExplainOptions
from kleor_dist.schema.batches import Batch
from kleor_dist.schema.features import UNSEEN, codes_of, recoded
from kleor_dist.schema.forms import READABLE, Form
from kleor_dist.schema.reading import find_name
from kleor_dist.schema.records import BatchColumn, Column, Kind, Schema
from kleor_dist.schema.spellings import category_spelling

SAME, WITHIN, WHERE = "same", "within", "where"
_LISTED = 5
_DECIMAL_ROUNDING = 2.0**-51  # Relative. In binary, 0.7 + 0.1 falls short of 0.8.


class Constraint(NamedTuple):
    option: str
    column: Column
    described: str  # for messages
    interval: tuple[float, float] | None = None  # of values; for `within`, of changes
    values: tuple[Any, ...] = ()

    def allows(self, values: np.ndarray) -> np.ndarray:
        """Of a `where`."""
        if self.interval:
            return (self.interval[0] <= values) & (values <= self.interval[1])
        allows_nan = any(each != each for each in self.values)
        return np.asarray(np.isin(values, self.values) | ((values != values) & allows_nan))

    def ends_around(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of a `within`: each query's lowest and highest value."""
        assert self.interval

        def moved(change: float, outwards: int) -> np.ndarray:
            if change == 0 or math.isinf(change):
                return np.asarray(values + change)
            is_exact = (values == np.round(values)) & change.is_integer()
            margin = np.where(is_exact, 0, (np.abs(values) + abs(change)) * _DECIMAL_ROUNDING)
            return np.asarray(values + change + outwards * margin)

        return moved(self.interval[0], -1), moved(self.interval[1], 1)

    def excludes_own(self, values: np.ndarray) -> np.ndarray:
        """Which queries, with these values, would not meet it themselves."""
        if self.option == WITHIN:
            lows, highs = self.ends_around(values)
            return ~((lows <= values) & (values <= highs))
        return ~self.allows(values) if self.option == WHERE else np.zeros(len(values), bool)


def constraints_of(schema: Schema, options: ExplainOptions) -> tuple[Constraint, ...]:
    same = [_column(schema, SAME, name) for name in options["same"] or ()]
    within, where = (options["within"] or {}).items(), (options["where"] or {}).items()
    return (
        *(Constraint(SAME, column, f"{SAME} {column.name}") for column in same),
        *(_within(_column(schema, WITHIN, name), given) for name, given in within),
        *(_where(_column(schema, WHERE, name), given) for name, given in where),
    )


def query_values(constraint: Constraint, queries: Batch) -> np.ndarray:
    """Of the constraint's column."""
    column, names = constraint.column, [each.name for each in queries.columns]
    if column.name in names:
        position = names.index(column.name)
        return comparable(column, queries.inputs[:, position], queries.columns[position])
    if column.name not in queries.metadata:
        raise InvalidInput(
            f"{constraint.described} needs each query's {column.name}, and these have none; "
            "give it as a column, or from Python as metadata={NAME: values}."
        )
    if not column.is_ordered:
        return comparable(column, queries.metadata[column.name])
    numbers = queries.metadata_numbers[column.name]
    advice = "; write it like 2024-01-31, or give date_format" * column.kind.is_temporal
    unreadable = np.ma.getmaskarray(numbers)
    queries.origin.refuse(unreadable, f"{column.name} is not a {column.kind}{advice}")
    return comparable(column, np.ma.getdata(numbers))


def comparable(column: Column, values: np.ndarray, own: BatchColumn | None = None) -> np.ndarray:
    """`own` is a feature as the values' batch or shard has it."""
    if column.is_category and own:
        return np.asarray(recoded(values, codes_of(own, column)))
    if column.is_ordered:
        from kleor_dist.schema.values import as_decimals

        return as_decimals(values.astype(float))
    texts = list(map(str, values.tolist()))
    spelt = {text: category_spelling(text.strip()) for text in set(texts)}
    return as_text(object_array(list(map(spelt.__getitem__, texts))))


def _column(schema: Schema, option: str, name: str) -> Column:
    columns = {column.name: column for column in (*schema.columns, *schema.metadata)}
    if (found := find_name(name, columns)) is None:
        if name.endswith(("<", ">", "!")):
            raise InvalidInput(f"{option} takes no {name[-1]}=; write an interval, as in age=20:.")
        listed = ", ".join(map(repr, list(columns)[:30])) + ", ..." * (len(columns) > 30)
        raise InvalidInput(
            f"{option} names {name!r}, which is neither a feature nor metadata; this index has "
            f"{listed or 'no such columns'}. To store another, build with metadata (--metadata)."
        )
    return columns[found]


def _within(column: Column, given: Any) -> Constraint:
    _require_ordered(WITHIN, column)
    if isinstance(given, tuple):
        low, high = (None if end is None else _amount(column, end) for end in given)
    else:
        low, high = -_amount(column, given), _amount(column, given)
    described = f"{WITHIN} {column.name}={_written(given)}"
    return Constraint(WITHIN, column, described, _closed(described, low, high))


def _where(column: Column, given: tuple[Any, ...] | list[Any]) -> Constraint:
    described = f"{WHERE} {column.name}={_written(given)}"
    for end in given if isinstance(given, list) else given[1:]:
        is_day = type(end) is dt.date or (isinstance(end, str) and end and ":" not in end)
        if is_day and column.kind is Kind.DATETIME:
            raise InvalidInput(
                f"{described} could mean the start of that day or all of it; give an interval "
                f"that ends at a time, such as {end} 23:59:59."
            )
    if isinstance(given, list):
        return Constraint(WHERE, column, described, values=tuple(_values(column, given)))
    _require_ordered(WHERE, column)
    low, high = (None if end is None else _values(column, [end])[0] for end in given)
    return Constraint(WHERE, column, described, _closed(described, low, high))


def _require_ordered(option: str, column: Column) -> None:
    if not column.is_ordered:
        other = "give a list of values" if option == WHERE else "use same or where"
        raise InvalidInput(
            f"{column.name} holds categories, which have no order for the interval in {option}; "
            f"{other}."
        )


def _closed(described: str, low: float | None, high: float | None) -> tuple[float, float]:
    ends = -math.inf if low is None else low, math.inf if high is None else high
    if not ends[0] <= ends[1]:
        raise InvalidInput(f"{described} is an empty interval; give the lower end first.")
    return ends


def _written(given: Any) -> str:
    """As on the command line."""
    if isinstance(given, list):
        return ",".join(map(str, given[:_LISTED])) + ",..." * (len(given) > _LISTED)
    if not isinstance(given, tuple):
        return str(given)
    ends = ["" if end is None else str(end) for end in given]
    return (".." if ":" in "".join(ends) else ":").join(ends)


def _amount(column: Column, given: Any) -> float:
    """A change in the column's own units: for dates and times, microseconds."""
    import pandas as pd

    try:
        number = None if isinstance(given, dt.timedelta | np.timedelta64) else float(given)
    except (TypeError, ValueError):
        number = None
    if column.kind is Kind.NUMBER:
        if number is None or math.isnan(number):
            raise InvalidInput(f"A constraint must give {column.name} a number, not {given!r}.")
        return number
    try:
        if number == 0 or (number is None and not pd.isna(span := pd.Timedelta(given))):
            return 0.0 if number == 0 else float(span / pd.Timedelta(microseconds=1))
    except (TypeError, ValueError):
        pass
    raise InvalidInput(
        f'A constraint must give {column.name} a length of time, such as "30 days"; not {given!r}.'
    )


def _values(column: Column, given: Sequence[Any]) -> list[Any]:
    from kleor_dist.schema import values as read
    from kleor_dist.schema.parsing import Spelling, parse

    if column.kind is Kind.DURATION:
        return [math.nan if each in (None, "") else _amount(column, each) for each in given]
    values = read.plain(list(given))
    if column.is_ordered:
        parsed = parse(values, Spelling())
        if (bad := ~parsed.having(Form.MISSING, *READABLE[column.kind])).any():
            zone = ", with its time zone" * (column.kind is Kind.INSTANT)
            raise InvalidInput(
                f"{WHERE} gives {column.name} {given[int(bad.argmax())]!r}, which is not a "
                f"{column.kind}{zone}."
            )
        return list(comparable(column, parsed.numbers).tolist())
    spellings, positions = read.distinct(values)
    names = comparable(column, np.array(spellings.to_pylist())[positions]).tolist()
    if not column.is_category:
        return list(names)
    codes = codes_of(BatchColumn(column.name, categories=tuple(names)), column)
    for name, code in zip(names, codes, strict=True):
        if name and code == UNSEEN:
            log.warning("No case has %s %r, as in %s.", column.name, name, WHERE)
    return [float(code) if name else math.nan for name, code in zip(names, codes, strict=True)]
