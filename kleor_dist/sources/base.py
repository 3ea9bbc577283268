"""What a build needs of a source."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

ROLES = ("targets", "labels", "ids")
_SHARD_BYTES = 32 * 2**20
_SHARD_ROWS = 2**16


class Batch(NamedTuple):
    """The cases of one shard."""

    offset: int
    inputs: np.ndarray
    columns: dict[str, np.ndarray]  # by role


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
    def split(self) -> Callable[[ShardSize, str, str], Sequence[Part]]:
        """Divides a file, given its fingerprint. Runs on workers if the source has locations."""

    def fetch(self, file: str, start: int, stop: int) -> np.ndarray: ...
