"""What a build needs of a source, and a source of a file."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import spans
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.profiles import Profile
from kleor_dist.schema.reading import Reading
from kleor_dist.schema.records import Schema

_SHARD_BYTES = 32 * 2**20
_SHARD_ROWS = 2**16
_TEXT_BYTES, _MOST_TEXT_TASKS = 2**13, 256
WHOLE = 2**62  # the stride of a file that can only be read from its start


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
    profile: Profile
    shape: tuple[int, ...] = ()  # of one input; for a table, the schema says
    dtype: np.dtype = np.dtype(np.float64)
    stride: int = WHOLE  # the fewest rows that are worth a task of their own
    held_bytes: int = 0  # what a case counts for in a shard's size, if not its input's bytes

    def shaped_by(self, schema: Schema) -> "Survey":
        if self.shape:
            return self
        if schema.text:  # A model takes far longer than reading past the rows before a task's.
            stride = max(_SHARD_BYTES // _TEXT_BYTES, self.rows // _MOST_TEXT_TASKS)
            return self._replace(stride=stride, held_bytes=_TEXT_BYTES)
        if schema.vectors:
            return self._replace(shape=schema.vectors.shape, dtype=np.dtype(schema.vectors.dtype))
        return self._replace(shape=(len(schema.columns),))

    def extents(self, size: ShardSize, file: str, fingerprint: str) -> list[Extent]:
        rows = size.rows_for(self.held_bytes or math.prod(self.shape) * self.dtype.itemsize)
        return [
            Extent(file, fingerprint, span.start, span.stop, rows, self.shape, self.dtype)
            for span in spans(self.rows, -(-self.stride // rows) * rows)
        ]


class Reader(Protocol):
    """One open file or frame, in some format."""

    @property
    def stride(self) -> int:
        """See `Survey`."""

    def survey(self) -> Survey: ...

    def batches(self, start: int, stop: int, step: int) -> Iterator[RawBatch]: ...


class Part(Protocol):
    """What one task reads. It is sent to a worker, so it holds no more than it must."""

    @property
    def extent(self) -> Extent: ...

    def read(self, reading: Reading) -> Iterator[RawBatch]: ...


class Source(Protocol):
    @property
    def locations(self) -> tuple[str, ...]:
        """The paths or patterns by which to open it again; none for data held by the client."""

    def list(self) -> dict[str, str]:
        """Each file's name and fingerprint, in row order. An empty fingerprint matches none."""

    @property
    def passed_over(self) -> Mapping[str, str]:
        """The files and folders that the listing left out, and why."""

    @property
    def reading(self) -> Reading:
        """Once it is listed, this has an image shape if and only if the cases are images."""

    @property
    def surveys_on_workers(self) -> bool: ...

    @property
    def survey(self) -> Callable[[str], Survey]:
        """A function of a file's name, which is light enough to send if workers are to call it."""

    def split(self, size: ShardSize, file: str, fingerprint: str, survey: Survey) -> Sequence[Part]:
        """Divide a file into tasks."""

    def fetch(self, file: str, shards: Sequence[slice]) -> Iterator[RawBatch | None]:
        """The rows of some of a file's shards, in order. None if it no longer reaches so far."""


@runtime_checkable
class HoldsImages(Protocol):
    """A source that can fetch single images."""

    def fetch_images(self, file: str, names: Sequence[str]) -> dict[str, Any]:
        """Each as a batch would have it: pixels, or a `Picture`."""


def batches_at(reader: Reader, shards: Sequence[slice]) -> Iterator[RawBatch | None]:
    """For `Source.fetch`. Of a file's shards, only the last can be shorter than the others."""
    if reader.stride < WHOLE:
        yield from (next(reader.batches(s.start, s.stop, s.stop - s.start), None) for s in shards)
        return
    batches = reader.batches(shards[0].start, shards[-1].stop, shards[0].stop - shards[0].start)
    for shard in shards:
        yield next((raw for raw in batches if raw.origin.offset >= shard.start), None)


def without_images(reading: Reading) -> Reading:
    return replace(reading, image_shape=None, resize=None, model_decodes=False)


def narrowed(reading: Reading, schema: Schema) -> Reading:
    """Once the schema is settled, only its columns need reading."""
    names = (schema.vectors.name,) if schema.vectors else schema.input_names
    reading = replace(reading, for_classifier=schema.classifier_names)
    return replace(reading, features=names, categorical=()) if names else reading
