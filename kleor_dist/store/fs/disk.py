"""Storage on a POSIX file system, local or shared."""

import glob
import math
import mmap
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from kleor_dist.errors import StorageError
from kleor_dist.store.fs.base import Chunk, FileInfo

DRAFT_PREFIX = ".draft-"
_FINE_TICK, _COARSE_TICK = 0.02, 2.0
_ABSENT = FileNotFoundError, NotADirectoryError


@dataclass(frozen=True)
class Disk:
    url: str

    def stat(self, path: str) -> FileInfo | None:
        status = self._status(path)
        return _info(status) if status and stat.S_ISREG(status.st_mode) else None

    def stat_all(self, paths: Sequence[str]) -> dict[str, FileInfo]:
        return {path: info for path in paths if (info := self.stat(path))}

    def walk(self, folder: str = "") -> dict[str, FileInfo]:
        # Not `os.walk`, which passes over a folder that it cannot read.
        files, folders = {}, [f"{folder}/" if folder else ""]
        while folders:
            parent = folders.pop()
            for path in (parent + name for name in self._names(parent)):
                status = self._status(path)
                if status and stat.S_ISDIR(status.st_mode):
                    folders.append(f"{path}/")
                elif status and stat.S_ISREG(status.st_mode):
                    files[path] = _info(status)
        return files

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, root_dir=self.url, recursive=True)

    def is_empty(self) -> bool:
        names = self._names("")
        return not os.path.isfile(self.url) and all(n.startswith(DRAFT_PREFIX) for n in names)

    def settle(self, path: str) -> None:
        paths = [path] if self.stat(path) else self.walk(path)
        changed = max((each.st_ctime for each in map(self._status, paths) if each), default=0.0)
        # Two writes within one tick of the file system's clock would get the same times.
        tick = _COARSE_TICK if changed.is_integer() else _FINE_TICK
        time.sleep(min(tick, max(0, changed + tick - time.time())))

    def open(self, path: str) -> BinaryIO:
        try:
            return Path(self.url, path).open("rb")
        except FileNotFoundError:
            raise
        except OSError as error:
            raise self._refusal("read", path, error) from error

    def map(self, path: str) -> np.ndarray:
        with self.open(path) as file:
            if os.fstat(file.fileno()).st_size == 0:
                return np.frombuffer(b"", np.uint8)
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)

    def write(self, path: str, chunks: Iterable[Chunk]) -> None:
        with self._draft(path, chunks) as draft:
            draft.replace(Path(self.url, path))

    def create(self, path: str, content: bytes) -> bool:
        with self._draft(path, [content]) as draft:
            try:
                os.link(draft, Path(self.url, path))
            except FileExistsError:
                # NFS reports this too when it repeats a link that did succeed.
                return draft.stat().st_nlink == 2
        return True

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            target = Path(self.url, path)
            try:
                target.unlink(missing_ok=True)
            except OSError as error:
                raise self._refusal("delete", path, error) from error
            if path.count("/") > 1:
                with suppress(OSError):  # Only an emptied folder goes.
                    target.parent.rmdir()

    def free_bytes(self) -> float:
        return shutil.disk_usage(self._nearest_folder()).free

    def free_files(self) -> float:
        volume = os.statvfs(self._nearest_folder())
        return volume.f_favail if volume.f_files else math.inf  # Btrfs counts no inodes.

    def _nearest_folder(self) -> Path:
        root = Path(self.url)
        return next(path for path in (root, *root.parents) if path.exists())

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(f"{self.url}/{path}")
        except _ABSENT:
            return None
        except OSError as error:
            raise self._refusal("read", path, error) from error

    def _names(self, folder: str) -> list[str]:
        try:
            return os.listdir(f"{self.url}/{folder}")
        except _ABSENT:
            return []
        except OSError as error:
            raise self._refusal("list", folder, error) from error

    def _refusal(self, action: str, path: str, error: OSError) -> StorageError:
        return StorageError(
            f"Cannot {action} {self.url}/{path}: {error.strerror or error}. "
            "Mend that and run again."
        )

    @contextmanager
    def _draft(self, path: str, chunks: Iterable[Chunk]) -> Iterator[Path]:
        """A durable sibling of `path` with this content, for the caller to put in place."""
        target = Path(self.url, path)
        draft = target.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex}")
        try:
            _make_folder(target.parent)
            with draft.open("xb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            yield draft
            _sync_folder(target.parent)
        except OSError as error:
            raise self._refusal("write", path, error) from error
        finally:
            with suppress(OSError):
                draft.unlink()


def _info(status: os.stat_result) -> FileInfo:
    # ctime cannot be set back, so it shows a rewrite that kept the size and mtime.
    marks = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"
    return FileInfo(status.st_size, status.st_mtime, marks)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
