"""Parquet files, read by row group."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from kleor_dist.schema.reading import Reading
from kleor_dist.sources.tables import CHUNK_ROWS, TableReader, saved_index
from kleor_dist.store.fs import Storage


@contextmanager
def open_parquet(storage: Storage, path: str, reading: Reading) -> Iterator[TableReader]:
    with storage.open(path) as file:
        yield _ParquetTable(path, reading, file)


class _ParquetTable(TableReader):
    def __init__(self, name: str, reading: Reading, file: IO[bytes]) -> None:
        super().__init__(name, reading)
        self._file = parquet.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        self._names: list[str] = self._file.schema_arrow.names
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self.stride = int(np.diff(self._starts).max(initial=1))

    def header(self) -> Sequence[str]:
        return self._names

    def row_names(self) -> Collection[str]:
        return *super().row_names(), *saved_index(self._file.schema_arrow)

    def chunks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        first = int(np.searchsorted(self._starts, start, side="right")) - 1
        groups, unwanted = range(first, self._file.num_row_groups), start - self._starts[first]
        for batch in self._file.iter_batches(CHUNK_ROWS, groups, names, use_threads=False):
            yield pa.Table.from_batches([batch]).slice(min(len(batch), max(0, unwanted)))
            unwanted -= len(batch)
