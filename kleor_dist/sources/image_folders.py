"""Image files, grouped into shards so that one new image changes one shard."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import digest, spans
from kleor_dist.errors import SourceChanged
from kleor_dist.schema import Reading
from kleor_dist.sources.base import Batch, Extent, ShardSize
from kleor_dist.sources.images import ANY_SIZE, Entry, Images
from kleor_dist.store.fs import Storage, read_bytes

_GROUP_IMAGES = 1024
_MAX_GROWTH = 2


class Grouping(NamedTuple):
    rows: int | None = None
    starts: Sequence[str] = ()  # the first image of each group of the last build, in order

    def groups(self, names: Sequence[str], image_bytes: int) -> Iterator[list[str]]:
        """A name joins the group that it sorts into, and only an outgrown group is cut."""
        rows = self.rows or min(_GROUP_IMAGES, ShardSize().rows_for(image_bytes))
        for _, run in groupby(names, lambda name: max(1, bisect_right(self.starts, name))):
            group = list(run)
            kept = self.starts and len(group) <= _MAX_GROWTH * rows
            yield from [group] if kept else (group[span] for span in spans(len(group), rows))


def image_files(storage: Storage, names: Sequence[str], reading: Reading) -> Images:
    def entries() -> Iterator[Entry]:
        for name in names:
            folder, nested, _ = name.partition("/")
            fields = {"ids": name, "labels": folder} if nested else {"ids": name}
            yield Entry(name, f"{storage.url}/{name}", partial(read_bytes, storage, name), fields)

    return Images(storage.url, entries, reading)


@dataclass(frozen=True)
class ImageGroup:
    extent: Extent
    storage: Storage
    reading: Reading
    marks: dict[str, str]  # each file's fingerprint

    def read(self) -> Iterator[Batch]:
        extent, names = self.extent, list(self.marks)
        self.storage.settle(max(self._require_unchanged(), key=lambda each: each[1])[0])
        images = image_files(self.storage, names, self.reading)
        yield from images.batches(extent.start, extent.stop, extent.shard_rows)
        self._require_unchanged()

    def _require_unchanged(self) -> list[tuple[str, float]]:
        """Returns when each file was written."""
        found = self.storage.stat_all(list(self.marks))
        for name, mark in self.marks.items():
            if name not in found or found[name].fingerprint != mark:
                raise SourceChanged(f"{name} changed while it was being read; run again.")
        return [(name, info.modified) for name, info in found.items()]


class ImageFolder:
    """A group goes by the name of its first image."""

    def __init__(
        self, storage: Storage, reading: Reading, marks: dict[str, str], grouping: Grouping
    ) -> None:
        self._storage, self._reading = storage, reading
        self._shape = reading.image_shape or ANY_SIZE
        self._groups = {
            group[0]: {name: marks[name] for name in group}
            for group in grouping.groups(list(marks), math.prod(self._shape))
        }
        self.fingerprints = {name: digest(group) for name, group in self._groups.items()}

    def split(self, size: ShardSize, file: str, fingerprint: str) -> list[ImageGroup]:
        marks = self._groups[file]
        # A group is one shard, unless its features are far larger than its images.
        rows = min(len(marks), _MAX_GROWTH * size.rows_for(0))
        extent = Extent(file, fingerprint, 0, len(marks), rows, self._shape, np.dtype(np.uint8))
        return [ImageGroup(extent, self._storage, self._reading, marks)]
