"""pandas, Arrow and Dask data frames, dicts of columns and lists of dicts, as sources."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.profiles import merge
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.values import to_arrow
from kleor_dist.sources.base import Extent, ShardSize, Survey, without_images
from kleor_dist.sources.hugging_face import declared_names
from kleor_dist.sources.memory import is_lazy
from kleor_dist.sources.tables import TableReader, concatenated, saved_index

_NAME = "The data frame"
_INDEX = b"index"  # The key of a table's metadata that names the columns of a pandas index.


def to_table(frame: Any, name: str) -> pa.Table:
    """A named pandas index is a column, but no feature."""
    try:
        if hasattr(frame, "with_format"):  # A Hugging Face dataset.
            return frame.with_format("arrow")[:]
        if hasattr(frame, "iloc"):
            levels = [level for level in frame.index.names if level not in (None, *frame.columns)]
            columns = [*_columns_of(frame), *map(frame.index.get_level_values, levels)]
            names = [*frame.columns.tolist(), *levels]
            table = pa.table(list(map(to_arrow, columns)), list(map(str, names)))
            return table.replace_schema_metadata({_INDEX: "\0".join(map(str, levels))})
        if isinstance(frame, list | tuple):
            keys = {key: None for record in frame for key in record}
            frame = {key: [record.get(key) for record in frame] for key in keys}
        if isinstance(frame, Mapping):
            return pa.table({str(key): to_arrow(values) for key, values in frame.items()})
        return frame if isinstance(frame, pa.Table) else pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError, AttributeError) as error:
        raise InvalidInput(f"{name} cannot be read as a table: {error}") from error


def _columns_of(frame: Any) -> list[Any]:
    """A wide frame's floats are taken as one block, as pandas is slow to hand out each column."""
    in_block = (frame.dtypes == np.float64).to_numpy() & (frame.shape[1] > max(len(frame), 64))
    if not in_block.any():
        return [column for _, column in frame.items()]
    floats = iter(np.ascontiguousarray(frame.iloc[:, in_block].to_numpy().T))
    return [next(floats) if own else frame.iloc[:, n] for n, own in enumerate(in_block.tolist())]


class FrameReader(TableReader):
    """The rows of a frame, numbered from `first`."""

    stride = 1

    def __init__(self, frame: Any, reading: Reading, name: str = _NAME, first: int = 0) -> None:
        super().__init__(name, reading)
        self._table, self._first = to_table(frame, name), first
        self._names: list[str] = self._table.column_names

    def __len__(self) -> int:
        return len(self._table)

    def header(self) -> Sequence[str]:
        return self._names

    def row_names(self) -> Collection[str]:
        schema = self._table.schema
        levels = (schema.metadata or {}).get(_INDEX, b"").decode().split("\0")
        return *super().row_names(), *saved_index(schema), *levels

    def declared_names(self) -> Mapping[str, Sequence[str]]:
        return declared_names(self._table.schema)

    def chunks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        positions = {name: number for number, name in enumerate(self._names)}
        yield self._table.select([positions[name] for name in names]).slice(start - self._first)


@dataclass(frozen=True)
class FramePart:
    extent: Extent
    inputs: Any  # A frame, or a Dask `Delayed` that the task graph replaces with one.

    def read(self, reading: Reading) -> Iterator[RawBatch]:
        extent = self.extent
        reader = FrameReader(self.inputs, reading, first=extent.start)
        if len(reader) != extent.rows:
            raise InvalidInput(
                "A partition of the data frame changed its length; persist it first."
            )
        return reader.batches(extent.start, extent.stop, extent.shard_rows)


class FrameSource:
    locations: tuple[str, ...] = ()
    passed_over: Mapping[str, str] = {}
    surveys_on_workers = False

    def __init__(self, frame: Any, reading: Reading) -> None:
        self.reading = without_images(reading)
        self._frame = frame if is_lazy(frame) else to_table(frame, _NAME)
        self._pieces = frame.to_delayed() if is_lazy(frame) else [self._frame]
        self._lengths: Sequence[int] | None = None if is_lazy(frame) else [len(self._frame)]

    def list(self) -> dict[str, str]:
        return {"": ""}  # Each shard is hashed as it is read.

    @property
    def survey(self) -> Callable[[str], Survey]:
        return self._survey

    def split(
        self, size: ShardSize, file: str, fingerprint: str, survey: Survey
    ) -> Sequence[FramePart]:
        parts = []
        for piece, start, stop in self._spans():
            lazy = is_lazy(piece)
            whole = survey._replace(rows=stop - start, stride=stop - start if lazy else 1)
            for extent in whole.extents(size, file, fingerprint) if whole.rows else ():
                # A copy, as a slice would take the whole table along to a worker.
                rows = piece if lazy else piece.take(pa.arange(extent.start, extent.stop))
                moved = extent._replace(start=start + extent.start, stop=start + extent.stop)
                parts.append(FramePart(moved, rows))
        return parts

    def fetch(self, file: str, shards: Sequence[slice]) -> Iterator[RawBatch | None]:
        return (self._fetch(shard.start, shard.stop) for shard in shards)

    def _fetch(self, start: int, stop: int) -> RawBatch | None:
        tables = [
            to_table(piece.compute() if is_lazy(piece) else piece, _NAME).slice(
                max(0, start - first), stop - max(start, first)
            )
            for piece, first, end in self._spans()
            if first < min(stop, end) and end > start
        ]
        if not tables:
            return None
        reader = FrameReader(concatenated(tables), self.reading, first=start)
        return next(reader.batches(start, stop, stop - start))

    def _survey(self, file: str) -> Survey:
        if not is_lazy(self._frame):
            return _survey_piece(self._frame, self.reading)
        from dask.base import compute
        from dask.delayed import delayed

        surveys = compute(*(delayed(_survey_piece)(piece, self.reading) for piece in self._pieces))
        self._lengths = [survey.rows for survey in surveys]
        return Survey(sum(self._lengths), merge(each.profile for each in surveys if each.rows))

    def _spans(self) -> Iterator[tuple[Any, int, int]]:
        if self._lengths is None:
            self._lengths = [*self._frame.map_partitions(len).compute()]
        edges = pairwise(accumulate(self._lengths, initial=0))
        return ((piece, *ends) for piece, ends in zip(self._pieces, edges, strict=True))


def _survey_piece(frame: Any, reading: Reading) -> Survey:
    return FrameReader(frame, reading).survey()
