"""Storage in an S3 bucket. A key is any text: nothing in it is read as part of a URL."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from glob import has_magic
from itertools import chain, islice, takewhile
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from botocore.exceptions import BotoCoreError, ClientError

from kleor_dist.arrays import aligned_empty, spans
from kleor_dist.errors import SourceChanged, StorageError
from kleor_dist.store.fs.base import Chunk, FileInfo, read_bytes
from kleor_dist.store.fs.patterns import path_matches
from kleor_dist.store.fs.s3_clients import client_for

_READ_BYTES = 2**20
_PART_BYTES = 2**24  # of one request, so that a slow or broken one costs little
_PARALLEL_REQUESTS = 4
_DOWNLOAD_ATTEMPTS = 3
_MOST_SINGLE_REQUESTS = 16
_MOST_DELETIONS = 1000  # in one request


class _ConditionFailed(SourceChanged):
    """The object is not as a request required: absent, or the one that was being read."""


class _Range(NamedTuple):
    content: bytes
    size: int  # of the whole object
    etag: str


@dataclass(frozen=True)
class Bucket:
    url: str

    def stat(self, path: str) -> FileInfo | None:
        try:
            found = self._request("head_object", path)
        except FileNotFoundError:
            return None
        modified = parsedate_to_datetime(found["LastModified"]).timestamp()
        return FileInfo(found["ContentLength"], modified, found["ETag"].strip('"'))

    def stat_all(self, paths: Sequence[str]) -> dict[str, FileInfo]:
        if len(paths) <= _MOST_SINGLE_REQUESTS:
            return {path: info for path in paths if (info := self.stat(path))}
        # Only from the first to the last, or each group of a large folder would list all of it.
        first, last = min(paths), max(paths)
        prefix = os.path.commonprefix([first, last])  # noqa: RUF071  # Keys are plain text.
        following = self._files(prefix, after=first[:-1])
        listing = dict(takewhile(lambda each: each[0] <= last, following))
        return {path: listing[path] for path in paths if path in listing}

    def walk(self, folder: str = "") -> dict[str, FileInfo]:
        return dict(self._files(folder and f"{folder}/"))

    def glob(self, pattern: str) -> dict[str, str]:
        fixed = "".join(takewhile(lambda letter: not has_magic(letter), pattern))
        paths = {path for path, _ in self._files(fixed)}
        folders = {path.rpartition("/")[0] for path in paths}
        paths.update(f[:n] for f in folders for n, letter in enumerate(f"{f}/") if letter == "/")
        return {p: f"{self.url}/{p}" for p in paths if p and path_matches(p, pattern)}

    def names(self, folder: str) -> list[str]:
        """Of the files and folders directly in a folder."""
        start = self._key(folder and f"{folder}/")
        keys = [
            each.get("Key") or each["Prefix"]
            for page in self._pages(Prefix=start, Delimiter="/")
            for each in (*page.get("Contents", ()), *page.get("CommonPrefixes", ()))
        ]
        return [name for key in keys if (name := key.removeprefix(start).rstrip("/"))]

    def is_empty(self) -> bool:
        return not any(self._files("", page_keys=_MOST_SINGLE_REQUESTS))

    def settle(self, path: str) -> None:
        """An ETag changes with every write, however soon it follows the last."""

    def open(self, path: str) -> BinaryIO:
        first = self.read_range(path, slice(0, _READ_BYTES))
        if len(first.content) == first.size:
            return io.BytesIO(first.content)
        return io.BufferedReader(_RangeReader(self, path, first), _READ_BYTES)

    def map(self, path: str) -> np.ndarray:
        first = self.read_range(path, slice(0, _PART_BYTES))
        content, done = aligned_empty((first.size,), np.uint8), len(first.content)
        content.data[:done] = first.content
        self.read_into(content.data[done:], path, done, first.etag)
        content.flags.writeable = False
        return content

    def write(self, path: str, chunks: Iterable[Chunk]) -> None:
        parts = _in_parts(chunks)
        if len(opening := list(islice(parts, 2))) < 2:
            self._request("put_object", path, Body=b"".join(opening))
            return
        number = self._request("create_multipart_upload", path)["UploadId"]
        request = partial(self._request, path=path, UploadId=number)

        def send(part: tuple[int, bytes]) -> dict[str, Any]:
            reply = request("upload_part", PartNumber=part[0], Body=part[1])
            return {"PartNumber": part[0], "ETag": reply["ETag"]}

        try:
            waiting, sent = enumerate(chain(opening, parts), 1), list[dict[str, Any]]()
            with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
                while wave := list(islice(waiting, _PARALLEL_REQUESTS)):
                    sent += pool.map(send, wave)
            request("complete_multipart_upload", MultipartUpload={"Parts": sent})
        except BaseException:
            with suppress(OSError):
                request("abort_multipart_upload")
            raise

    def create(self, path: str, content: bytes) -> bool:
        try:
            self._request("put_object", path, Body=content, IfNoneMatch="*")
        except _ConditionFailed:
            # A retry after a lost reply collides with its own first attempt. And S3 refuses
            # a write that overlaps a rival's, which may not have landed yet.
            return bool(self.stat(path)) and read_bytes(self, path) == content
        return True

    def delete(self, paths: Iterable[str]) -> None:
        keys = [{"Key": self._key(path)} for path in paths]
        for batch in spans(len(keys), _MOST_DELETIONS):
            reply = self._request("delete_objects", Delete={"Objects": keys[batch], "Quiet": True})
            for refusal in reply.get("Errors", ()):
                raise StorageError(
                    f"Cannot delete s3://{self._name}/{refusal['Key']}: {refusal.get('Message')}."
                )

    def free_bytes(self) -> float:
        return math.inf

    def free_files(self) -> float:
        return math.inf

    def read_range(self, path: str, span: slice, etag: str = "") -> _Range:
        """With an ETag, of that very object: two ranges must not come from two of one name."""
        options = {"Range": f"bytes={span.start}-{span.stop - 1}"} | (
            {"IfMatch": etag} if etag else {}
        )

        def download() -> _Range:
            try:
                reply = self._request("get_object", path, **options)
            except EOFError:  # An empty object has no range.
                return _Range(b"", 0, "")
            content = reply["Body"].read()
            size = reply.get("ContentRange", "").rpartition("/")[2] or len(content)
            return _Range(content, int(size), reply["ETag"])

        # botocore repeats a request that fails, but not a download that breaks off.
        for _ in range(_DOWNLOAD_ATTEMPTS - 1):
            with suppress(BotoCoreError):
                return download()
        with self._reaching(path):
            return download()

    def read_into(self, buffer: memoryview, path: str, start: int, etag: str) -> None:
        def fill(span: slice) -> None:
            wanted = slice(start + span.start, start + span.stop)
            buffer[span] = self.read_range(path, wanted, etag).content

        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            list(pool.map(fill, spans(len(buffer), _PART_BYTES)))

    @property
    def _name(self) -> str:
        return self.url.removeprefix("s3://").partition("/")[0]

    def _key(self, path: str) -> str:
        return f"{self.url}/{path}".removeprefix(f"s3://{self._name}/")

    def _files(
        self, prefix: str, after: str = "", page_keys: int = 1000
    ) -> Iterator[tuple[str, FileInfo]]:
        """In order. Consoles mark a folder by a key that ends in a slash, which is no file."""
        root, start = self._key(""), {"StartAfter": self._key(after)} if after else {}
        for page in self._pages(Prefix=root + prefix, MaxKeys=page_keys, **start):
            for each in page.get("Contents", ()):
                if not each["Key"].endswith("/"):
                    modified = datetime.fromisoformat(each["LastModified"]).timestamp()
                    info = FileInfo(each["Size"], modified, each["ETag"].strip('"'))
                    yield each["Key"].removeprefix(root), info

    def _pages(self, **options: Any) -> Iterator[Any]:
        while True:
            yield (page := self._request("list_objects_v2", **options))
            if not page["IsTruncated"]:
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _request(self, operation: str, path: str | None = None, **options: Any) -> Any:
        key = {} if path is None else {"Key": self._key(path)}
        with self._reaching(path or ""):
            return getattr(client_for(self._name), operation)(Bucket=self._name, **key, **options)

    @contextmanager
    def _reaching(self, path: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            url, reason = f"{self.url}/{path}", " ".join(str(error).split())
            match error.response["Error"].get("Code") if isinstance(error, ClientError) else None:
                case "404" | "NoSuchKey":
                    raise FileNotFoundError(url) from None
                case "InvalidRange":
                    raise EOFError(url) from None
                case "PreconditionFailed" | "ConditionalRequestConflict":
                    raise _ConditionFailed(f"{url} changed while it was being read.") from None
            raise StorageError(
                f"Cannot use {url}; check the bucket, your rights and the AWS_* variables: {reason}"
            ) from error


def _in_parts(chunks: Iterable[Chunk]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        for span in spans(len(chunk), _PART_BYTES):
            pending += chunk[span]
            if len(pending) >= _PART_BYTES:
                yield bytes(pending[:_PART_BYTES])
                del pending[:_PART_BYTES]
    if pending:
        yield bytes(pending)


class _RangeReader(io.RawIOBase):
    """An object as a file that can seek, which NumPy, Parquet and zipfile need."""

    def __init__(self, bucket: Bucket, path: str, first: _Range) -> None:
        self._bucket, self._path, self._first, self._position = bucket, path, first, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._first.size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._first.size - self._position)) or b""

    def readinto(self, buffer: Any) -> int:
        start = self._position
        wanted = memoryview(buffer).cast("B")[: max(0, self._first.size - start)]
        held = self._first.content[start : start + len(wanted)]
        wanted[: len(held)] = held
        self._bucket.read_into(wanted[len(held) :], self._path, start + len(held), self._first.etag)
        self._position += len(wanted)
        return len(wanted)
