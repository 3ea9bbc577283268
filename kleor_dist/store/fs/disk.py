"""Storage on a POSIX file system, local or shared."""

import errno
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
from functools import partial
from glob import has_magic
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from kleor_dist.errors import KleorError, StorageError, printable
from kleor_dist.store.fs.base import Chunk, FileInfo
from kleor_dist.store.fs.patterns import ANY_FOLDERS, name_matches
from kleor_dist.store.fs.permissions import Access

DRAFT_PREFIX = ".draft-"
_FINE_TICK, _COARSE_TICK = 0.02, 2.0
_SMALL_FILE_BYTES = 120 * 2**10  # A larger buffer would be mapped afresh for each read.
_ABSENT = FileNotFoundError, NotADirectoryError


_RECOVERED = "lost+found"  # fsck's folder at the top of a file system, which only root can read
_NO_LINKS = errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS


class _Entry(NamedTuple):
    path: str
    real_path: str
    is_folder: bool


@dataclass(frozen=True)
class Disk:
    url: str
    is_store: bool = False  # Then all that is written gets the permissions of its top folder.
    widest: int = 0o666  # Otherwise, the mode of a new file before the umask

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

    def glob(self, pattern: str) -> dict[str, str]:
        # Not the standard `glob`, which passes over what it cannot read, and goes round loops.
        top = _Entry("", os.path.realpath(self.url), is_folder=True)
        return {each.path: each.real_path for each in self._matches([top], pattern.split("/"))}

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

    def read_small(self, path: str) -> bytes:
        """In half the system calls of `open` and `read`, each of which makes threads take turns."""
        try:
            descriptor = os.open(f"{self.url}/{path}", os.O_RDONLY)
            try:
                return b"".join(iter(partial(os.read, descriptor, _SMALL_FILE_BYTES), b""))
            finally:
                os.close(descriptor)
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
            except OSError as error:
                if error.errno not in _NO_LINKS:
                    raise
                raise StorageError(
                    f"The file system of {self.url} has no hard links, which a commit needs. Put "
                    "the store on another, or give a mounted bucket by its s3:// URL."
                ) from None
        return True

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            target = Path(self.url, path)
            with self._doing("delete", path):
                target.unlink(missing_ok=True)
            if path.count("/") > 1:
                with suppress(OSError):  # Only an emptied folder goes.
                    target.parent.rmdir()

    def free_bytes(self) -> float:
        return shutil.disk_usage(self._nearest_folder()).free

    def free_files(self) -> float:
        volume = os.statvfs(self._nearest_folder())
        # Btrfs counts no inodes, and CephFS says that -1 are free.
        return volume.f_favail if volume.f_files and volume.f_favail >= 0 else math.inf

    def make_folder(self, folder: str = "") -> None:
        with self._doing("write", folder):
            self._make_folder(Path(self.url, folder))

    def _matches(self, trail: list[_Entry], patterns: list[str]) -> Iterator[_Entry]:
        """Below the last of `trail`, which has the folders that lead there."""
        pattern, *rest = patterns
        if pattern == ANY_FOLDERS:
            yield from self._matches(trail, rest or ["*"])
            pattern, rest = "*", patterns
        for entry in self._entries(trail, pattern):
            if not rest:
                yield entry
            elif entry.is_folder:
                yield from self._matches([*trail, entry], rest)

    def _entries(self, trail: list[_Entry], pattern: str) -> Iterator[_Entry]:
        parent = trail[-1].path and f"{trail[-1].path}/"
        with self._doing("list", parent), suppress(*_ABSENT):
            if has_magic(pattern):
                found: list[os.DirEntry[str] | Path] = [*os.scandir(f"{self.url}/{parent}")]
            else:  # A folder may let one in to a name that one knows, without listing any.
                (known := Path(self.url, parent, pattern)).lstat()
                found = [known]
            for each in found:
                if not name_matches(each.name, pattern) or each.name == _RECOVERED:
                    continue
                path, real_path = parent + each.name, f"{trail[-1].real_path}/{each.name}"
                if each.is_symlink():
                    real_path = self._followed(path)
                    if any(Path(above.real_path).is_relative_to(real_path) for above in trail):
                        continue  # It leads back up, and so round and round.
                yield _Entry(path, real_path, each.is_dir())

    def _followed(self, link: str) -> str:
        with self._doing("follow the link", link):
            return os.path.realpath(f"{self.url}/{link}", strict=True)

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
        with self._doing("list", folder), suppress(*_ABSENT):
            return os.listdir(f"{self.url}/{folder}")
        return []

    @contextmanager
    def _doing(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except KleorError:
            raise
        except OSError as error:
            raise self._refusal(action, path, error) from error

    def _refusal(self, action: str, path: str, error: OSError) -> StorageError:
        return StorageError(
            f"Cannot {action} {printable(f'{self.url}/{path}')}: {error.strerror or error}. "
            "Mend that and run again."
        )

    @contextmanager
    def _draft(self, path: str, chunks: Iterable[Chunk]) -> Iterator[Path]:
        """A durable sibling of `path` with this content, for the caller to put in place."""
        target = Path(self.url, path)
        draft = target.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex}")
        try:
            with self._doing("write", path):
                self._make_folder(target.parent)
                access = Access.of(self.url if self.is_store else target)
                # Private at first, as whoever opens a file can go on reading it.
                private = partial(os.open, mode=0o600 if access else self.widest)
                with open(draft, "xb", opener=private) as file:
                    if access:
                        access.for_files.give(file.fileno())
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
                yield draft
                _sync_folder(target.parent)
        finally:
            with suppress(OSError):
                draft.unlink()

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            access = Access.of(self.url) if self.is_store else None
            folder.mkdir(exist_ok=True)
            if access:
                access.give(folder)
            _sync_folder(folder.parent)


def _info(status: os.stat_result) -> FileInfo:
    # ctime cannot be set back, so it shows a rewrite that kept the size and mtime.
    marks = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"
    return FileInfo(status.st_size, status.st_mtime, marks)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # CIFS and some others cannot sync a folder, nor need to.
            raise
    finally:
        os.close(descriptor)
