"""Zarr 3 arrays of one chunk, named by their content.

They are written here, not through zarr's stores, which neither sync nor notice a missing chunk.
"""

import json
from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import digest, raw_bytes
from kleor_dist.store.files import describe, ensure_file, read_file
from kleor_dist.store.fs import Chunk, Storage
from kleor_dist.store.manifest import TEXT, StoredArray

# `labels` also holds metadata, and `probes` the sample by which a callable is checked.
GROUPS = ("features", "targets", "labels", "ids", "probes")


class EncodedArray(NamedTuple):
    stored: StoredArray
    metadata: bytes
    chunk: Chunk

    def write(self, storage: Storage) -> StoredArray:
        ensure_file(storage, self.stored.chunk, self.chunk)
        ensure_file(storage, self.stored.metadata, self.metadata)
        return self.stored


def group_metadata(**attributes: object) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def encode_array(group: str, array: np.ndarray) -> EncodedArray:
    """`array` holds numbers, booleans or text, and at least one element."""
    chunk: Chunk
    if array.dtype.kind in "UO":
        from numcodecs import VLenUTF8

        dtype, fill, codec = TEXT, "", {"name": "vlen-utf8", "configuration": {}}
        chunk = bytes(VLenUTF8().encode(array.astype(object).ravel()))
    else:
        dtype, fill = array.dtype.name, array.dtype.type(0).item()
        codec = {"name": "bytes", "configuration": {"endian": "little"}}
        chunk = raw_bytes(array.astype(array.dtype.newbyteorder("<"), copy=False))
    metadata = json.dumps(
        {
            "zarr_format": 3,
            "node_type": "array",
            "shape": array.shape,
            "data_type": dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": array.shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": fill,
            "codecs": [codec],
        }
    ).encode()
    folder = f"{group}/{digest(metadata, chunk)}"
    files = (
        describe(f"{folder}/zarr.json", metadata),
        describe(f"{folder}/c{'.0' * array.ndim}", chunk),
    )
    return EncodedArray(StoredArray(array.shape, dtype, *files), metadata, chunk)


def write_array(storage: Storage, group: str, array: np.ndarray) -> StoredArray:
    return encode_array(group, array).write(storage)


def read_array(storage: Storage, stored: StoredArray, *, checksum: bool = True) -> np.ndarray:
    if stored.dtype == TEXT:
        return read_text(storage, stored, checksum=checksum).astype(str).reshape(stored.shape)
    content = read_file(storage, stored.chunk, checksum=checksum)
    return content.view(np.dtype(stored.dtype).newbyteorder("<")).reshape(stored.shape)


def read_text(storage: Storage, stored: StoredArray, *, checksum: bool = True) -> np.ndarray:
    """Flat, and as Python's strings."""
    from numcodecs import VLenUTF8

    content = read_file(storage, stored.chunk, checksum=checksum)
    return np.asarray(VLenUTF8().decode(content.tobytes()))
