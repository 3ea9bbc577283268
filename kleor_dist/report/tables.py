"""Results as a table, and tables as Parquet, CSV or JSON Lines."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import PurePath
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from kleor_dist.errors import InvalidInput
from kleor_dist.storage import Location, open_parent

_COPY_BYTES = 2**22


def result_table(
    columns: dict[str, np.ndarray], first_query: int = 0, query_ids: np.ndarray | None = None
) -> pa.Table:
    """A line for each query and rank, from (n, k) or (n, 1) columns that are masked where empty.

    A query with no semi-factual keeps one line.
    """
    present = ~np.ma.getmaskarray(columns["row"])
    present[:, 0] = True
    lead = {"query": first_query + np.arange(len(present))[:, None]}
    if query_ids is not None:
        lead["query_id"] = query_ids[:, None]

    def lines(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, present.shape)[present]

    return pa.table(
        {
            name: pa.array(lines(np.ma.getdata(column)), mask=lines(np.ma.getmaskarray(column)))
            for name, column in (lead | columns).items()
        }
    )


def write_tables(out: Location, tables: Iterable[pa.Table]) -> None:
    """Write one or more tables as one file, which appears whole or not at all."""
    storage, name = open_parent(out)
    write = _WRITERS.get(PurePath(name).suffix.lower())
    if write is None:
        raise InvalidInput(f"Cannot write {name}: the name must end in {', '.join(_WRITERS)}.")

    def chunks() -> Iterator[bytes]:
        with tempfile.TemporaryFile() as file:
            remaining = iter(tables)
            first = next(remaining)
            write(file, first.schema, chain([first], (_like(first, each) for each in remaining)))
            file.seek(0)
            yield from iter(lambda: file.read(_COPY_BYTES), b"")

    storage.write(name, chunks())


def _like(first: pa.Table, table: pa.Table) -> pa.Table:
    try:
        return table.cast(first.schema)
    except ValueError as error:
        raise InvalidInput(
            f"The query files must all have the same kind of ids: {error}"
        ) from error


def _write_parquet(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with parquet.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _write_csv(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with csv.CSVWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(pa.table([_defused(column) for column in table.columns], schema))


def _defused(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")


def _write_jsonl(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    for table in tables:
        for batch in table.to_batches(max_chunksize=10_000):
            file.write(msgspec.json.Encoder().encode_lines(batch.to_pylist()))


_WRITERS: dict[str, Callable[[IO[bytes], pa.Schema, Iterable[pa.Table]], None]] = {
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".jsonl": _write_jsonl,
}
