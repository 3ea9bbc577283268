"""A partition's two files: its exact rows, and everything else."""

import io
import math
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise

import numpy as np
import xxhash
from numpy.lib import format as npy

from kleor_dist.arrays import ALIGNMENT, aligned_empty, raw_bytes, read_only
from kleor_dist.kernels.partition import (
    Basis,
    Cases,
    Cells,
    Codes,
    Layout,
    Partition,
    Tags,
    untagged,
)
from kleor_dist.store.files import read_file, report_damage, write_file
from kleor_dist.store.fs import Chunk, Storage
from kleor_dist.store.fs.npy import read_header
from kleor_dist.store.manifest import Shard, StoredPartition
from kleor_dist.threads import Lock

PARTITIONS = "partitions"
_HEADER_BYTES = 256
_UNTAGGED_ARRAYS = 23  # in a partition that was written in format 1 or 2


def unpacked(shards: Mapping[str, Shard], partitions: Iterable[StoredPartition]) -> list[Shard]:
    """Of shards by key, those that have a case to find and are in none of the partitions."""
    packed = {key for partition in partitions for key in partition.shard_keys}
    return [s for key, s in shards.items() if key not in packed and len(s.skipped) < s.rows]


def write_partition(
    storage: Storage, shards: Sequence[Shard], features: np.ndarray, layout: Layout
) -> StoredPartition:
    """`features` are the shards' as `stacked` gives them."""
    checksums = []

    def cell_rows() -> Iterator[Chunk]:
        for start, stop in pairwise(layout.cells.starts):
            rows = raw_bytes(features[layout.order[start:stop]])
            checksums.append(xxhash.xxh3_64_intdigest(rows))
            yield rows

    stem = f"{PARTITIONS}/{uuid.uuid4().hex}"
    exact = write_file(storage, f"{stem}.exact", cell_rows())
    arrays = (
        *layout.basis,
        *layout.cells,
        *layout.codes,
        *layout.tags,
        layout.norms,
        *_origins(shards, layout),
        layout.class_keys,
        np.array(checksums, np.uint64),
        features[:0],  # Gives the dtype and width of the exact rows.
    )
    cells = write_file(storage, f"{stem}.cells", _pack(arrays))
    return StoredPartition(tuple(shard.key for shard in shards), len(features), cells, exact)


def open_partition(storage: Storage, stored: StoredPartition) -> Partition:
    """Map it. Its exact rows are checked cell by cell, as a search first needs them."""
    found = list(_unpack(read_file(storage, stored.cells)))
    arrays = iter(_with_tags(found) if len(found) == _UNTAGGED_ARRAYS else found)
    basis = Basis(*islice(arrays, len(Basis._fields)))
    cells = Cells(*islice(arrays, len(Cells._fields)))
    codes = Codes(*islice(arrays, len(Codes._fields)))
    tags = Tags(*islice(arrays, len(Tags._fields)))
    norms, shards, offsets, class_keys, checksums, empty = arrays
    exact = read_file(storage, stored.exact, checksum=False)
    features = exact.view(empty.dtype).reshape(stored.rows, -1)
    unchecked, lock = np.ones(len(checksums), bool), Lock()

    def check_cells(numbers: np.ndarray) -> None:
        with lock:
            for cell in numbers[unchecked[numbers]]:
                rows = raw_bytes(features[cells.starts[cell] : cells.starts[cell + 1]])
                if xxhash.xxh3_64_intdigest(rows) != checksums[cell]:
                    raise report_damage(storage, stored.exact, f"fails the checksum of cell {cell}")
                unchecked[cell] = False

    cases = Cases(features, norms, shards, offsets)
    return Partition(basis, cells, codes, cases, tags, class_keys, unchecked, check_cells)


def in_memory(shards: Sequence[Shard], features: np.ndarray, layout: Layout) -> Partition:
    """What writing and opening it would give."""

    def as_if_mapped(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for array in arrays:
            copy = aligned_empty(array.shape, array.dtype)
            copy[...] = array
            copy.flags.writeable = False
            yield copy

    return Partition(
        Basis._make(as_if_mapped(layout.basis)),
        Cells._make(as_if_mapped(layout.cells)),
        Codes._make(as_if_mapped(layout.codes)),
        Cases._make(
            as_if_mapped([features[layout.order], layout.norms, *_origins(shards, layout)])
        ),
        Tags._make(as_if_mapped(layout.tags)),
        layout.class_keys,
        unchecked=np.zeros(len(layout.cells.classes), bool),
        check_cells=lambda cells: None,
    )


def _with_tags(arrays: list[np.ndarray]) -> list[np.ndarray]:
    """Such a partition has no factors either, and among its codes an array that is not used."""
    basis, cells, codes, others = arrays[:4], arrays[4:11], arrays[11:17], arrays[17:]
    del codes[3]
    return [*basis, read_only(np.empty(0)), *cells, *codes, *untagged(len(cells[1])), *others]


def _origins(shards: Sequence[Shard], layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Each case's shard, and its offset there."""
    offsets = [shard.eligible for shard in shards]
    numbers = np.repeat(np.arange(len(shards), dtype=np.int32), list(map(len, offsets)))
    return numbers[layout.order], np.concatenate(offsets, dtype=np.int32)[layout.order]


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
