"""Images in a tar archive: a WebDataset shard, or folders of classes."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any, cast

from kleor_dist.schema import Reading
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
    """Members whose names agree up to the first dot are one sample, as in WebDataset."""

    def read(member: tarfile.TarInfo) -> bytes:
        return cast(IO[bytes], archive.extractfile(member)).read()

    images, samples = [], defaultdict[PurePosixPath, dict[str, Any]](dict)
    for member in archive:
        name = PurePosixPath(member.name)
        if member.isdir() or name.name.startswith("."):
            continue
        stem, _, ending = name.name.partition(".")
        fields = samples[name.with_name(stem)]
        if is_image(name.name):
            if member.issym() or not (member.isfile() or member.islnk()):
                raise ValueError(f"{name} is not a file; pack it with tar --dereference")
            if reading.features in ((), (ending,)):
                images.append((member, name, fields))
        elif member.isfile() and member.size <= _MAX_FIELD_BYTES:
            fields |= _fields(ending, read(member), reading)

    entries: list[Entry] = []
    for member, name, fields in images:
        label = fields.get("cls", name.parent.name)
        defaults = {"ids": f"{path}/{name}"} | ({"labels": label} if label else {})
        named = {key: value for key, value in defaults.items() if key[:-1] not in fields} | fields
        entries.append(Entry(f"{len(entries)}", f"{path}/{name}", partial(read, member), named))
    return entries


def _fields(ending: str, content: bytes, reading: Reading) -> dict[str, Any]:
    if ending == "json":
        record = json.loads(content)
        keys = record if isinstance(record, dict) else ()
        return {key: record[key] for key in keys if reading.has_role(key)}
    wanted = ending == "cls" or reading.has_role(ending)
    return {ending: content.decode().strip()} if wanted else {}
