"""NumPy, Dask and sparse arrays as sources."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kleor_dist.arrays import digest, is_sparse, spans, to_numpy
from kleor_dist.errors import NoSuchColumn
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import Origin, check_inputs
from kleor_dist.schema.profiles import Profile
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import Extent, ShardSize, Survey, without_images


def is_lazy(value: object) -> bool:
    return hasattr(value, "__dask_graph__")


@dataclass(frozen=True)
class ArrayPart:
    extent: Extent
    inputs: Any  # An array, or a Dask `Delayed` that the task graph replaces with one.

    def read(self, reading: Reading) -> Iterator[RawBatch]:
        yield _batch(self.inputs, self.extent.start)


class ArraySource:
    locations: tuple[str, ...] = ()
    passed_over: Mapping[str, str] = {}
    surveys_on_workers = False

    def __init__(self, array: Any, reading: Reading) -> None:
        if reading.named_columns and not reading.of_queries:
            raise NoSuchColumn(
                f"An array has no column {reading.named_columns[0]!r}; pass the values themselves."
            )
        if is_lazy(array) and any(math.isnan(length) for length in array.shape):
            array = array.copy().compute_chunk_sizes()
        check_inputs(array.shape, array.dtype, "The cases")
        self._array, self.reading = array, without_images(reading)

    def list(self) -> dict[str, str]:
        array = self._array
        if is_lazy(array):
            return {"": ""}
        if is_sparse(array):
            return {"": digest(array.shape, array.data, array.indices, array.indptr)}
        step = ShardSize().rows_for(array[:1].nbytes)
        return {"": digest([digest(array[span]) for span in spans(len(array), step)])}

    def survey(self, file: str) -> Survey:
        rows, *shape = self._array.shape
        return Survey(rows, Profile(), tuple(shape), self._array.dtype, stride=1)

    def split(
        self, size: ShardSize, file: str, fingerprint: str, survey: Survey
    ) -> Sequence[ArrayPart]:
        array, extents = self._array, survey.extents(size, file, fingerprint)
        if extents and is_lazy(array):
            blocks = array.rechunk((extents[0].shard_rows, *survey.shape)).to_delayed().ravel()
        else:
            blocks = [array[extent.start : extent.stop] for extent in extents]
        return tuple(map(ArrayPart, extents, blocks))

    def fetch(self, file: str, shards: Sequence[slice]) -> Iterator[RawBatch | None]:
        return (_batch(self._array[shard], shard.start) for shard in shards)


def _batch(rows: Any, start: int) -> RawBatch:
    """A sparse array is made dense only here, a shard at a time."""
    inputs = to_numpy(rows)
    return RawBatch(Origin("The cases", start), len(inputs), inputs)
