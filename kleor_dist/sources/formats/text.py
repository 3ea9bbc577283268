"""Opening a text file, which may be compressed."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import IO

import pyarrow as pa

from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_LINE
from kleor_dist.store.fs import Storage

_CODEC_MODULES = {"gz": "gzip", "bz2": "bz2", "xz": "lzma"}


@contextmanager
def open_bytes(storage: Storage, path: str) -> Iterator[IO[bytes]]:
    ending = path.rpartition(".")[2].lower()
    with storage.open(path) as file:
        if ending in _CODEC_MODULES:
            yield import_module(_CODEC_MODULES[ending]).open(file)
        else:
            yield pa.CompressedInputStream(file, "zstd") if ending == "zst" else file


@contextmanager
def open_lines(storage: Storage, path: str, encoding: str | None) -> Iterator[Iterator[str]]:
    codec = "utf-8-sig" if encoding in (None, "utf-8") else encoding
    try:
        with open_bytes(storage, path) as file, io.TextIOWrapper(file, codec, newline="") as text:
            yield _lines(text, path)
    except UnicodeError as error:
        raise InvalidInput(
            f"{path} is not {encoding or 'UTF-8'} text ({error}); give its encoding, such as "
            "cp1252 or utf-16 (--encoding)."
        ) from error


def _lines(text: IO[str], path: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise InvalidInput(f"{path}, line {number} exceeds the limit of {MAX_LINE >> 20} MiB.")
        yield line
