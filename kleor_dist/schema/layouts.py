"""What a table's partitions depend on, and how an append can leave them as they are.

Most appends bring a new extreme or a new category. Partitions can stay scaled by the earlier
ranges, as a search allows for their growth; and a new category can take the next free code.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.schema.records import BatchColumn, Column, Schema

_MOST_GROWTH = 1.3  # A search rules out fewer cases as the ranges grow.


def growth_of(column: Column) -> float:
    """How many times its range exceeds the one that partitions are scaled by; at least 1."""
    low, high = column.layout_range
    return max(1.0, (column.high - column.low) / (high - low)) if column.laid_out else 1.0


def after_append(earlier: Schema, schema: Schema) -> Schema:
    """`schema`, which has all the cases that `earlier` had, with its layout if that can stay."""
    if earlier.prescaled or (earlier.names, earlier.scaled) != (schema.names, schema.scaled):
        return schema
    pairs = list(zip(earlier.columns, schema.columns, strict=True))
    outgrown = {new.name for old, new in pairs if schema.scaled and _has_outgrown(old, new)}
    kept = replace(schema, columns=tuple(_laid_out_as(*pair, schema.scaled) for pair in pairs))
    if not (outgrown or relaid_columns(earlier, kept)):
        return kept
    columns = (_with_room(c) if c.name in outgrown else c for c in schema.columns)
    return replace(schema, columns=tuple(columns))


def _has_outgrown(old: Column, new: Column) -> bool:
    low, high = old.layout_range
    return new.high - new.low > _MOST_GROWTH * (high - low)


def _laid_out_as(old: Column, new: Column, scaled: bool) -> Column:
    codes = {key: code for code, key in enumerate(_category_keys(old))}
    ordered = sorted(new.categories, key=lambda name: codes.get(new.category_key(name), len(codes)))
    differs = scaled and old.layout_range != (new.low, new.high) and new.low < new.high
    return replace(new, categories=tuple(ordered), laid_out=old.layout_range if differs else None)


def _with_room(column: Column) -> Column:
    """A column that has grown, as dates do, is likely to go on growing."""
    room = (column.high - column.low) / 2
    return replace(column, laid_out=(column.low - room, column.high + room))


def relaid_columns(old: Schema, new: Schema) -> tuple[str, ...]:
    """Those for whose sake partitions have to be laid out again."""
    before = {column.name: column for column in old.columns}

    def is_same(earlier: Column, column: Column) -> bool:
        keys = _category_keys(earlier)
        same_codes = _category_keys(column)[: len(keys)] == keys
        return same_codes and _layout(old, earlier) == _layout(new, column)

    return tuple(
        c.name for c in new.columns if not (c.name in before and is_same(before[c.name], c))
    )


def layout_keys(schema: Schema, shards: Sequence[Sequence[BatchColumn]]) -> list[str]:
    """For each shard's columns, a name for how its rows stand in a partition."""
    shared = digest([_layout(schema, column) for column in schema.columns])
    codes = {
        column.name: (column, {key: code for code, key in enumerate(_category_keys(column))})
        for column in schema.columns
    }

    def codes_in(own: BatchColumn) -> list[int | None]:
        column, known = codes[own.name]
        return [known.get(column.category_key(name)) for name in own.categories or ()]

    return [digest(shared, [codes_in(own) for own in each if own.categories]) for each in shards]


def _layout(schema: Schema, column: Column) -> tuple[object, ...]:
    scale = column.layout_range if schema.scaled else None
    return column.name, str(column.kind), scale, column.missing > 0, column.weight


def _category_keys(column: Column) -> list[str]:
    return list(map(column.category_key, column.categories))
