"""Explaining files of queries, batch by batch, into one table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kleor_dist import __version__
from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput
from kleor_dist.index import Index, Options
from kleor_dist.jobs.checkpoints import Checkpoints
from kleor_dist.pipeline.recipe import sort_columns
from kleor_dist.progress import progress
from kleor_dist.report.tables import common_schema, result_table, table_format, write_tables
from kleor_dist.sources.base import Part, ShardSize
from kleor_dist.sources.checks import ClassKeys, Origin, as_column, as_ids
from kleor_dist.sources.files import FileSource
from kleor_dist.storage import Location, absolute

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
    against: np.ndarray | None
    ids: np.ndarray | None

    def explain(self, index: Index, options: Options) -> pa.Table:
        options = options if self.against is None else options._replace(against=self.against)
        result = index.explain_from(self.origin, self.inputs, self.targets, options)
        return result_table(result.columns(), self.first_query, self.ids)


def explain_files(
    index: Index,
    queries: Sequence[Location],
    out: Location,
    *,
    target: str | None = None,
    k: int = 1,
    method: str = "global-sim",
    against: str | int | None = None,
    against_column: str | None = None,
) -> Explained:
    """Write `out` whole or not at all. Run again after a failure, it skips the finished batches.

    `target` and `against_column` name an array in each file, or a .npy file with a class for
    every query.
    """
    table_format(out)
    if against is not None and against_column is not None:
        raise InvalidInput("Give one class to explain against, or a column of them; not both.")
    roles = {"against": against_column} if against_column else {}
    named, given = sort_columns(targets=target, ids=None, **roles)
    source = FileSource(queries, named, skip=absolute(out))
    size = ShardSize(feature_bytes=k * _BYTES_PER_RESULT)
    parts = [part for file in source.list().items() for part in source.split(size, *file)]
    total = sum(part.extent.rows for part in parts)
    if total == 0:
        raise InvalidInput("The query files hold no queries.")
    whole = {role: each.as_given for role, each in given.items() if isinstance(each, ClassKeys)}
    for role, values in whole.items():
        if len(values) != total:
            raise InvalidInput(f"There are {total:,} queries but {len(values):,} {role} classes.")
    batches = _read(parts, whole, needs_against=bool(roles))
    return _explain(index, batches, total, out, Options(k, method, against=against))


def _read(
    parts: Sequence[Part], whole: dict[str, np.ndarray], *, needs_against: bool
) -> Iterator[_QueryBatch]:
    first = 0
    for part in parts:
        for offset, inputs, columns in part.read():
            origin = Origin(part.extent.file, offset)
            own = {role: values[first : first + len(inputs)] for role, values in whole.items()}
            own |= {role: as_column(values, origin) for role, values in columns.items()}
            if needs_against and "against" not in own:
                raise InvalidInput(f"{origin.name} has no column named 'against'.")
            ids = as_ids(own["ids"], origin) if "ids" in own else None
            yield _QueryBatch(origin, first, inputs, own.get("targets"), own.get("against"), ids)
            first += len(inputs)


def _explain(
    index: Index, batches: Iterator[_QueryBatch], total: int, out: Location, options: Options
) -> Explained:
    checkpoints, keys, schema = Checkpoints(out), [], None
    unanswered = resumed = 0
    with progress("Explaining", total, "queries") as advance:
        for batch in batches:
            # The key covers all that the answer depends on, so a stale answer is never found.
            key = digest(__version__, index.fingerprint, options, *batch)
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
