"""Files as a source: one, a folder, a glob pattern, or several of these."""

import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack, cast

import numpy as np
from msgspec.structs import replace

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput, NotFound, printable
from kleor_dist.options import FileOptions, checked, takes
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.given import as_role_values, is_npy_path
from kleor_dist.schema.reading import Reading
from kleor_dist.sources import discovery
from kleor_dist.sources.base import (
    Extent,
    Part,
    Reader,
    ShardSize,
    Survey,
    batches_at,
    without_images,
)
from kleor_dist.sources.changes import require_same, unchanged
from kleor_dist.sources.folder_keys import open_with_keys
from kleor_dist.sources.formats import ARRAYS, FORMATS, TABLES, is_image, open_reader, reader_format
from kleor_dist.sources.formats.arrays import INPUTS, NamedArrays
from kleor_dist.sources.image_folders import Grouping, ImageFolder, class_folders, image_files
from kleor_dist.sources.images import Images
from kleor_dist.store.fs import (
    FileInfo,
    Location,
    Storage,
    absolute,
    open_parent,
    open_storage,
    require_utf8,
)
from kleor_dist.store.fs.disk import Disk


class Files:
    """Files of cases or queries, with what their names and contents do not tell.

    Example:
        >>> _ = Path("loans.data").write_text("25, 3100, no\\n41, -9, yes\\n33, 5200, yes\\n")
        >>> files = kd.Files("loans.data", format="csv", header=["age", "pay", "ok"], missing=[-9])
        >>> kd.build_index(files, "from-files.zarr", targets="ok").cases([1]).tolist()
        [[41.0, nan]]
    """

    @takes(FileOptions)
    def __init__(
        self, source: Location | Sequence[Location], **options: Unpack[FileOptions]
    ) -> None:
        """Nothing is read until the files are indexed or explained.

        Args:
            source: A file, a folder, a glob pattern, or a list of these.
            {options}

        Raises:
            InvalidInput: An option's value cannot be used.
        """
        self.locations = [source] if isinstance(source, str | os.PathLike) else list(source)
        checked(FileOptions, options)
        self.options = options

    def __repr__(self) -> str:
        given = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"Files({self.locations!r}{given})"


def describe_file(storage: Storage, file: str) -> FileInfo:
    """A zarr folder counts as one file."""
    if info := storage.stat(file):
        return info
    parts = storage.walk(file)
    marks = digest(sorted((path, info.fingerprint) for path, info in parts.items()))
    return FileInfo(sum(info.size for info in parts.values()), 0.0, marks)


@dataclass(frozen=True)
class _Surveyor:
    storage: Storage
    reading: Reading

    def __call__(self, file: str) -> Survey:
        with open_with_keys(self.storage, file, self.reading) as reader:
            return reader.survey()


@dataclass(frozen=True)
class FilePart:
    extent: Extent
    storage: Storage
    size: int | None  # as it was listed; None if only the driver is to check the file

    def read(self, reading: Reading) -> Iterator[RawBatch]:
        extent, storage = self.extent, self.storage
        with ExitStack() as stack:
            if self.size is not None:
                storage.settle(extent.file)  # Before opening, which reads ahead.
                describe = partial(describe_file, storage, extent.file)
                stack.enter_context(
                    unchanged({extent.file: self.size}, lambda: {extent.file: describe()})
                )
            reader = stack.enter_context(open_with_keys(storage, extent.file, reading))
            yield from reader.batches(extent.start, extent.stop, extent.shard_rows)


