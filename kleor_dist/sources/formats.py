"""Which reader a file's name calls for. A reader's libraries are imported when it is needed."""

import pkgutil
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kleor_dist.errors import InvalidInput, KleorError
from kleor_dist.schema import Reading
from kleor_dist.sources.base import Cases
from kleor_dist.store.fs import Storage

IMAGES = "images"
EXPECTED = ".npy, .npz, zarr, Parquet, CSV, tar, TFRecord or image file"
_READ_ERRORS = (
    *(OSError, ValueError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error),
)


class Format(NamedTuple):
    ending: str
    kind: str  # The files of a source are of one kind.
    opener: str


_ZARR = Format(r"zarr", "arrays", "array_files:open_zarr")
_FORMATS = (
    # HEIC is listed so that a phone's photos are refused, and not passed over.
    Format(r"png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgp]m|hei[cf]", IMAGES, ""),
    Format(r"npy", "arrays", "array_files:open_npy"),
    Format(r"npz", "arrays", "array_files:open_npz"),
    _ZARR,
    Format(r"parquet|pq", "tables", "parquet_files:open_parquet"),
    Format(r"[ct]sv", "tables", "csv_files:open_csv"),
    Format(r"tar|tar\.gz|tgz", "tar archives", "tar_files:open_tar"),
    Format(r"tfrec(ords?)?(-\d+-of-\d+)?(\.gz)?", "TFRecords", "tfrecord_files:open_tfrecord"),
)
_PATTERNS = [(re.compile(rf"\.({each.ending})$", re.IGNORECASE), each) for each in _FORMATS]


def format_of(name: str) -> Format | None:
    return next((found for pattern, found in _PATTERNS if pattern.search(name)), None)


def is_image(name: str) -> bool:
    found = format_of(name)
    return found is not None and found.kind == IMAGES


def holds_arrays(name: str) -> bool:
    """A zarr folder may go by any name."""
    return (format_of(name) or _ZARR).kind == _ZARR.kind


@contextmanager
def open_cases(storage: Storage, file: str, reading: Reading) -> Iterator[Cases]:
    """Whatever the format's library raises while it is open becomes an error that names it."""
    opener = pkgutil.resolve_name(f"{__package__}.{(format_of(file) or _ZARR).opener}")
    try:
        with opener(storage, file, reading) as cases:
            yield cases
    except KleorError:
        raise
    except _READ_ERRORS as error:
        raise InvalidInput(f"Cannot read {storage.url}/{file}: {error}.") from error
