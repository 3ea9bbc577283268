"""pandas, Arrow and Dask data frames as sources."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa

from kleor_dist.errors import InvalidInput
from kleor_dist.schema import Reading
from kleor_dist.sources.base import Batch, Extent, ShardSize, without_images
from kleor_dist.sources.memory import is_lazy
from kleor_dist.sources.tables import CHUNK_ROWS, Layout, TableCases, require_distinct

_NAME = "The data frame"


def to_arrow(frame: Any, name: str) -> pa.Table:
    """Anything that Arrow takes for a table. A named pandas index is a column, but no feature."""
    try:
        if hasattr(frame, "iloc"):
            named = any(level is not None for level in frame.index.names)
            frame = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=named)
        table = frame if isinstance(frame, pa.Table) else pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InvalidInput(f"{name} cannot be read as columns of one type each: {error}") from error
    names = [name.strip() for name in table.column_names]
    require_distinct(names, name)
    return table.rename_columns(names).replace_schema_metadata(table.schema.metadata)


class HeldTable(TableCases):
    """The rows of a frame from `first` on."""

    stride = 1

    def __init__(self, frame: Any, reading: Reading, name: str = _NAME, first: int = 0) -> None:
        super().__init__(name, reading)
        self._table, self._first = to_arrow(frame, name), first

    def chunks(self, start: int, names: Sequence[str] | None) -> Iterator[pa.Table]:
        yield self._table.slice(start - self._first)

    def count(self) -> int:
        return len(self._table)


@dataclass(frozen=True)
class FramePart:
    extent: Extent
    inputs: Any  # A frame, or a Dask `Delayed` that the task graph replaces with one.
    reading: Reading
    layout: Any  # the whole frame's, as one part may hold only number-like categories

    def read(self) -> Iterator[Batch]:
        extent = self.extent
        table = HeldTable(self.inputs, self.reading, first=extent.start)
        if table.count() != extent.rows:
            raise InvalidInput(
                "A partition of the data frame changed its length; persist it first."
            )
        table.layout = Layout(*self.layout)
        return table.batches(extent.start, extent.stop, extent.shard_rows)


class FrameSource:
    locations: tuple[str, ...] = ()
    splits_on_workers = False

    def __init__(self, frame: Any, reading: Reading) -> None:
        self.reading = without_images(reading)
        if is_lazy(frame):
            self._pieces, lengths = frame.to_delayed(), list(frame.map_partitions(len).compute())
        else:
            self._pieces = [to_arrow(frame, _NAME)]
            lengths = [len(self._pieces[0])]
        self._stops = list(accumulate(lengths))
        self._starts = [0, *self._stops[:-1]]

    def list(self) -> dict[str, str]:
        return {"": ""}  # Each shard is hashed as it is read.

    def split(self, size: ShardSize, file: str, fingerprint: str) -> Sequence[FramePart]:
        if not self._stops[-1]:
            return []
        sample = self._rows(0, CHUNK_ROWS)
        survey, parts = sample.survey(), []
        for piece, start, stop in zip(self._pieces, self._starts, self._stops, strict=True):
            lazy = is_lazy(piece)
            whole = survey._replace(rows=stop - start, stride=stop - start if lazy else 1)
            for extent in whole.extents(size, file, fingerprint) if whole.rows else ():
                # A copy, as a slice would take the whole table along to a worker.
                rows = piece if lazy else piece.take(pa.arange(extent.start, extent.stop))
                moved = extent._replace(start=start + extent.start, stop=start + extent.stop)
                parts.append(FramePart(moved, rows, self.reading, sample.layout))
        return parts

    def fetch(self, file: str, start: int, stop: int) -> Batch:
        table = self._rows(start, stop)
        table.layout = self._rows(0, CHUNK_ROWS).layout
        return next(table.batches(start, stop, stop - start))

    def _rows(self, start: int, stop: int) -> HeldTable:
        tables = [
            to_arrow(piece.compute() if is_lazy(piece) else piece, _NAME).slice(
                max(0, start - first), stop - max(start, first)
            )
            for piece, first, end in zip(self._pieces, self._starts, self._stops, strict=True)
            if first < min(stop, end) and end > start
        ]
        if not tables:
            raise InvalidInput(f"{_NAME} has no row {start}.")
        whole = pa.concat_tables(tables, promote_options="permissive")
        return HeldTable(whole, self.reading, first=start)