class FileSource:
    def __init__(
        self,
        locations: Sequence[Location],
        reading: Reading,
        skip: str = "",
        grouping: Grouping | None = None,
    ) -> None:
        """`skip` is the URL of the store, as it may lie in the source's folder."""
        self.locations = tuple(absolute(location) for location in locations)
        self.reading = reading
        self.passed_over: dict[str, str] = {}
        self._skip, self._grouping = skip, grouping or Grouping()
        expanded = [each for place in self.locations for each in discovery.expand_braces(place)]
        self._searches = [discovery.plan_search(each, reading.format) for each in expanded]
        self._root = discovery.common_folder(self._searches)
        self._storage = open_storage(f"{self._root}/")
        self._listed: dict[str, FileInfo] = {}
        self._folder: ImageFolder | None = None

    @property
    def surveys_on_workers(self) -> bool:
        return self._folder is None

    @property
    def survey(self) -> Callable[[str], Survey]:
        return self._folder.survey if self._folder else _Surveyor(self._storage, self.reading)

    def split(self, size: ShardSize, file: str, fingerprint: str, survey: Survey) -> Sequence[Part]:
        if self._folder:
            return self._folder.split(size, file, fingerprint, survey)
        extents = survey.extents(size, file, fingerprint)
        sizes: Sequence[int | None] = [self._listed[file].size] * len(extents)
        if reader_format(file, self.reading) is FORMATS["zarr"] and len(extents) > 1:
            # Checking one lists all its chunks, which is too slow to do for every part.
            self._storage.settle(file)
            sizes = [sizes[0], *[None] * (len(extents) - 1)]
        return [
            FilePart(each, self._storage, own) for each, own in zip(extents, sizes, strict=True)
        ]

    def list(self) -> dict[str, str]:
        found = self._find()
        plain = self._storage.stat_all(found)  # On S3, one listing and not a request each.
        held = [name for name in found if self._holds_cases(name, plain)]
        names, strays = discovery.of_one_kind(held, self._root, self.reading)
        if not names:
            raise NotFound(f"{self._root}/{found[0]} is a folder with no file that can be read.")
        kind = reader_format(names[0], self.reading).kind
        self.passed_over |= dict.fromkeys(strays, f"most of the files are {kind}")
        self._listed = self._describe(names, plain)
        if is_image(names[0]):
            return self._list_images()
        if (
            kind in (ARRAYS, TABLES)
            and reader_format(names[0], self.reading) is not FORMATS["parquet"]
        ):
            self.reading = without_images(self.reading)
        else:
            with open_reader(self._storage, names[0], self.reading) as reader:
                self._settle_shape(reader)
        return {name: info.fingerprint for name, info in self._listed.items()}

    def require_unchanged(self, files: Iterable[str]) -> None:
        """Since they were listed. Workers compare only what they see for themselves."""
        names = [
            n for file in files for n in (self._folder.images(file) if self._folder else [file])
        ]
        now = self._describe(names, self._storage.stat_all(names))
        require_same({name: self._listed[name] for name in names}, now)

    def local_paths(self) -> Sequence[str] | None:
        """The files that were listed, and the folders that were searched; None in a bucket."""
        if not isinstance(self._storage, Disk):
            return None
        searched = [search.folder or "/" for search in self._searches if not search.literal]
        return [*searched, *(f"{self._root}/{name}" for name in self._listed)]

    def has(self, file: str) -> bool:
        return bool(self._storage.stat(file)) or not open_storage(f"{self._root}/{file}").is_empty()

    def fetch(self, file: str, shards: Sequence[slice]) -> Iterator[RawBatch | None]:
        with open_with_keys(self._storage, file, self.reading) as reader:
            yield from batches_at(reader, shards)

    def fetch_images(self, file: str, names: Sequence[str]) -> dict[str, Any]:
        """Reads only these images of a file, or of a group of image files."""
        if is_image(file):
            return image_files(self._storage, dict.fromkeys(names, ""), self.reading).pick(names)
        with open_reader(self._storage, file, self.reading) as reader:
            return reader.pick(names) if isinstance(reader, Images) else {}

    def _named(self, url: str) -> str:
        return url[len(self._root) + 1 :]

    def _find(self) -> Sequence[str]:
        real_locations: dict[str, str] = {}
        for search in self._searches:
            urls, passed_over = discovery.find_files(search, self._skip, self.reading.format)
            real_locations |= {self._named(url): real for url, real in urls.items()}
            self.passed_over |= {printable(self._named(u)): why for u, why in passed_over.items()}
        for name in real_locations:
            require_utf8(name)
        names, repeats = discovery.each_once(real_locations)
        self.passed_over |= {name: f"the same file as {own}" for name, own in repeats.items()}
        return names

    def _describe(self, names: Sequence[str], plain: Mapping[str, FileInfo]) -> dict[str, FileInfo]:
        return {name: plain.get(name) or describe_file(self._storage, name) for name in names}

    def _list_images(self) -> dict[str, str]:
        whole = [each.folder for each in self._searches if each.pattern == discovery.EVERYTHING]
        labels = class_folders(
            [*self._listed], [self._named(folder) for folder in whole], self.reading
        )
        self._settle_shape(image_files(self._storage, labels, self.reading))
        self._folder = ImageFolder(
            self._storage, self.reading, self._listed, labels, self._grouping
        )
        return self._folder.fingerprints

    def _holds_cases(self, name: str, files: Container[str]) -> bool:
        """A zarr folder does, but not the folder of parts that Spark calls `table.parquet`."""
        if name in files or reader_format(name, self.reading) is FORMATS["zarr"]:
            return True
        if not self._storage.walk(name):
            raise InvalidInput(f"{self._root}/{name} is an empty folder.")
        return False

    def _settle_shape(self, reader: Reader) -> None:
        if isinstance(reader, Images):
            self.reading = replace(self.reading, image_shape=reader.settled_shape())
        else:
            self.reading = without_images(self.reading)


def sort_roles(roles: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    """Tell the names of columns from values, which may be in a .npy file."""
    named, given = {}, {}
    for role, value in roles.items():
        if is_npy_path(value) or not isinstance(value, str | None):
            given[role] = as_role_values(_read_npy(value) if is_npy_path(value) else value, role)
        else:
            named[role] = (value or role).strip()
    return named, given


def _read_npy(location: Location) -> np.ndarray:
    storage, name = open_parent(location)
    if not storage.stat(name):
        raise NotFound(f"There is no file at {storage.url}/{name}.")
    with open_reader(storage, name, Reading()) as reader:
        return np.asarray(cast(NamedArrays, reader).arrays[INPUTS][:])
