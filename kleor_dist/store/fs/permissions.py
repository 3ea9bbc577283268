"""Who may read what is written: never more people than could before."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kleor_dist.errors import StorageError


class Access(NamedTuple):
    mode: int
    group: int

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Access | None":
        try:
            status = os.stat(path)
        except FileNotFoundError:
            return None
        return cls(stat.S_IMODE(status.st_mode), status.st_gid)

    @property
    def for_files(self) -> "Access":
        return self._replace(mode=self.mode & 0o666)

    def give(self, target: int | os.PathLike[str]) -> None:
        """Whatever the umask is. Some file systems have no owners or modes to set."""
        mode = self.mode
        try:
            if os.stat(target).st_gid != self.group:
                os.chown(target, -1, self.group)
        except OSError:  # Its own group then gets no more than everyone does.
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        with suppress(OSError):
            os.chmod(target, mode)


def narrow_to_readers(folder: str, sources: Iterable[str] | None) -> None:
    """Shut the group or the others out of a folder, unless they can read all these paths.

    With None, who can read the source is unknown, so both are shut out.
    """
    own = os.stat(folder)
    mode = stat.S_IMODE(own.st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO if sources is None else 0)
    paths = [os.path.realpath(each) if os.path.islink(each) else each for each in sources or ()]
    # A folder on the way to a source shuts people out too; one that the store is in does already.
    nearest = (Path(each).resolve() for each in set(map(os.path.dirname, paths)))
    above = {up for near in nearest for up in (near, *near.parents)}
    for source in map(
        os.stat, [*paths, *map(str, above.difference(Path(folder).resolve().parents))]
    ):
        others = stat.S_IXOTH if stat.S_ISDIR(source.st_mode) else stat.S_IROTH
        group = others << 3 if source.st_gid == own.st_gid else others
        mode &= ~(0 if source.st_mode & others else stat.S_IRWXO)
        mode &= ~(0 if source.st_mode & group else stat.S_IRWXG)
    if mode != stat.S_IMODE(own.st_mode):
        try:
            os.chmod(folder, mode)
        except OSError as error:
            raise StorageError(
                f"More people can read {folder} than the source, and that cannot be changed "
                f"({error.strerror}). Put the store in a folder of your own."
            ) from error
