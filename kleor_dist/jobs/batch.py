"""Explaining files of queries, batch by batch, into one table."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kleor_dist import __version__
from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput
from kleor_dist.index import Index
from kleor_dist.jobs.checkpoints import Checkpoints
from kleor_dist.pipeline.recipe import sort_columns
from kleor_dist.progress import progress
from kleor_dist.report.tables import common_schema, result_table, table_format, write_tables
from kleor_dist.sources.base import Part, ShardSize
from kleor_dist.sources.checks import ClassKeys, Origin, as_column, as_ids
from kleor_dist.sources.files import FileSource
from kleor_dist.storage import Location, absolute, open_storage
from kleor_dist.store.versions import read_manifest

_BYTES_PER_RESULT = 128


class Explained(NamedTuple):
    queries: int
    without_semi_factual: int
    resumed: int  # queries that an interrupted run had already answered


class _QueryBatch(NamedTuple):
    origin: Origin
    first_query: int
    inputs: np.ndarray
    targets: np.ndarray | None
    ids: np.ndarray | None

    def explain(self, index: Index, options: dict[str, Any]) -> pa.Table:
        result = index.explain_from(self.origin, self.inputs, self.targets, **options)
        return result_table(result.columns(), self.first_query, self.ids)


def explain_files(
    index: Index,
    queries: Sequence[Location],
    out: Location,
    *,
    target: str | None = None,
    k: int = 1,
    method: str = "global-sim",
) -> Explained:
    """Write `out` whole or not at all. Run again after a failure, it skips the finished batches.

    `target` names an array in each file, or a .npy file with a class for every query.
    """
    table_format(out)
    named, given = sort_columns(targets=target, ids=None)
    source = FileSource(queries, named, skip=absolute(out))
    size = ShardSize(feature_bytes=k * _BYTES_PER_RESULT)
    parts = [part for file in source.list().items() for part in source.split(size, *file)]
    total = sum(part.extent.rows for part in parts)
    column = given.get("targets")
    all_targets = column.keys if isinstance(column, ClassKeys) else None
    if total == 0:
        raise InvalidInput("The query files hold no queries.")
    if all_targets is not None and len(all_targets) != total:
        raise InvalidInput(
            f"There are {total:,} queries but {len(all_targets):,} targets in {target}."
        )
    return _explain(index, _read(parts, all_targets), total, out, {"k": k, "method": method})


def _read(parts: Sequence[Part], all_targets: np.ndarray | None) -> Iterator[_QueryBatch]:
    first = 0
    for part in parts:
        for offset, inputs, columns in part.read():
            origin = Origin(part.extent.file, offset)
            ids = as_ids(columns["ids"], origin) if "ids" in columns else None
            targets = None if all_targets is None else all_targets[first : first + len(inputs)]
            if "targets" in columns:
                targets = as_column(columns["targets"], origin)
            yield _QueryBatch(origin, first, inputs, targets, ids)
            first += len(inputs)


def _explain(
    index: Index, batches: Iterator[_QueryBatch], total: int, out: Location, options: dict[str, Any]
) -> Explained:
    checkpoints, keys, schema = Checkpoints(out), [], None
    # A store that is deleted and built again uses its numbers again, but never a writer's name.
    writer = read_manifest(open_storage(index.info()["store"]), index.version).writer
    unanswered = resumed = 0
    with progress("Explaining", total, "queries") as advance:
        for batch in batches:
            # The key covers all that the answer depends on, so a stale answer is never found.
            key = digest(__version__, writer, options, *batch)
            if (table := checkpoints.find(key)) is None:
                checkpoints.save(key, table := batch.explain(index, options))
            else:
                resumed += len(batch.inputs)
            keys.append(key)
            schema = common_schema(schema or table.schema, table.schema, batch.origin.name)
            unanswered += table["row"].null_count
            advance(len(batch.inputs))
    write_tables(out, schema, map(checkpoints.load, keys))
    checkpoints.clear()
    return Explained(total, unanswered, resumed)
