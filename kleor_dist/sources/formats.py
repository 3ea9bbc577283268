"""Readers for .npy, .npz and zarr, which take a range of rows and never unpickle."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
from numpy.lib import format as npy

from kleor_dist.storage import Storage
from kleor_dist.storage.disk import Disk

INPUTS = "inputs"
SUFFIXES = (".npy", ".npz", ".zarr")
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


class Rows(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


class OpenFile(NamedTuple):
    names: list[str]
    arrays: dict[str, Rows]  # those asked for that it has
    stride: int  # the fewest rows that are worth a task of their own


@contextmanager
def open_file(storage: Storage, path: str, wanted: set[str]) -> Iterator[OpenFile]:
    if storage.stat(path) is None:
        yield _open_zarr(storage, path, wanted)
        return
    with ExitStack() as stack:
        file = stack.enter_context(storage.open(path))
        if path.lower().endswith(".npy"):
            yield OpenFile([INPUTS], {INPUTS: _NpyRows(file)}, 1)
            return
        archive = stack.enter_context(zipfile.ZipFile(file))
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        arrays: dict[str, Rows] = {
            name: _NpyRows(stack.enter_context(archive.open(f"{name}.npy")))
            for name in wanted.intersection(names)
        }
        # An archive's members can only be read from their start.
        yield OpenFile(names, arrays, 2**62)


class _NpyRows:
    def __init__(self, file: IO[bytes]) -> None:
        old = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = read_header(file)
        self._file, self._start = file, file.tell()
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects; save text with .astype(str)")

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        count, shape = max(0, stop - start), self.shape[1:]
        width = math.prod(shape)
        if not self._by_column:
            return self._read(start * width, count * width).reshape(count, *shape)
        columns = [self._read(i * self.shape[0] + start, count) for i in range(width)]
        return np.ascontiguousarray(np.reshape(columns, (*shape[::-1], count)).T)

    def _read(self, first: int, count: int) -> np.ndarray:
        self._file.seek(self._start + first * self.dtype.itemsize)
        values = np.empty(count, self.dtype)
        if self._file.readinto(values.view(np.uint8).data) != values.nbytes:  # type: ignore[attr-defined]
            raise EOFError("it is cut short")
        return values


def _open_zarr(storage: Storage, path: str, wanted: set[str]) -> OpenFile:
    import zarr

    if isinstance(storage, Disk):
        node = zarr.open(f"{storage.url}/{path}", mode="r")
    else:
        bucket = zarr.storage.ObjectStore(storage.client, read_only=True)  # type: ignore[attr-defined]
        node = zarr.open(bucket, path=path, mode="r")
    arrays: dict[str, Any] = {INPUTS: node} if isinstance(node, zarr.Array) else dict(node.arrays())
    stride = arrays[INPUTS].chunks[0] if INPUTS in arrays and arrays[INPUTS].ndim else 1
    return OpenFile(list(arrays), {name: arrays[name] for name in wanted & set(arrays)}, stride)
