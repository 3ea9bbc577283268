"""Reading the manifests of earlier formats as today's. No file of the store is changed."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.images.recipes import PILLOW
from kleor_dist.schema.ranges import with_ranges
from kleor_dist.schema.reading import ROLES
from kleor_dist.schema.records import BatchColumn, Column, KeyKind, Kind, Schema, Vocabulary
from kleor_dist.store.manifest import (
    FUNCTION_NOT_KEPT,
    TEXT,
    VALUES_NOT_KEPT,
    Contents,
    Manifest,
    Shard,
)


class _Table1(Struct):
    columns: tuple[BatchColumn, ...]
    scaled: bool


class _Contents1(Struct):
    table: _Table1 | None = None


class _Manifest1(Struct):
    """What format 1 has and format 2 lacks."""

    contents: _Contents1


def from_format_1(body: msgspec.Raw) -> Manifest:
    """Its shards have no profiles, so the next build reads each file once more."""
    manifest = msgspec.json.decode(body, type=Manifest)
    contents = manifest.contents
    table = None
    if contents.shards and contents.shards[0].columns:
        table = msgspec.json.decode(body, type=_Manifest1).contents.table
        keys = {_key_1(shard): shard.key for shard in contents.shards}
        partitions = tuple(
            replace(each, shard_keys=tuple(keys.get(key, key) for key in each.shard_keys))
            for each in contents.partitions
        )
        contents = replace(contents, partitions=partitions)
    if contents.reading.image_shape:
        contents = replace(contents, reading=replace(contents.reading, resize=PILLOW))
    schema = _schema(contents, table)
    return replace(
        manifest, contents=replace(contents, schema=schema, settings=_settings(contents, table))
    )


def _key_1(shard: Shard) -> str:
    """`Shard.key` as format 1 made it for a table, from the `repr` of its columns."""
    columns = ", ".join(
        f"Column(name={c.name!r}, low={c.low!r}, high={c.high!r}, categories={c.categories!r})"
        for c in shard.columns
    )
    spelt = f"({columns}{',' * (len(shard.columns) == 1)})".encode()
    paths = shard.features.chunk.path, shard.classes and shard.classes.keys.chunk.path
    extras = filter(None, (spelt, shard.scaling, shard.skipped))
    return digest(shard.file, shard.offset, *paths, *extras)


def _schema(contents: Contents, table: _Table1 | None) -> Schema:
    schema = Schema()
    if table:
        kinds = [Kind.NUMBER if c.categories is None else Kind.CATEGORY for c in table.columns]
        columns = tuple(
            Column(c.name, k, literal=True) for c, k in zip(table.columns, kinds, strict=True)
        )
        schema = Schema(columns, scaled=table.scaled, prescaled=table.scaled)
        numbers = replace(schema, columns=tuple(c for c in columns if not c.is_category))
        live = [(shard.rows, shard.columns) for shard in contents.shards if shard.eligible.size]
        ranged = {column.name: column for column in with_ranges(numbers, live).columns}
        columns = tuple(
            ranged.get(new.name) or replace(new, categories=old.categories or ())
            for new, old in zip(columns, table.columns, strict=True)
        )
        schema = replace(schema, columns=columns)
    if contents.shards and (classes := contents.shards[0].classes):
        kind = KeyKind.TEXT if classes.keys.dtype == TEXT else KeyKind.WHOLE
        schema = replace(schema, classes=Vocabulary(kind, classes.count))
    return schema


def _settings(contents: Contents, table: _Table1 | None) -> dict[str, Any]:
    reading, projection = contents.reading, contents.projection
    # A role whose values were given apart was left out of `roles`.
    roles = {role: reading.roles.get(role, VALUES_NOT_KEPT) for role in ROLES}
    has_function = projection and projection.description.endswith("and a preprocess function")
    settings = {role: value for role, value in roles.items() if value != role} | {
        "features": list(reading.features),
        "categorical": list(reading.categorical),
        "preprocess": FUNCTION_NOT_KEPT if has_function else projection and projection.preprocess,
        "distance": {"euclidean": None, "callable": FUNCTION_NOT_KEPT}.get(
            contents.distance, contents.distance
        ),
        "resize": projection and reading.resize,
        "on_error": "skip" if reading.skip_errors else None,
        "shard_rows": contents.shard_rows,
    }
    unscaled = table and not table.scaled and not projection
    return {name: value for name, value in settings.items() if value} | (
        {"scale": False} if unscaled else {}
    )
