"""NumPy and Dask arrays as sources."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kleor_dist.arrays import digest, spans
from kleor_dist.errors import InvalidInput
from kleor_dist.schema import Reading
from kleor_dist.sources.base import Batch, Extent, ShardSize, without_images
from kleor_dist.sources.checks import check_inputs


def is_lazy(value: object) -> bool:
    return hasattr(value, "__dask_graph__")


@dataclass(frozen=True)
class ArrayPart:
    extent: Extent
    inputs: Any  # An array, or a Dask `Delayed` that the task graph replaces with one.

    def read(self) -> Iterator[Batch]:
        yield Batch(self.extent.start, np.asarray(self.inputs), {})


class ArraySource:
    locations: tuple[str, ...] = ()
    splits_on_workers = False

    def __init__(self, array: Any, reading: Reading) -> None:
        named = [name for role, name in reading.roles.items() if name != role]
        named += [*reading.features, *reading.categorical]
        if named and not reading.of_queries:
            raise InvalidInput(f"An array has no column {named[0]!r}; pass the values themselves.")
        if is_lazy(array) and any(math.isnan(length) for length in array.shape):
            array = array.copy().compute_chunk_sizes()
        check_inputs(array.shape, array.dtype, "The cases")
        self._array, self.reading = array, without_images(reading)

    def list(self) -> dict[str, str]:
        if is_lazy(self._array):
            return {"": ""}
        step = ShardSize().rows_for(self._array[:1].nbytes)
        return {"": digest([digest(self._array[span]) for span in spans(len(self._array), step)])}

    def split(self, size: ShardSize, file: str, fingerprint: str) -> tuple[ArrayPart, ...]:
        array, shape, dtype = self._array, self._array.shape[1:], self._array.dtype
        rows = size.rows_for(math.prod(shape) * dtype.itemsize)
        shards = spans(len(array), rows)
        if is_lazy(array):
            blocks = array.rechunk((rows, *shape)).to_delayed().ravel()[: len(shards)]
        else:
            blocks = [array[shard] for shard in shards]
        return tuple(
            ArrayPart(Extent(file, fingerprint, shard.start, shard.stop, rows, shape, dtype), block)
            for shard, block in zip(shards, blocks, strict=True)
        )

    def fetch(self, file: str, start: int, stop: int) -> Batch:
        return Batch(start, np.asarray(self._array[start:stop]), {})
