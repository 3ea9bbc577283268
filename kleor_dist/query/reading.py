"""Queries from files and data frames, read as a version's cases were."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.log import log
from kleor_dist.query.projecting import query_reading, require_raw_pixels, shape_queries
from kleor_dist.schema import Column, TableSchema
from kleor_dist.sources import as_paths, is_frame
from kleor_dist.sources.base import Batch, Part, ShardSize
from kleor_dist.sources.checks import Origin, as_array
from kleor_dist.sources.files import FileSource
from kleor_dist.store.catalog import Catalog
from kleor_dist.store.features import to_cells, to_features
from kleor_dist.store.fs import Location
from kleor_dist.store.manifest import Contents


class QueryFiles(NamedTuple):
    parts: Sequence[Part]

    @classmethod
    def open(
        cls,
        contents: Contents,
        locations: Sequence[Location],
        roles: dict[str, str],
        size: ShardSize,
        skip: str = "",
    ) -> "QueryFiles":
        if contents.reading.image_shape:
            roles = {"labels": "labels"} | roles
        source = FileSource(locations, query_reading(contents, roles), skip)
        files = source.list()
        if source.reading.image_shape and not contents.reading.image_shape:
            raise InvalidInput(
                "The cases were not image files, so nothing says how to turn images into queries; "
                "give the queries in the cases' form."
            )
        found = cls([part for file in files.items() for part in source.split(size, *file)])
        if not found.count_queries():
            raise InvalidInput("The query files hold no queries.")
        return found

    def count_queries(self) -> int:
        return sum(part.extent.rows for part in self.parts)

    def batches(self) -> Iterator[tuple[Origin, Batch]]:
        for part in self.parts:
            for batch in part.read():
                yield Origin(part.extent.file, batch.offset), batch


def read_queries(contents: Contents, inputs: Any, target_column: str | None) -> Batch:
    """Whatever `Index.explain` was given, as one batch."""
    roles = {"targets": target_column or "targets", "ids": "ids"}
    if paths := as_paths(inputs):
        files = QueryFiles.open(contents, paths, roles, ShardSize())
        batches = [batch for _, batch in files.batches()]
        shared = set.intersection(*(set(batch.columns) for batch in batches))
        columns = {role: np.concatenate([b.columns[role] for b in batches]) for role in shared}
        joined = np.concatenate([as_shown(contents, batch) for batch in batches])
        return read_queries(contents, joined, None)._replace(columns=columns)
    if hasattr(inputs, "to_frame") and contents.table:  # One row of a pandas frame.
        inputs = inputs.to_dict()
    if isinstance(inputs, dict):
        inputs = {name: cells if np.ndim(cells) else [cells] for name, cells in inputs.items()}
    elif not is_frame(inputs):
        if target_column:
            raise InvalidInput(f"An array has no column {target_column!r}; pass the targets.")
        if contents.table is None:
            return Batch(0, as_array(inputs, "The queries"), {})
        inputs = _named(inputs, contents.table.names)
    return _read_frame(contents, inputs, roles)


def searchable(catalog: Catalog, batch: Batch, *, projected: bool) -> tuple[Batch, np.ndarray]:
    """The queries as a result keeps them, and as the projection or the search takes them."""
    contents, like = catalog.contents, catalog.first_shard
    if projected:
        return batch, shape_queries(batch.inputs, like.features.shape[1:])
    if contents.table and not contents.projection and len(batch.inputs):
        if not batch.table:  # From an array file.
            batch = read_queries(contents, batch.inputs, None)._replace(columns=batch.columns)
        _warn_of_unseen(batch.table, contents.table)
        return batch, to_features(batch.inputs, batch.table, contents.table)
    queries = shape_queries(batch.inputs, like.input_shape)
    if contents.reading.image_shape and len(queries):
        require_raw_pixels(queries)
    return batch, queries


def _warn_of_unseen(columns: Sequence[Column], table: TableSchema) -> None:
    known = {column.name: column.categories or () for column in table.columns}
    for column in columns:
        if unseen := set(column.categories or ()).difference(known[column.name]):
            log.warning("No case has %s %r, so it matches none.", column.name, min(unseen))


def as_shown(contents: Contents, batch: Batch) -> np.ndarray:
    """The queries in the form of `Index.cases`."""
    if contents.table and batch.table:
        return to_cells(batch.inputs, batch.table, contents.table)
    return shape_queries(batch.inputs, contents.shards[0].input_shape)


def _named(rows: Any, names: Sequence[str]) -> dict[str, Any]:
    cells = np.asarray(rows, object if isinstance(rows, list | tuple) else None)
    if cells.shape[1:] != (len(names),) and cells.shape != (0,):
        raise InvalidInput(
            f"The queries have shape {cells.shape}, but this index takes a data frame, or rows "
            f"of its {len(names)} columns in order."
        )
    return dict(zip(names, cells.reshape(-1, len(names)).T, strict=True))


def _read_frame(contents: Contents, frame: Any, roles: dict[str, str]) -> Batch:
    from kleor_dist.sources.frames import HeldTable

    frame = frame.compute() if hasattr(frame, "to_delayed") else frame
    table = HeldTable(frame, query_reading(contents, roles), "The queries")
    if not (count := table.count()):
        return Batch(0, np.empty(0), {})
    return next(table.batches(0, count, count))
