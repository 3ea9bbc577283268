"""Images in a tar archive: a WebDataset shard, or folders of classes."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import PurePosixPath
from typing import IO, Any, cast

from kleor_dist.schema.reading import Reading
from kleor_dist.sources.formats import is_image
from kleor_dist.sources.images import Entry, Images
from kleor_dist.store.fs import Storage

_MAX_FIELD_BYTES = 2**20


@contextmanager
def open_tar(storage: Storage, path: str, reading: Reading) -> Iterator[Images]:
    with storage.open(path) as file, tarfile.open(fileobj=file) as archive:
        entries = _entries(archive, path, reading)
        # `tarfile` takes a cut between two members for the end.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut short or damaged")
        yield Images(path, partial(iter, entries), reading)


def _entries(archive: tarfile.TarFile, path: str, reading: Reading) -> list[Entry]:
    """Consecutive members whose names agree up to the first dot are one sample: a WebDataset."""

    def read(member: tarfile.TarInfo) -> bytes:
        return cast(IO[bytes], archive.extractfile(member)).read()

    members = (m for m in archive if not (m.isdir() or PurePosixPath(m.name).name.startswith(".")))
    entries: list[Entry] = []
    seen: dict[tuple[bool, bool], set[str]] = defaultdict(set)  # by having images, and fields
    for key, sample in groupby(members, _sample_key):
        images, fields = [], dict[str, Any]()
        for member in sample:
            ending = PurePosixPath(member.name).name.partition(".")[2]
            if is_image(member.name):
                if member.issym() or not (member.isfile() or member.islnk()):
                    raise ValueError(f"{member.name} is not a file; pack it with tar --dereference")
                images += [member] * (reading.features in ((), (ending,)))
            elif member.isfile() and member.size <= _MAX_FIELD_BYTES:
                fields |= _fields(ending, read(member), reading)
        seen[bool(images), bool(fields)].add(key)
        for member in images:
            name = PurePosixPath(member.name)
            label = fields.get("cls", name.parent.name)
            defaults = {"ids": f"{path}/{name}"} | ({"labels": label} if label else {})
            named = {role: value for role, value in defaults.items() if role[:-1] not in fields}
            entry = Entry(
                f"{len(entries)}",
                f"{path}/{name}",
                partial(read, member),
                named | fields,
                member.size,
            )
            entries.append(entry)
    if parted := seen[False, True] & (seen[True, False] | seen[True, True]):
        raise ValueError(f"the members of {min(parted)} lie apart; pack it with tar --sort=name")
    return entries


def _sample_key(member: tarfile.TarInfo) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _fields(ending: str, content: bytes, reading: Reading) -> dict[str, Any]:
    if ending == "json":
        record = json.loads(content)
        keys = record if isinstance(record, dict) else ()
        return {key: record[key] for key in keys if reading.wants_field(key)}
    wanted = ending == "cls" or reading.wants_field(ending)
    return {ending: content.decode().strip()} if wanted else {}
