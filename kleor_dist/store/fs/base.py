"""What stores and sources need of a place that holds files."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np

Chunk = bytes | memoryview


class FileInfo(NamedTuple):
    size: int
    modified: float  # seconds, by the storage's clock
    fingerprint: str  # changes whenever the content may have


class Storage(Protocol):
    """Paths are relative and use `/`. Reading a missing file raises `FileNotFoundError`."""

    @property
    def url(self) -> str: ...

    def stat(self, path: str) -> FileInfo | None:
        """None unless `path` is a file."""

    def stat_all(self, paths: Sequence[str]) -> dict[str, FileInfo]:
        """Those of the paths that are files, in as few requests as may be."""

    def walk(self, folder: str = "") -> dict[str, FileInfo]:
        """Every file below a folder. Never a part of them: `gc` deletes by what it lists."""

    def glob(self, pattern: str) -> dict[str, str]:
        """All the files and folders that match, or an error; each with its `real_location`."""

    def is_empty(self) -> bool: ...

    def settle(self, path: str) -> None:
        """Wait until any further write at or below `path` would change a fingerprint."""

    def open(self, path: str) -> BinaryIO: ...

    def map(self, path: str) -> np.ndarray:
        """The file as read-only bytes, aligned to 64."""

    def write(self, path: str, chunks: Iterable[Chunk]) -> None:
        """Put a file in place, durably, and whole or not at all."""

    def create(self, path: str, content: bytes) -> bool:
        """As `write`, if the file is absent. Of racing callers, exactly one gets True."""

    def delete(self, paths: Iterable[str]) -> None: ...

    def free_bytes(self) -> float: ...

    def free_files(self) -> float: ...


def read_bytes(storage: Storage, path: str) -> bytes:
    with storage.open(path) as file:
        return file.read()
