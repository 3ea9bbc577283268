"""Storage in an S3 bucket. Endpoint and credentials come from the usual `AWS_*` variables."""

import io
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from glob import has_magic
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import numpy as np
import obstore
from fsspec.utils import glob_translate
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from kleor_dist.arrays import aligned_empty
from kleor_dist.errors import StorageError
from kleor_dist.store.fs.base import Chunk, FileInfo, read_bytes

_READ_BYTES = 2**20
_MOST_SINGLE_REQUESTS = 16


@lru_cache(maxsize=16)
def _connect(url: str) -> S3Store:
    return S3Store.from_url(url)


@dataclass(frozen=True)
class Bucket:
    url: str

    @property
    def client(self) -> S3Store:
        return _connect(self.url)

    def stat(self, path: str) -> FileInfo | None:
        try:
            with self._reaching(path):
                return _info(self.client.head(path))
        except FileNotFoundError:
            return None

    def stat_all(self, paths: Sequence[str]) -> dict[str, FileInfo]:
        if len(paths) <= _MOST_SINGLE_REQUESTS:
            return {path: info for path in paths if (info := self.stat(path))}
        folders = {path.rpartition("/")[0] for path in paths}
        listing = self.walk(posixpath.commonpath(folders))
        return {path: listing[path] for path in paths if path in listing}

    def walk(self, folder: str = "") -> dict[str, FileInfo]:
        with self._reaching(folder):
            return {each["path"]: _info(each) for each in self.client.list(folder).collect()}

    def glob(self, pattern: str) -> list[str]:
        fixed_folders = takewhile(lambda name: not has_magic(name), pattern.split("/")[:-1])
        paths = map(PurePosixPath, self.walk("/".join(fixed_folders)))
        candidates = {str(each) for path in paths for each in (path, *path.parents[:-1])}
        return list(filter(re.compile(glob_translate(pattern)).match, candidates))

    def is_empty(self) -> bool:
        with self._reaching(""):
            return not next(iter(self.client.list(chunk_size=1)), None)

    def settle(self, path: str) -> None:
        """An ETag changes with every write, however soon it follows the last."""

    def open(self, path: str) -> BinaryIO:
        with self._reaching(path):
            size = self.client.head(path)["size"]
        return io.BufferedReader(_RangeReader(self, path, size), _READ_BYTES)

    def map(self, path: str) -> np.ndarray:
        with self._reaching(path):
            response = self.client.get(path)
            content, filled = aligned_empty((response.meta["size"],), np.uint8), 0
            for chunk in response.stream(_READ_BYTES):
                content[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
                filled += len(chunk)
        content.flags.writeable = False
        return content[:filled]

    def write(self, path: str, chunks: Iterable[Chunk]) -> None:
        with (
            self._reaching(path),
            obstore.open_writer(self.client, path, max_concurrency=2) as file,
        ):
            for chunk in chunks:
                file.write(bytes(chunk))

    def create(self, path: str, content: bytes) -> bool:
        with self._reaching(path):
            try:
                self.client.put(path, content, mode="create")
            except AlreadyExistsError:
                # A retry after a lost reply collides with its own first attempt. And S3 refuses
                # a write that overlaps a rival's, which may not have landed yet.
                return bool(self.stat(path)) and read_bytes(self, path) == content
        return True

    def delete(self, paths: Iterable[str]) -> None:
        with self._reaching(""):
            self.client.delete(list(paths))

    def free_bytes(self) -> float:
        return math.inf

    def free_files(self) -> float:
        return math.inf

    def read_range(self, path: str, start: int, stop: int) -> memoryview:
        with self._reaching(path):
            return memoryview(self.client.get_range(path, start=start, end=stop))

    @contextmanager
    def _reaching(self, path: str) -> Iterator[None]:
        try:
            yield
        except BaseError as error:
            reason = str(error).partition("\n")[0]
            raise StorageError(
                f"Cannot use {self.url}/{path}; check the bucket and the AWS_* variables: {reason}"
            ) from error


def _info(meta: Any) -> FileInfo:
    return FileInfo(meta["size"], meta["last_modified"].timestamp(), meta["e_tag"].strip('"'))


class _RangeReader(io.RawIOBase):
    """obstore's own reader is not an `io` file, which NumPy and zipfile need."""

    def __init__(self, bucket: Bucket, path: str, size: int) -> None:
        self._bucket, self._path, self._size, self._position = bucket, path, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        if self._position == 0:  # One request, which no overwrite can split.
            content = self._bucket.map(self._path)
            self._position = len(content)
            return content.tobytes()
        return self.read(max(0, self._size - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._size - self._position))
        if count:
            buffer[:count] = self._bucket.read_range(
                self._path, self._position, self._position + count
            )
            self._position += count
        return count
