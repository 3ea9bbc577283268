"""A partition's two files: its exact rows, and everything else."""

import io
import math
import threading
import uuid
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

import numpy as np
import xxhash
from numpy.lib import format as npy

from kleor_dist.arrays import ALIGNMENT, raw_bytes
from kleor_dist.kernels.partition import Basis, Cases, Cells, Codes, Layout, Partition
from kleor_dist.store.files import read_file, report_damage, write_file
from kleor_dist.store.fs import Chunk, Storage
from kleor_dist.store.fs.npy import read_header
from kleor_dist.store.manifest import StoredPartition

PARTITIONS = "partitions"
_HEADER_BYTES = 256


def write_partition(
    storage: Storage, offsets: dict[str, np.ndarray], features: np.ndarray, layout: Layout
) -> StoredPartition:
    """`features` are the rows at these offsets of each shard, one shard after another."""
    checksums = []

    def cell_rows() -> Iterator[Chunk]:
        for start, stop in pairwise(layout.cells.starts):
            rows = raw_bytes(features[layout.order[start:stop]])
            checksums.append(xxhash.xxh3_64_intdigest(rows))
            yield rows

    stem = f"{PARTITIONS}/{uuid.uuid4().hex}"
    exact = write_file(storage, f"{stem}.exact", cell_rows())
    shards = np.repeat(np.arange(len(offsets), dtype=np.int32), list(map(len, offsets.values())))
    arrays = (
        *layout.basis,
        *layout.cells,
        *layout.codes,
        layout.norms,
        shards[layout.order],
        np.concatenate(list(offsets.values()), dtype=np.int32)[layout.order],
        layout.class_keys,
        np.array(checksums, np.uint64),
        features[:0],  # Gives the dtype and width of the exact rows.
    )
    cells = write_file(storage, f"{stem}.cells", _pack(arrays))
    return StoredPartition(tuple(offsets), len(features), cells, exact)


def open_partition(storage: Storage, stored: StoredPartition) -> Partition:
    """Map it. Its exact rows are checked cell by cell, as a search first needs them."""
    arrays = _unpack(read_file(storage, stored.cells))
    basis = Basis(*islice(arrays, len(Basis._fields)))
    cells = Cells(*islice(arrays, len(Cells._fields)))
    codes = Codes(*islice(arrays, len(Codes._fields)))
    norms, shards, offsets, class_keys, checksums, empty = arrays
    exact = read_file(storage, stored.exact, checksum=False)
    features = exact.view(empty.dtype).reshape(stored.rows, -1)
    unchecked, lock = np.ones(len(checksums), bool), threading.Lock()

    def check_cells(numbers: np.ndarray) -> None:
        with lock:
            for cell in numbers[unchecked[numbers]]:
                rows = raw_bytes(features[cells.starts[cell] : cells.starts[cell + 1]])
                if xxhash.xxh3_64_intdigest(rows) != checksums[cell]:
                    raise report_damage(storage, stored.exact, f"fails the checksum of cell {cell}")
                unchecked[cell] = False

    cases = Cases(features, norms, shards, offsets)
    return Partition(basis, cells, codes, cases, class_keys, check_cells)


def _pack(arrays: Iterable[np.ndarray]) -> Iterator[Chunk]:
    """One .npy after another, each padded so that the next can be mapped in place."""
    for array in arrays:
        header = io.BytesIO()
        fields = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        npy.write_array_header_1_0(header, fields)
        yield from (header.getvalue(), raw_bytes(array), bytes(-array.nbytes % ALIGNMENT))


def _unpack(content: np.ndarray) -> Iterator[np.ndarray]:
    while len(content):
        header = io.BytesIO(content[:_HEADER_BYTES].tobytes())
        shape, _, dtype = read_header(header)
        start, size = header.tell(), math.prod(shape) * dtype.itemsize
        yield content[start : start + size].view(dtype).reshape(shape)
        content = content[start + size + -size % ALIGNMENT :]
