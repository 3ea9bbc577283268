"""Zarr arrays and groups, read so that what was never written does not pass for zeros."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.formats.arrays import INPUTS, NamedArrays
from kleor_dist.store.fs import Storage
from kleor_dist.store.fs.disk import Disk

_LISTED_CHUNKS = 10


@contextmanager
def open_zarr(storage: Storage, path: str, reading: Reading) -> Iterator[NamedArrays]:
    url = f"{storage.url}/{path}"
    if isinstance(storage, Disk):
        store: Any = zarr.storage.LocalStore(url, read_only=True)
    else:
        from kleor_dist.sources.formats.zarr_bucket import BucketStore

        store = BucketStore(url)
    # A group's consolidated metadata is a copy, which an append leaves stale.
    node = zarr.open(store, mode="r", use_consolidated=False)
    arrays: dict[str, Any] = {INPUTS: node} if isinstance(node, zarr.Array) else dict(node.arrays())
    stride = arrays[INPUTS].chunks[0] if INPUTS in arrays and arrays[INPUTS].ndim else 1
    # Only the inputs: zarr also leaves out a chunk of targets that are all 0, and that is common.
    for name in {INPUTS, *reading.features} & arrays.keys():
        arrays[name] = WrittenRows(arrays[name], url)
    yield NamedArrays(path, arrays, reading, stride)


class WrittenRows:
    """An array that refuses rows of which no chunk exists."""

    def __init__(self, array: Any, name: str) -> None:
        self._array, self._name = array, name
        self.shape, self.dtype = array.shape, array.dtype

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = np.asarray(self._array[rows])
        fill = self._array.fill_value or 0
        if (blank := _rows_of(values, fill)).any():
            # They are blank by another fill value too only if they were never written.
            other = self.dtype.type(fill != 1)
            if (absent := blank & _rows_of(self._filled_with(other)[rows], other)).any():
                raise self._refusal(np.flatnonzero(absent) + (rows.start or 0))
        return values

    def _filled_with(self, value: Any) -> Any:
        metadata = dataclasses.replace(self._array.metadata, fill_value=value)
        return zarr.Array(zarr.AsyncArray(metadata, self._array.store_path))

    def _refusal(self, rows: np.ndarray) -> InvalidInput:
        chunks = np.unique(rows // self._array.chunks[0]).tolist()
        listed = ", ".join(map(str, chunks[:_LISTED_CHUNKS]))
        listed += ", ..." * (len(chunks) > _LISTED_CHUNKS)
        return InvalidInput(
            f"{self._name} has nothing written for row {rows[0]:,}: along its first axis it lacks "
            f"the chunks {listed}. Finish writing it; or if those cases really are blank, write "
            "it with write_empty_chunks=True."
        )


def _rows_of(values: np.ndarray, fill: Any) -> np.ndarray:
    """Which rows hold nothing but this."""
    flat = values.reshape(len(values), -1) if len(values) else np.empty((0, 1))
    return np.asarray((np.isnan(flat) if fill != fill else flat == fill).all(axis=1))
