"""Parquet files, read by row group."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import Reader
from kleor_dist.sources.hugging_face import declared_names, image_column, image_entries
from kleor_dist.sources.images import Entry, Images
from kleor_dist.sources.tables import CHUNK_ROWS, TableReader, saved_index
from kleor_dist.store.fs import Storage


@contextmanager
def open_parquet(storage: Storage, path: str, reading: Reading) -> Iterator[Reader]:
    with storage.open(path) as content:
        file = parquet.ParquetFile(content, page_checksum_verification=True, pre_buffer=False)
        if column := image_column(file.schema_arrow, reading):
            entries = partial(_image_entries, file, path, column, reading)
            yield Images(path, entries, reading, class_names=declared_names(file.schema_arrow))
        else:
            yield _ParquetTable(path, reading, file)


def _image_entries(file: Any, path: str, column: str, reading: Reading) -> Iterator[Entry]:
    def images_of(group: int) -> Any:
        return file.read_row_group(group, [column], use_threads=False)[column]

    schema, first = file.schema_arrow, 0
    names = [name for name in schema.names if reading.wants_field(name)]
    for group in range(file.num_row_groups):
        fields = file.read_row_group(group, names, use_threads=False)
        size = file.metadata.row_group(group).total_byte_size // max(1, len(fields))
        yield from image_entries(
            path,
            first,
            fields,
            partial(images_of, group),
            reading,
            declared_names(schema),
            mean_size=size,
        )
        first += len(fields)


class _ParquetTable(TableReader):
    def __init__(self, name: str, reading: Reading, file: Any) -> None:
        super().__init__(name, reading)
        self._file = file
        self._names: list[str] = self._file.schema_arrow.names
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self.stride = int(np.diff(self._starts).max(initial=1))

    def header(self) -> Sequence[str]:
        return self._names

    def row_names(self) -> Collection[str]:
        return *super().row_names(), *saved_index(self._file.schema_arrow)

    def declared_names(self) -> Mapping[str, Sequence[str]]:
        return declared_names(self._file.schema_arrow)

    def chunks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        first = int(np.searchsorted(self._starts, start, side="right")) - 1
        groups, unwanted = range(first, self._file.num_row_groups), start - self._starts[first]
        for batch in self._file.iter_batches(CHUNK_ROWS, groups, names, use_threads=False):
            yield pa.Table.from_batches([batch]).slice(min(len(batch), max(0, unwanted)))
            unwanted -= len(batch)
