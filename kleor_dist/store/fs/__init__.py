"""Files on a file system or in an S3 bucket, behind one interface."""

import os

from kleor_dist.errors import InvalidInput, printable, requiring
from kleor_dist.store.fs.base import Chunk, FileInfo, Storage, read_bytes
from kleor_dist.store.fs.disk import Disk

__all__ = [
    "Chunk",
    "FileInfo",
    "Location",
    "Storage",
    "absolute",
    "open_parent",
    "open_storage",
    "open_store",
    "read_bytes",
    "real_location",
    "require_plain_key",
    "require_utf8",
]

Location = str | os.PathLike[str]


def absolute(location: Location) -> str:
    """The location as workers, which may run in another directory, must be told it."""
    if not isinstance(location, str | os.PathLike):
        raise InvalidInput(f"Expected a path or an s3:// URL, not {type(location).__name__}.")
    text = os.fspath(location)
    if text.startswith("s3:/") and "://" not in text:
        raise InvalidInput(f"{text} lacks a slash; write s3://BUCKET/PATH.")
    if "://" not in text:
        text = os.path.abspath(os.path.expanduser(text))
    require_utf8(text)
    if text.startswith("s3://"):
        if not text.removeprefix("s3://").partition("/")[0]:
            raise InvalidInput(f"{text} names no bucket; write s3://BUCKET/PATH.")
        return text.rstrip("/")
    if "://" in text:
        raise InvalidInput(f"{text} is not supported; use a path or an s3:// URL.")
    return text


def require_utf8(name: str) -> None:
    """A store records names as text."""
    if printable(name) != name:
        raise InvalidInput(f"The name of {printable(name)} is not UTF-8; rename it.")


def real_location(url: str) -> str:
    """With every link followed, so that one file has one name."""
    return url if url.startswith("s3://") else os.path.realpath(url)


def open_storage(location: Location) -> Storage:
    url = absolute(location)
    if not url.startswith("s3://"):
        return Disk(url)
    with requiring("s3", f"Reading {url}"):
        from kleor_dist.store.fs.bucket import Bucket
    return Bucket(url)


def require_plain_key(url: str) -> None:
    """Of a place to write to. Some servers tidy a key, so that it would have two names."""
    if url.startswith("s3://") and {"", ".", ".."} & set(url.split("/")[2:]):
        raise InvalidInput(f"{url} has an empty or dotted part; write it without //, . or ..")


def open_store(location: Location) -> Storage:
    storage = open_storage(location)
    require_plain_key(storage.url)
    return Disk(storage.url, is_store=True) if isinstance(storage, Disk) else storage


def open_parent(location: Location) -> tuple[Storage, str]:
    """The folder that holds a file, and the file's name."""
    folder, _, name = absolute(location).rpartition("/")
    return open_storage(f"{folder}/"), name
