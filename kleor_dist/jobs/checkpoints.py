"""An output's finished pieces, until it is whole.

Those that outlast the process hold only rows and distances. No `gc` can reach them, so they must
not hold a case's id or values.
"""

import io
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from kleor_dist.errors import StorageError
from kleor_dist.kernels.candidates import Work
from kleor_dist.query.outputs import Output
from kleor_dist.query.rounds import Answer
from kleor_dist.query.run import Answered
from kleor_dist.store.fs import open_storage, read_bytes
from kleor_dist.store.fs.disk import Disk


class Checkpoints:
    """The answers to each batch of queries, in a hidden folder beside the output."""

    def __init__(self, out: Output) -> None:
        self._storage = open_storage(f"{out.folder.url}/.{out.name}.partial")

    def save(self, key: str, answered: Answered) -> None:
        answer, classes, unknown, confidence = answered
        arrays = (
            *answer[:-1],
            np.ma.getdata(classes),
            np.ma.getmaskarray(classes),
            unknown,
            confidence,
        )
        np.savez(content := io.BytesIO(), *arrays)
        self._storage.write(key, [content.getvalue()])

    def find(self, key: str) -> Answered | None:
        """None if the piece is absent, or fails the checksums that a zip file has."""
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(read_bytes(self._storage, key))) as arrays:
                *answer, classes, masked, unknown, confidence = arrays.values()
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        classes = np.ma.MaskedArray(classes, masked) if masked.any() else classes
        return Answered(Answer._make([*answer, Work()]), classes, unknown, confidence)

    def clear(self) -> None:
        self._storage.delete(self._storage.walk())
        with suppress(OSError):  # A bucket has no folders.
            os.rmdir(self._storage.url)


class TableSpool:
    """Tables in a file that has no name, and so goes with the process however that ends."""

    def __init__(self, out: Output) -> None:
        parent = out.folder
        self._folder, self._sizes = tempfile.gettempdir(), list[int]()
        if isinstance(parent, Disk):  # There is room where the output goes.
            parent.make_folder()
            self._folder = parent.url

    def __enter__(self) -> "TableSpool":
        try:
            self._file = tempfile.TemporaryFile(dir=self._folder)
        except OSError as error:
            raise self._refusal(error) from error
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # A write that failed has been reported.
            self._file.close()

    def __iter__(self) -> Iterator[pa.Table]:
        self._file.seek(0)
        for size in self._sizes:
            yield pa.ipc.open_stream(self._file.read(size)).read_all()

    def add(self, table: pa.Table) -> None:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
            stream.write_table(table)
        try:
            self._sizes.append(self._file.write(sink.getvalue()))
            self._file.flush()
        except OSError as error:
            raise self._refusal(error) from error

    def _refusal(self, error: OSError) -> StorageError:
        return StorageError(f"Cannot write in {self._folder}: {error.strerror}.")
