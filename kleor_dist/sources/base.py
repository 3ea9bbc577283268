"""What a build needs of a source, and a source of a file."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import spans
from kleor_dist.schema import Column, Reading

_SHARD_BYTES = 32 * 2**20
_SHARD_ROWS = 2**16
WHOLE = 2**62  # the stride of a file that can only be read from its start


class Batch(NamedTuple):
    """The cases of one shard."""

    offset: int
    inputs: np.ndarray
    columns: dict[str, np.ndarray]  # by role
    table: tuple[Column, ...] = ()  # what the inputs' columns are, if they have names
    skipped: Mapping[int, str] = MappingProxyType({})  # why, by position in the batch
    images: Sequence[str] = ()  # the name by which to fetch each

    def about(self, rows: np.ndarray) -> "Batch":
        """Some of a batch of queries."""
        columns = {role: values[rows] for role, values in self.columns.items()}
        return Batch(self.offset, self.inputs[rows], columns, self.table)


class ShardSize(NamedTuple):
    rows: int | None = None
    feature_bytes: int = 0  # of one projected case, which can far exceed its input

    def rows_for(self, input_bytes: int) -> int:
        fitting = _SHARD_BYTES // max(input_bytes, self.feature_bytes, 1)
        return self.rows or max(1, min(_SHARD_ROWS, fitting))


class Extent(NamedTuple):
    """Where a part lies, and how large it is."""

    file: str
    fingerprint: str
    start: int
    stop: int
    shard_rows: int
    input_shape: tuple[int, ...]
    input_dtype: np.dtype

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def shard_count(self) -> int:
        return -(-self.rows // self.shard_rows)


class Survey(NamedTuple):
    """What a file holds."""

    rows: int
    shape: tuple[int, ...]
    dtype: np.dtype
    stride: int = WHOLE  # the fewest rows that are worth a task of their own

    def extents(self, size: ShardSize, file: str, fingerprint: str) -> list[Extent]:
        rows = size.rows_for(math.prod(self.shape) * self.dtype.itemsize)
        return [
            Extent(file, fingerprint, span.start, span.stop, rows, self.shape, self.dtype)
            for span in spans(self.rows, -(-self.stride // rows) * rows)
        ]


class Cases(Protocol):
    """The cases of one file or frame, in some format."""

    def survey(self) -> Survey: ...

    def batches(self, start: int, stop: int, step: int) -> Iterator[Batch]: ...


class Part(Protocol):
    """What one task reads. It is sent to a worker, so it holds no more than it must."""

    @property
    def extent(self) -> Extent: ...

    def read(self) -> Iterator[Batch]: ...


class Source(Protocol):
    @property
    def locations(self) -> tuple[str, ...]:
        """The paths or patterns by which to open it again; none for data held by the client."""

    def list(self) -> dict[str, str]:
        """Each file's name and fingerprint, in row order. An empty fingerprint matches none."""

    @property
    def reading(self) -> Reading:
        """Once it is listed, this has an image shape if and only if the cases are images."""

    @property
    def splits_on_workers(self) -> bool: ...

    @property
    def split(self) -> Callable[[ShardSize, str, str], Sequence[Part]]:
        """Divides a file, given its fingerprint."""

    def fetch(self, file: str, start: int, stop: int) -> Batch: ...


def without_images(reading: Reading) -> Reading:
    return replace(reading, image_shape=None)
