"""The finished pieces of an output, kept in a hidden folder beside it until it is whole."""

import io
import os
from contextlib import suppress

import pyarrow as pa
from pyarrow import parquet

from kleor_dist.errors import StorageError
from kleor_dist.store.fs import Location, open_parent, open_storage, read_bytes


class Checkpoints:
    def __init__(self, out: Location) -> None:
        parent, name = open_parent(out)
        self._storage = open_storage(f"{parent.url}/.{name}.partial")

    def save(self, key: str, table: pa.Table) -> None:
        content = io.BytesIO()
        parquet.write_table(table, content, use_dictionary=False, write_page_checksum=True)
        self._storage.write(key, [content.getvalue()])

    def find(self, key: str) -> pa.Table | None:
        """None if the piece is absent or damaged."""
        try:
            content = pa.BufferReader(read_bytes(self._storage, key))
            return parquet.ParquetFile(content, page_checksum_verification=True).read()
        except (OSError, pa.ArrowException):
            return None

    def load(self, key: str) -> pa.Table:
        if (table := self.find(key)) is None:
            raise StorageError(
                f"{self._storage.url}/{key} is gone, perhaps cleared by another run with the same "
                "output; run again."
            )
        return table

    def clear(self) -> None:
        self._storage.delete(self._storage.walk())
        with suppress(OSError):  # A bucket has no folders.
            os.rmdir(self._storage.url)
