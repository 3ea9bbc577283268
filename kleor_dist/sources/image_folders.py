"""Image files, grouped into shards so that one new image changes one shard."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple

from kleor_dist.arrays import digest, spans
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import Extent, ShardSize, Survey
from kleor_dist.sources.changes import unchanged
from kleor_dist.sources.folder_keys import folder_keys
from kleor_dist.sources.images import Entry, Images, held_bytes
from kleor_dist.store.fs import FileInfo, Storage, read_bytes
from kleor_dist.store.fs.disk import Disk

_GROUP_IMAGES = 1024
_MAX_GROWTH = 2
NO_FOLDERS = "/"  # In place of every label, if no image is in a folder. An empty one is missing.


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


def image_files(storage: Storage, labels: Mapping[str, str], reading: Reading) -> Images:
    """`labels` has the name of each image, and of its class's folder; see `class_folders`."""

    read = storage.read_small if isinstance(storage, Disk) else partial(read_bytes, storage)

    def entries() -> Iterator[Entry]:
        for name, label in labels.items():
            fields = {"ids": name} | ({"labels": label} if label != NO_FOLDERS else {})
            path = f"{storage.url}/{name}"
            fields |= folder_keys(path, reading) if reading.metadata else {}
            yield Entry(name, path, partial(read, name), fields)

    return Images(storage.url, entries, reading, reads_at_once=not isinstance(storage, Disk))


def class_folders(names: Sequence[str], folders: Sequence[str], reading: Reading) -> dict[str, str]:
    """The first folder on each image's path, below whichever of the `folders` holds it.

    Given `train` and `val`, that is `cat` in `train/cat/1.png`. But if any of the folders has
    images directly in it, they are themselves the classes, as after a shell has expanded `train/*`.
    """
    longest_first = sorted((f"{folder}/" for folder in folders if folder), key=len, reverse=True)
    start = re.compile("|".join(map(re.escape, longest_first)))
    paths = [start.sub("", name, 1) if start.match(name) else name for name in names]
    if not all("/" in path for path in paths):
        paths = list(names)
    if reading.metadata:  # A folder that gives metadata is no class.
        keys = re.compile(rf"(?i)^(({'|'.join(map(re.escape, reading.metadata))})=[^/]*/)+")
        paths = [keys.sub("", path) for path in paths]
    labels = [path.partition("/")[0] if "/" in path else "" for path in paths]
    return (
        dict(zip(names, labels, strict=True)) if any(labels) else dict.fromkeys(names, NO_FOLDERS)
    )


@dataclass(frozen=True)
class ImageGroup:
    extent: Extent
    storage: Storage
    sizes: dict[str, int]  # of each file, as it was listed
    labels: dict[str, str]

    def read(self, reading: Reading) -> Iterator[RawBatch]:
        extent = self.extent
        with unchanged(self.sizes, partial(self.storage.stat_all, [*self.sizes])) as files:
            self.storage.settle(max(files, key=lambda name: files[name].modified))
            images = image_files(self.storage, self.labels, reading)
            yield from images.batches(extent.start, extent.stop, extent.shard_rows)


class ImageFolder:
    """A group goes by the name of its first image."""

    def __init__(
        self,
        storage: Storage,
        reading: Reading,
        files: dict[str, FileInfo],
        labels: dict[str, str],
        grouping: Grouping,
    ) -> None:
        self._storage, self._reading, self._labels = storage, reading, labels
        held = held_bytes(reading, sum(info.size for info in files.values()) / len(files))
        self._groups = {
            group[0]: {name: files[name] for name in group}
            for group in grouping.groups(list(files), held)
        }
        self.fingerprints = {
            name: digest(
                {n: info.fingerprint for n, info in group.items()}, [*map(labels.get, group)]
            )
            for name, group in self._groups.items()
        }

    def images(self, file: str) -> list[str]:
        return list(self._groups[file])

    def survey(self, file: str) -> Survey:
        return image_files(self._storage, self._labels_in(file), self._reading).survey()

    def split(
        self, size: ShardSize, file: str, fingerprint: str, survey: Survey
    ) -> list[ImageGroup]:
        # A group is one shard, unless its features are far larger than its images.
        rows = min(survey.rows, _MAX_GROWTH * size.rows_for(0))
        extent = Extent(file, fingerprint, 0, survey.rows, rows, survey.shape, survey.dtype)
        sizes = {name: info.size for name, info in self._groups[file].items()}
        return [ImageGroup(extent, self._storage, sizes, self._labels_in(file))]

    def _labels_in(self, file: str) -> dict[str, str]:
        return {name: self._labels[name] for name in self._groups[file]}
