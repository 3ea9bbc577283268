"""Files as a source: one, a folder, a glob pattern, or several of these."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput, NotFound, SourceChanged
from kleor_dist.schema import Reading
from kleor_dist.sources.array_files import INPUTS, NamedArrays
from kleor_dist.sources.base import Batch, Extent, Part, ShardSize, without_images
from kleor_dist.sources.discovery import common_folder, find_files, of_one_kind, plan_search
from kleor_dist.sources.formats import holds_arrays, is_image, open_cases
from kleor_dist.sources.image_folders import Grouping, ImageFolder, image_files
from kleor_dist.sources.images import Images
from kleor_dist.store.fs import Location, Storage, absolute, open_parent, open_storage


@dataclass(frozen=True)
class FileReader:
    storage: Storage
    reading: Reading

    def fingerprint(self, file: str) -> str:
        if info := self.storage.stat(file):
            return info.fingerprint
        return digest(sorted((path, i.fingerprint) for path, i in self.storage.walk(file).items()))

    def split(self, size: ShardSize, file: str, fingerprint: str) -> list["FilePart"]:
        with open_cases(self.storage, file, self.reading) as cases:
            extents = cases.survey().extents(size, file, fingerprint)
        return [FilePart(extent, self) for extent in extents]


@dataclass(frozen=True)
class FilePart:
    extent: Extent
    reader: FileReader

    def read(self) -> Iterator[Batch]:
        extent, reader = self.extent, self.reader
        reader.storage.settle(extent.file)  # Before opening, which reads ahead.
        with open_cases(reader.storage, extent.file, reader.reading) as cases:
            yield from cases.batches(extent.start, extent.stop, extent.shard_rows)
        if reader.fingerprint(extent.file) != extent.fingerprint:
            raise SourceChanged(f"{extent.file} changed while it was being read; run again.")


class FileSource:
    def __init__(
        self,
        locations: Sequence[Location],
        reading: Reading,
        skip: str = "",
        grouping: Grouping | None = None,
    ) -> None:
        """`skip` is the URL of the store or output, as it may lie in the source's folder."""
        self.locations = tuple(absolute(location) for location in locations)
        self.reading = reading
        self._skip, self._grouping = skip, grouping or Grouping()
        self._searches = [plan_search(location) for location in self.locations]
        self._root = common_folder(self._searches)
        self._storage = open_storage(f"{self._root}/")
        self._folder: ImageFolder | None = None

    @property
    def splits_on_workers(self) -> bool:
        return self._folder is None

    @property
    def split(self) -> Callable[[ShardSize, str, str], Sequence[Part]]:
        return (self._folder or FileReader(self._storage, self.reading)).split

    def list(self) -> dict[str, str]:
        urls = {url for search in self._searches for url in find_files(search, self._skip)}
        found = sorted(url[len(self._root) + 1 :] for url in urls)
        plain = self._storage.stat_all(found)  # On S3, one listing and not a request each.
        names = of_one_kind([name for name in found if self._holds_cases(name, plain)], self._root)
        if not names:
            raise NotFound(f"{self._root}/{found[0]} is a folder with no file that can be read.")
        if is_image(names[0]):
            self._settle_shape(image_files(self._storage, names, self.reading))
            marks = {name: plain[name].fingerprint for name in names if name in plain}
            self._folder = ImageFolder(self._storage, self.reading, marks, self._grouping)
            return self._folder.fingerprints
        if holds_arrays(names[0]):
            self.reading = without_images(self.reading)
        else:
            with open_cases(self._storage, names[0], self.reading) as cases:
                self._settle_shape(cases)
        reader = FileReader(self._storage, self.reading)
        return {n: plain[n].fingerprint if n in plain else reader.fingerprint(n) for n in names}

    def fetch(self, file: str, start: int, stop: int) -> Batch:
        with open_cases(self._storage, file, self.reading) as cases:
            stop = min(stop, cases.survey().rows)
            nothing = Batch(start, np.empty(0), {})
            return next(cases.batches(start, stop, max(1, stop - start)), nothing)

    def fetch_images(self, file: str, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Decodes only these images of a file, or of a group of image files."""
        if is_image(file):
            return image_files(self._storage, names, self.reading).pick(names)
        with open_cases(self._storage, file, self.reading) as cases:
            return cases.pick(names) if isinstance(cases, Images) else {}

    def _holds_cases(self, name: str, files: Container[str]) -> bool:
        """A zarr folder does, but not the folder of parts that Spark calls `table.parquet`."""
        if name.encode(errors="replace").decode() != name:
            raise InvalidInput(f"The name of {name!a} is not UTF-8; rename it.")
        if name in files or holds_arrays(name):
            return True
        if not self._storage.walk(name):
            raise InvalidInput(f"{self._root}/{name} is a broken link or an empty folder.")
        return False

    def _settle_shape(self, cases: Any) -> None:
        shape = cases.settled_shape() if isinstance(cases, Images) else None
        self.reading = replace(self.reading, image_shape=shape)


def read_npy(location: Location) -> np.ndarray:
    storage, name = open_parent(location)
    if not storage.stat(name):
        raise NotFound(f"There is no file at {storage.url}/{name}.")
    with open_cases(storage, name, Reading()) as cases:
        return np.asarray(cast(NamedArrays, cases).arrays[INPUTS][:])
