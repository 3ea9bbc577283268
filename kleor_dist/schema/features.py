"""A table's encoded rows as the search takes them, and as people read them."""

import datetime as dt
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.distance_names import COSINE, power_of
from kleor_dist.kernels.metrics import Metric
from kleor_dist.schema.layouts import growth_of
from kleor_dist.schema.records import BatchColumn, Column, Kind, Schema

UNSEEN = -1  # The code of a category that no case has.
_MICROSECOND, _EPOCH = dt.timedelta(microseconds=1), dt.datetime(1970, 1, 1)
_DAY = dt.timedelta(days=1) / _MICROSECOND


def metric_of(schema: Schema, distance: str) -> Metric:
    """Of a table that is searched by its own columns."""
    if schema.categorical and power_of(distance) == COSINE:
        raise InvalidInput("Categories have no cosine distance; choose another distance.")
    return _metric(schema, power_of(distance), scaled_already=schema.prescaled)


def _metric(schema: Schema, power: float, *, scaled_already: bool = False) -> Metric:
    def scale(column: Column, low: float, high: float) -> tuple[float, float]:
        if column.is_category or scaled_already:
            return 0, 1
        if schema.scaled:  # A constant column tells no case from another, so its gaps are 0.
            return low, (high - low) or math.inf
        return 0, _DAY if column.kind.is_temporal else 1

    columns = [
        (*scale(c, c.low, c.high), c.weight, c.missing > 0, *scale(c, *c.layout_range))
        for c in schema.search_order
    ]
    return Metric(
        power=power,
        columns=np.array(columns, float).T.copy(),
        categories=len(schema.categorical),
        in_range=schema.scaled,
        growth=max(map(growth_of, schema.columns)),
    )


def to_features(values: np.ndarray, columns: Sequence[BatchColumn], schema: Schema) -> np.ndarray:
    """In the search's order, with the version's code for each category."""
    positions = {column.name: position for position, column in enumerate(columns)}
    ordered = schema.search_order
    features = values.take([positions[column.name] for column in ordered], axis=1)
    for feature, column in zip(features.T, ordered, strict=True):
        if column.is_category:
            feature[:] = recoded(feature, codes_of(columns[positions[column.name]], column))
    return _metric(schema, 0).scaled(features) if schema.prescaled else features


def codes_of(own: BatchColumn, column: Column) -> list[int]:
    """The version's code for each of a batch's spellings."""
    codes = _codes_by_key(column)
    return [codes.get(column.category_key(name), UNSEEN) for name in own.categories or ()]


@lru_cache(maxsize=64)
def _codes_by_key(column: Column) -> dict[str, int]:
    return {column.category_key(name): code for code, name in enumerate(column.categories)}


def recoded(positions: np.ndarray, replacements: Sequence[Any], missing: Any = np.nan) -> Any:
    choices = np.array([*replacements, missing], object if missing is None else float)
    places = np.where(np.isnan(positions), len(replacements), positions).astype(np.intp)
    return choices.take(places, mode="clip")  # A skipped row may hold anything.


def to_rows(values: np.ndarray, columns: Sequence[BatchColumn], schema: Schema) -> np.ndarray:
    """In the schema's order: floats, or objects unless every column is of numbers."""
    positions = {column.name: position for position, column in enumerate(columns)}
    ordered = values.take([positions[name] for name in schema.names], axis=1)
    if values.dtype.hasobject:  # Numbers and text, for a model.
        return ordered
    numbers = ordered.astype(np.float64)
    if all(column.kind is Kind.NUMBER for column in schema.columns):
        return numbers
    rows = numbers.astype(object)
    for position, column in enumerate(schema.columns):
        if column.is_category:
            own = columns[positions[column.name]]
            spellings = zip(own.categories or (), codes_of(own, column), strict=True)
            names = [
                name if code == UNSEEN else column.categories[code] for name, code in spellings
            ]
            rows[:, position] = recoded(numbers[:, position], names, missing=None)
        elif column.kind.is_temporal:
            rows[:, position] = to_values(numbers[:, position], column.kind)
    return rows


def to_values(encoded: np.ndarray, kind: Kind) -> np.ndarray:
    """Numbers stay floats, with NaN where missing. All else becomes objects, with None."""
    if kind is Kind.NUMBER:
        return encoded
    if kind is Kind.TEXT:
        return np.where(encoded == "", np.array(None), encoded.astype(object))
    return np.array([_moment(number, kind) for number in encoded.tolist()], object)


def _moment(microseconds: float, kind: Kind) -> Any:
    if math.isnan(microseconds):
        return None
    try:
        span = int(microseconds) * _MICROSECOND
        moment = _EPOCH if kind is Kind.DURATION else _EPOCH + span
    except OverflowError:  # Python's years end at 9999.
        return np.datetime64(int(microseconds // 1e6), "s")
    if kind is Kind.DATE and microseconds % _DAY == 0:
        return moment.date()
    others = {
        Kind.DURATION: span,
        Kind.TIME: moment.time(),
        Kind.INSTANT: moment.replace(tzinfo=dt.UTC),
    }
    return others.get(kind, moment)


def to_number(value: Any) -> float:
    """The inverse of `to_values`, for one number, date or time."""
    if value is None or isinstance(value, float):
        return math.nan if value is None else value
    if isinstance(value, np.datetime64):
        return float(value.astype(np.int64)) * 1e6
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value)
    elif type(value) is dt.date:
        value = dt.datetime.combine(value, dt.time())
    span = value if isinstance(value, dt.timedelta) else value.replace(tzinfo=None) - _EPOCH
    return float(span / _MICROSECOND)
