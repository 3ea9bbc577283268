"""Explaining files of queries, batch by batch, into one table or page."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kleor_dist import __version__
from kleor_dist.arrays import digest
from kleor_dist.build.request import sort_columns
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.progress import progress
from kleor_dist.explanation import Explanation, write_report
from kleor_dist.index import Index, Options
from kleor_dist.jobs.checkpoints import Checkpoints
from kleor_dist.limits import MAX_K, require_count, require_report_length
from kleor_dist.query.reading import QueryFiles
from kleor_dist.report.lines import Line
from kleor_dist.report.tables import common_schema, result_table, table_format, write_tables
from kleor_dist.sources.base import Batch, ShardSize
from kleor_dist.sources.checks import ClassKeys, Origin, as_column, as_ids
from kleor_dist.store.fs import Location, absolute

_BYTES_PER_RESULT = 128


class Explained(NamedTuple):
    queries: int
    without_semi_factual: int
    resumed: int  # queries that an interrupted run had already answered


class _QueryBatch(NamedTuple):
    origin: Origin
    numbers: np.ndarray  # among all the queries
    batch: Batch

    def explain(self, index: Index, options: Options) -> Explanation:
        against = self.batch.columns.get("against", options.against)
        return index.explain_from(self.origin, self.batch, None, options._replace(against=against))

    def key(self, index: Index, options: Options) -> str:
        """Covers all that the answer depends on, so a stale answer is never found."""
        batch = self.batch
        arrays = self.numbers, batch.inputs, *batch.columns.values()
        return digest(
            __version__, index.fingerprint, options, batch.table, list(batch.columns), *arrays
        )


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
    sample: int | None = None,
) -> Explained:
    """Write `out` whole or not at all. Run again after a failure, it skips the finished batches.

    `target` and `against_column` name a column, or a .npy file with a class for every query.
    `sample` takes so many of the queries, evenly spaced.
    """
    require_count("k", k, MAX_K)
    if not (as_page := is_page(out)):
        table_format(out)
    if against is not None and against_column is not None:
        raise InvalidInput("Give one class to explain against, or a column of them; not both.")
    roles = {"against": against_column} if against_column else {}
    named, given = sort_columns(targets=target, ids=None, **roles)
    size = ShardSize(feature_bytes=k * _BYTES_PER_RESULT)
    files = QueryFiles.open(index.casebook.catalog.contents, queries, named, size, absolute(out))
    total = files.count_queries()
    whole = {role: each.as_given for role, each in given.items() if isinstance(each, ClassKeys)}
    for role, values in whole.items():
        if len(values) != total:
            raise InvalidInput(f"There are {total:,} queries but {len(values):,} {role} classes.")
    if sample is not None:
        require_count("sample", sample, 2**31)
    count = min(total, sample or total)
    if as_page:
        require_report_length(count, k)
    batches = _read(files, whole, needs_against=bool(roles))
    if count < total:
        batches = _sampled(batches, np.arange(count) * total // count)
    write = _write_page if as_page else _write_table
    return Explained(
        count, *write(index, _counted(batches, count), out, Options(k, method, against=against))
    )


def is_page(out: Location) -> bool:
    return absolute(out).lower().endswith((".html", ".htm"))


def _read(
    files: QueryFiles, whole: dict[str, np.ndarray], *, needs_against: bool
) -> Iterator[_QueryBatch]:
    first = 0
    for origin, batch in files.batches():
        numbers = first + np.arange(len(batch.inputs))
        own = {role: values[numbers] for role, values in whole.items()}
        own |= {
            role: (as_ids if role == "ids" else as_column)(values, origin)
            for role, values in batch.columns.items()
        }
        if needs_against and "against" not in own:
            raise InvalidInput(f"{origin.name} has no column named 'against'.")
        yield _QueryBatch(origin, numbers, batch._replace(columns=own))
        first += len(numbers)


def _sampled(batches: Iterator[_QueryBatch], chosen: np.ndarray) -> Iterator[_QueryBatch]:
    for origin, numbers, batch in batches:
        if (kept := np.isin(numbers, chosen)).any():
            among = Origin(f"The sample of {origin.name}")
            yield _QueryBatch(among, numbers[kept], batch.about(kept))


def _counted(batches: Iterator[_QueryBatch], total: int) -> Iterator[_QueryBatch]:
    with progress("Explaining", total, "queries") as advance:
        for queries in batches:
            yield queries
            advance(len(queries.numbers))


def _write_table(
    index: Index, batches: Iterator[_QueryBatch], out: Location, options: Options
) -> tuple[int, int]:
    checkpoints, keys, schema = Checkpoints(out), [], None
    unanswered = resumed = 0
    for queries in batches:
        keys.append(key := queries.key(index, options))
        if (table := checkpoints.find(key)) is None:
            columns = queries.explain(index, options).columns()
            table = result_table(columns, queries.numbers, queries.batch.columns.get("ids"))
            checkpoints.save(key, table)
        else:
            resumed += len(queries.numbers)
        schema = common_schema(schema or table.schema, table.schema, queries.origin.name)
        unanswered += table["row"].null_count
    write_tables(out, schema, map(checkpoints.load, keys))
    checkpoints.clear()
    return unanswered, resumed


def _write_page(
    index: Index, batches: Iterator[_QueryBatch], out: Location, options: Options
) -> tuple[int, int]:
    unanswered = 0

    def lines() -> Iterator[Line]:
        nonlocal unanswered
        for queries in batches:
            result = queries.explain(index, options)
            unanswered += int((~result.found[:, 0]).sum())
            yield from result.lines(queries.numbers)

    write_report(out, index.casebook, options.method, lines())
    return unanswered, 0
