"""Completing a table's schema from its shards: ranges, categories, missing values and weights."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_CATEGORIES, MAX_MAGNITUDE, MIN_MAGNITUDE
from kleor_dist.schema.reading import require_name
from kleor_dist.schema.records import BatchColumn, Column, Schema


def measured(columns: Sequence[BatchColumn], values: np.ndarray) -> tuple[BatchColumn, ...]:
    """With the range or the counts of each, over these rows."""
    if values.dtype.hasobject:  # Text has no range.
        values = np.frompyfunc(lambda v: 0 if isinstance(v, str) else v, 1, 1)(values).astype(float)
    missing = np.count_nonzero(np.isnan(values), axis=0).tolist()
    lows = np.fmin.reduce(values, initial=np.inf).tolist()  # `fmin` passes over NaN.
    highs = np.fmax.reduce(values, initial=-np.inf).tolist()
    found = []
    for position, column in enumerate(columns):
        column = replace(column, missing=missing[position])
        if column.categories is not None:
            _require_few(column.name, len(column.categories))
            codes = values[:, position]
            counts = np.bincount(codes[codes >= 0].astype(np.intp), None, len(column.categories))
            column = replace(column, counts=tuple(counts.tolist()))
        elif column.missing < len(values):
            column = replace(column, low=lows[position], high=highs[position])
        found.append(column)
    return tuple(found)


def with_weights(schema: Schema, weights: Mapping[str, float], *, scale: bool) -> Schema:
    if weights and not schema.columns:
        raise InvalidInput("weights are for the columns of a table, and these cases have none.")
    holder = "The list of features"
    by_name = {require_name(name, schema.names, holder): weights[name] for name in weights}
    columns = tuple(replace(c, weight=by_name.get(c.name, 1.0)) for c in schema.columns)
    return replace(schema, columns=columns, scaled=scale and bool(columns))


def with_ranges(schema: Schema, shards: Sequence[tuple[int, Sequence[BatchColumn]]]) -> Schema:
    """`shards` has each one's count of eligible rows, and its measured columns."""
    named = [(rows, {column.name: column for column in columns}) for rows, columns in shards]
    merged, notes = [], []
    for column in schema.columns:
        parts = [(rows, columns[column.name]) for rows, columns in named]
        column = replace(column, missing=sum(part.missing for _, part in parts))
        if column.is_category:
            column, alike = _with_categories(column, [part for _, part in parts])
            notes += [
                f"in {column.name}, {' and '.join(map(repr, alike))} are one category; name the "
                "column in categorical (--categorical) to keep them apart"
            ] * bool(alike)
        elif filled := [part for rows, part in parts if part.missing < rows]:
            low, high = min(part.low for part in filled), max(part.high for part in filled)
            column = replace(column, low=low, high=high)
        merged.append(column)
    return replace(schema, columns=tuple(merged), notes=(*schema.notes, *notes))


def require_measurable(schema: Schema) -> None:
    """The limits that the proof rests on."""
    for column in schema.columns:
        narrow = 0 < column.high - column.low < MIN_MAGNITUDE
        large = max(abs(column.low), abs(column.high)) * column.weight > MAX_MAGNITUDE
        if narrow if schema.scaled else large:
            raise InvalidInput(
                f"Column {column.name!r} runs from {column.low} to {column.high}, which is outside "
                f"the limits of {MIN_MAGNITUDE} and {MAX_MAGNITUDE}; rescale it."
            )


def _with_categories(column: Column, parts: Sequence[BatchColumn]) -> tuple[Column, list[str]]:
    """Each goes by its commonest spelling. Also gives the spellings of one that has several."""
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(dict(zip(part.categories or (), part.counts, strict=True)))
    spellings: dict[str, list[str]] = {}
    for name in sorted(+counts, key=lambda name: (-counts[name], name)):
        spellings.setdefault(column.category_key(name), []).append(name)
    _require_few(column.name, len(spellings))
    categories = tuple(spellings[key][0] for key in sorted(spellings))
    alike = next((names for names in spellings.values() if len(names) > 1), [])
    return replace(column, categories=categories), alike


def _require_few(name: str, categories: int) -> None:
    if categories > MAX_CATEGORIES:
        raise InvalidInput(
            f"Column {name!r} exceeds the limit of {MAX_CATEGORIES:,} categories; make it the id "
            "or metadata, or leave it out of features (--features)."
        )
