"""Files as a source: one, a folder, a glob pattern, or several of these."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from kleor_dist.arrays import digest, spans
from kleor_dist.errors import InvalidInput, KleorError, NotFound, SourceChanged
from kleor_dist.sources.base import Batch, Extent, ShardSize
from kleor_dist.sources.checks import check_inputs
from kleor_dist.sources.discovery import common_folder, find_files, plan_search
from kleor_dist.sources.formats import INPUTS, OpenFile, open_file
from kleor_dist.storage import Location, Storage, absolute, open_parent, open_storage

_READ_ERRORS = (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class FileReader:
    storage: Storage
    columns: dict[str, str]  # role -> name; a column named after its role may be absent

    def fingerprint(self, file: str) -> str:
        if info := self.storage.stat(file):
            return info.fingerprint
        return digest(sorted((path, i.fingerprint) for path, i in self.storage.walk(file).items()))

    def split(self, size: ShardSize, file: str, fingerprint: str) -> tuple["FilePart", ...]:
        with self.open(file) as opened:
            inputs = opened.arrays[INPUTS]
            (count, *shape), dtype = inputs.shape, inputs.dtype
        rows = size.rows_for(math.prod(shape) * dtype.itemsize)
        return tuple(
            FilePart(Extent(file, fingerprint, s.start, s.stop, rows, tuple(shape), dtype), self)
            for s in spans(count, -(-opened.stride // rows) * rows)
        )

    @contextmanager
    def open(self, file: str) -> Iterator[OpenFile]:
        wanted = {INPUTS, *self.columns.values()}
        with _naming_errors(self.storage, file), open_file(self.storage, file, wanted) as opened:
            self._check(file, opened)
            yield opened

    def _check(self, file: str, opened: OpenFile) -> None:
        required = {INPUTS, *(name for role, name in self.columns.items() if name != role)}
        if missing := required - set(opened.names):
            raise InvalidInput(
                f"{file} has no array named {min(missing)!r}; it has {opened.names}."
            )
        inputs = opened.arrays[INPUTS]
        check_inputs(inputs.shape, inputs.dtype, f"The inputs of {file}")
        for name, array in opened.arrays.items():
            if array.shape[:1] != inputs.shape[:1]:
                raise InvalidInput(
                    f"{file} has {inputs.shape[0]:,} inputs, but its {name!r} has shape "
                    f"{array.shape}; give one for each input."
                )


@dataclass(frozen=True)
class FilePart:
    extent: Extent
    reader: FileReader

    def read(self) -> Iterator[Batch]:
        extent, reader = self.extent, self.reader
        reader.storage.settle(extent.file)  # Before opening, which reads ahead.
        with reader.open(extent.file) as (_, arrays, _):
            for start in range(extent.start, extent.stop, extent.shard_rows):
                rows = slice(start, min(start + extent.shard_rows, extent.stop))
                columns = {
                    r: arrays[name][rows] for r, name in reader.columns.items() if name in arrays
                }
                yield Batch(start, arrays[INPUTS][rows], columns)
        if reader.fingerprint(extent.file) != extent.fingerprint:
            raise SourceChanged(f"{extent.file} changed while it was being read; run again.")


class FileSource:
    def __init__(
        self, locations: Sequence[Location], columns: dict[str, str], skip: str = ""
    ) -> None:
        """`skip` is the store's own URL, as it may lie in the source's folder."""
        self.locations = tuple(absolute(location) for location in locations)
        self._skip = skip
        self._searches = [plan_search(location) for location in self.locations]
        self._root = common_folder(self._searches)
        self._reader = FileReader(open_storage(f"{self._root}/"), columns)
        self.split = self._reader.split

    def list(self) -> dict[str, str]:
        urls = {url for search in self._searches for url in find_files(search, self._skip)}
        names = sorted(url[len(self._root) + 1 :] for url in urls)
        plain = self._reader.storage.stat_all(names)  # On S3, one listing and not a request each.
        return {
            name: plain[name].fingerprint if name in plain else self._reader.fingerprint(name)
            for name in names
        }

    def fetch(self, file: str, start: int, stop: int) -> np.ndarray:
        with self._reader.open(file) as opened:
            return np.asarray(opened.arrays[INPUTS][start:stop])


def read_npy(location: Location) -> np.ndarray:
    storage, name = open_parent(location)
    if not storage.stat(name):
        raise NotFound(f"There is no file at {storage.url}/{name}.")
    with _naming_errors(storage, name), open_file(storage, name, {INPUTS}) as opened:
        return np.asarray(opened.arrays[INPUTS][:])


@contextmanager
def _naming_errors(storage: Storage, file: str) -> Iterator[None]:
    try:
        yield
    except KleorError:
        raise
    except _READ_ERRORS as error:
        raise InvalidInput(f"Cannot read {storage.url}/{file}: {error}.") from error
