"""Explaining files of queries, shard by shard, into one table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kleor_dist.errors import InvalidInput
from kleor_dist.index import Index
from kleor_dist.pipeline.recipe import sort_columns
from kleor_dist.progress import progress
from kleor_dist.report.tables import result_table, write_tables
from kleor_dist.sources.base import ShardSize
from kleor_dist.sources.checks import ClassKeys, Origin, as_ids
from kleor_dist.sources.files import FileSource
from kleor_dist.storage import Location

_BYTES_PER_RESULT = 128


class Explained(NamedTuple):
    queries: int
    without_semi_factual: int


def explain_files(
    index: Index,
    queries: Sequence[Location],
    out: Location,
    *,
    target: str | None = None,
    k: int = 1,
    method: str = "global-sim",
) -> Explained:
    """`target` names an array in each file, or a .npy file with a class for every query."""
    named, given = sort_columns(targets=target, ids=None)
    source = FileSource(queries, named)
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
    done = unanswered = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal done, unanswered
        with progress("Explaining", total, "queries") as advance:
            for part in parts:
                for offset, inputs, columns in part.read():
                    origin, rows = Origin(part.extent.file, offset), slice(done, done + len(inputs))
                    targets = columns.get("targets") if all_targets is None else all_targets[rows]
                    result = index.explain_from(origin, inputs, targets, k, method)
                    ids = as_ids(columns["ids"], origin) if "ids" in columns else None
                    yield result_table(result.columns(), done, ids)
                    done += len(inputs)
                    unanswered += int(np.count_nonzero(~result.found[:, 0]))
                    advance(len(inputs))

    write_tables(out, tables())
    return Explained(done, unanswered)
