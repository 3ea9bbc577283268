"""Between a table's raw columns and the features that are searched."""

from collections.abc import Sequence

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_CATEGORIES
from kleor_dist.schema import Column, TableSchema
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Shard
from kleor_dist.store.zarr_arrays import read_array

_UNSEEN = -1


def measured(columns: Sequence[Column], values: np.ndarray) -> tuple[Column, ...]:
    """With the range of each column of numbers."""
    ranges = zip(values.min(axis=0).tolist(), values.max(axis=0).tolist(), strict=True)
    return tuple(
        Column(column.name, *ends) if column.categories is None else _few_enough(column)
        for column, ends in zip(columns, ranges, strict=True)
    )


def merge_columns(shards: Sequence[Shard], *, scale: bool, projected: bool) -> TableSchema | None:
    """The columns of all the shards, in the order of the first; None unless they are tables."""
    if not any(shard.columns for shard in shards):
        return None
    first = shards[0]
    named = [{column.name: column for column in shard.columns} for shard in shards]
    for shard, columns in zip(shards, named, strict=True):
        _require_alike(first, named[0], shard, columns)
        if projected and list(columns) != list(named[0]):
            raise InvalidInput(
                f"{first.file} and {shard.file} order their columns differently; name them in "
                "features (--features), in the order that the model takes."
            )
    live = [each for shard, each in zip(shards, named, strict=True) if shard.eligible.size]
    merged = [_merged([columns[name] for columns in live]) for name in named[0]]
    if projected or not scale:  # Without its range, a new extreme rebuilds nothing.
        merged = [Column(column.name, categories=column.categories) for column in merged]
    return TableSchema(tuple(merged), scale and not projected)


def changed_columns(old: TableSchema | None, new: TableSchema | None) -> tuple[str, ...]:
    if not (old and new and old.scaled == new.scaled):
        return ()
    before = set(old.columns)
    return tuple(column.name for column in new.columns if column not in before)


def to_features(values: np.ndarray, columns: Sequence[Column], table: TableSchema) -> np.ndarray:
    """The numbers, scaled if the table's are, and then the table's code for each category."""
    positions = {column.name: position for position, column in enumerate(columns)}
    features = np.empty((len(values), len(table.columns)))
    ordered = sorted(table.columns, key=lambda column: column.categories is not None)
    for feature, column in zip(features.T, ordered, strict=True):
        position = positions[column.name]
        raw = values[:, position]
        if column.categories is not None:
            codes = {name: code for code, name in enumerate(column.categories)}
            own = [codes.get(name, _UNSEEN) for name in columns[position].categories or ()]
            feature[:] = np.take([*own, _UNSEEN], raw.astype(np.intp), mode="clip")
        elif not table.scaled:
            feature[:] = raw
        else:  # A constant column tells no case from another, so it counts for nothing.
            span = column.high - column.low
            feature[:] = (raw - column.low) / span if span else 0
    return features


def to_cells(values: np.ndarray, columns: Sequence[Column], table: TableSchema) -> np.ndarray:
    """Rows as people read them, in the table's order: floats, or objects if there is text."""
    cells = values.astype(object if table.categorical else np.float64)
    for position, column in enumerate(columns):
        if column.categories is not None:
            names = np.array([*column.categories, ""], object)
            cells[:, position] = names.take(values[:, position].astype(np.intp), mode="clip")
    positions = {column.name: position for position, column in enumerate(columns)}
    return cells[:, [positions[name] for name in table.names]]


def searched_features(storage: Storage, shard: Shard, table: TableSchema | None) -> np.ndarray:
    stored = read_array(storage, shard.features)
    return to_features(stored, shard.columns, table) if table and shard.scaling else stored


def _merged(columns: Sequence[Column]) -> Column:
    name = columns[0].name
    if columns[0].categories is None:
        return Column(name, min(c.low for c in columns), max(c.high for c in columns))
    categories = {category for column in columns for category in column.categories or ()}
    return _few_enough(Column(name, categories=tuple(sorted(categories))))


def _few_enough(column: Column) -> Column:
    if len(column.categories or ()) > MAX_CATEGORIES:
        raise InvalidInput(
            f"Column {column.name!r} exceeds the limit of {MAX_CATEGORIES:,} categories; make it "
            "the id, or leave it out of features (--features)."
        )
    return column


def _require_alike(
    first: Shard, expected: dict[str, Column], shard: Shard, columns: dict[str, Column]
) -> None:
    if odd := expected.keys() ^ columns.keys():
        has, lacks = (first, shard) if min(odd) in expected else (shard, first)
        raise InvalidInput(
            f"{has.file} has a column {min(odd)!r} that {lacks.file} lacks; name those that all "
            "files share in features (--features)."
        )
    for name, column in columns.items():
        if (column.categories is None) != (expected[name].categories is None):
            words, numbers = (first, shard) if column.categories is None else (shard, first)
            example = (column.categories or expected[name].categories or ("",))[-1]
            raise InvalidInput(
                f"Column {name!r} holds numbers in {numbers.file}, but text such as {example!r} "
                f"in {words.file}. Mend it, or name it in categorical (--categorical)."
            )
