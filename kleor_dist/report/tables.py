"""Results as a table, and tables as Parquet, CSV or JSON Lines."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import PurePath
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from kleor_dist.errors import InvalidInput
from kleor_dist.query.outputs import Output
from kleor_dist.schema.records import Kind
from kleor_dist.store.fs import Location, open_parent

WriteTable = Callable[[pa.Table], object]
TableFormat = Callable[[IO[bytes], pa.Schema], AbstractContextManager[WriteTable]]

_METADATA_TYPES = {
    Kind.DATE: pa.date32(),
    Kind.DATETIME: pa.timestamp("us"),
    Kind.INSTANT: pa.timestamp("us", "UTC"),
    Kind.TIME: pa.time64("us"),
    Kind.DURATION: pa.duration("us"),
}


def result_table(
    columns: dict[str, np.ndarray],
    numbers: np.ndarray,
    query_ids: np.ndarray | None,
    kinds: Mapping[str, Kind],
) -> pa.Table:
    """A line for each query and rank, from (n, k) or (n, 1) columns that are masked where empty.

    A query with no semi-factual keeps one line.
    """
    present = ~np.ma.getmaskarray(columns["row"])
    present[:, 0] = True
    lead = {"query": numbers[:, None]}
    if query_ids is not None:
        lead["query_id"] = query_ids[:, None]

    def lines(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, present.shape)[present]

    return masked_table(
        {
            name: np.ma.MaskedArray(lines(np.ma.getdata(column)), lines(np.ma.getmaskarray(column)))
            for name, column in (lead | columns).items()
        },
        kinds,
    )


def masked_table(columns: dict[str, np.ndarray], kinds: Mapping[str, Kind] = {}) -> pa.Table:
    """A column of objects is text, unless `kinds` says otherwise."""

    def typed(name: str, column: np.ndarray) -> pa.Array:
        kind = (
            _METADATA_TYPES.get(kinds.get(name, Kind.TEXT), pa.string())
            if column.dtype.hasobject
            else None
        )
        return pa.array(np.ma.getdata(column), kind, mask=np.ma.getmaskarray(column))

    return pa.table({name: typed(name, column) for name, column in columns.items()})


def to_pandas(table: pa.Table) -> Any:
    """Whole numbers stay whole beside an empty cell."""
    import pandas as pd

    kinds = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return table.to_pandas(types_mapper=kinds.get)


def common_schema(earlier: pa.Schema, latest: pa.Schema, file: str) -> pa.Schema:
    """One that holds both tables, whose ids may be arrays of different types."""
    advice = f"The query files must all have the same kind of ids, or none, but {file} differs"
    if earlier.names != latest.names:
        raise InvalidInput(f"{advice}.")
    try:
        return pa.unify_schemas([earlier, latest], promote_options="permissive")
    except pa.ArrowException as error:
        raise InvalidInput(f"{advice}: {error}.") from error


def table_format(out: Location) -> TableFormat:
    name = open_parent(out)[1]
    if found := _FORMATS.get(PurePath(name).suffix.lower()):
        return found
    raise InvalidInput(f"Cannot write {name}: the name must end in {', '.join(_FORMATS)} or .html.")


def write_tables(out: Output, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Write tables as one file, which appears whole or not at all. Holds one table at a time."""
    pending = io.BytesIO()

    def drain() -> bytes:
        content = pending.getvalue()
        pending.seek(0)
        pending.truncate()
        return content

    def chunks() -> Iterator[bytes]:
        with table_format(out.name)(pending, schema) as write:
            for table in tables:
                write(_cast(table, schema))
                yield drain()
        yield drain()

    out.write(chunks())


def _cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    try:
        return table.cast(schema)
    except pa.ArrowInvalid as error:
        raise InvalidInput(f"No one type holds all the ids exactly: {error}.") from error


@contextmanager
def _parquet(file: IO[bytes], schema: pa.Schema) -> Iterator[WriteTable]:
    with parquet.ParquetWriter(file, schema) as writer:
        yield writer.write_table


@contextmanager
def _csv(file: IO[bytes], schema: pa.Schema) -> Iterator[WriteTable]:
    with csv.CSVWriter(file, schema) as writer:
        yield lambda table: writer.write(pa.table([*map(_defused, table.columns)], schema=schema))


def _defused(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")


@contextmanager
def _jsonl(file: IO[bytes], schema: pa.Schema) -> Iterator[WriteTable]:
    encode = msgspec.json.Encoder().encode_lines
    yield lambda table: file.writelines(
        encode(batch.to_pylist()) for batch in table.to_batches(max_chunksize=10_000)
    )


_FORMATS: dict[str, TableFormat] = {".parquet": _parquet, ".csv": _csv, ".jsonl": _jsonl}
