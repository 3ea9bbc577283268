"""Which reader a file's name calls for. A reader's libraries are imported when it is needed."""

import lzma
import pkgutil
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kleor_dist.errors import InvalidInput, KleorError
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import Reader
from kleor_dist.store.fs import Storage

IMAGES, ARRAYS, TABLES = "images", "arrays", "tables"
EXPECTED = ".npy, .npz, zarr, Parquet, CSV, JSON Lines, tar, TFRecord or image file"
_READ_ERRORS = (
    *(OSError, ValueError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


class Format(NamedTuple):
    ending: str
    kind: str  # The files of a source are of one kind.
    opener: str


_COMPRESSED = r"(\.(gz|bz2|xz|zst))?"
_SHARD_NUMBER = r"-\d+-of-\d+"
FORMATS = {
    # HEIC is listed so that a phone's photos are refused, and not passed over.
    "image": Format(r"\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|avif|p[bgp]m|hei[cf])", IMAGES, ""),
    "npy": Format(r"\.npy", ARRAYS, "arrays:open_npy"),
    "npz": Format(r"\.npz", ARRAYS, "arrays:open_npz"),
    "zarr": Format(r"\.zarr", ARRAYS, "zarr:open_zarr"),
    # In `.parquet.gzip`, the codec is that of the pages, and the file is plain Parquet.
    "parquet": Format(
        r"\.(parquet|parq|pq)(\.(gzip|snappy|zstd))?", TABLES, "parquet:open_parquet"
    ),
    "csv": Format(rf"\.[ct]sv({_SHARD_NUMBER})?{_COMPRESSED}", TABLES, "csv:open_csv"),
    "jsonl": Format(
        rf"\.(jsonl|ndjson)({_SHARD_NUMBER})?{_COMPRESSED}", TABLES, "jsonl:open_jsonl"
    ),
    "tar": Format(r"\.(tar(\.(gz|bz2|xz))?|tgz)", "tar archives", "tar:open_tar"),
    # TensorFlow's shards often have no ending. Checksums refuse any such file that is not one.
    "tfrecord": Format(
        rf"(\.(tfrec|(tf)?records?)({_SHARD_NUMBER})?|(^|/)[^./]+{_SHARD_NUMBER})(\.gz)?",
        "TFRecords",
        "tfrecord:open_tfrecord",
    ),
}
_PATTERNS = [(re.compile(rf"{each.ending}$", re.IGNORECASE), each) for each in FORMATS.values()]
_BARE_SHARD = re.compile(rf"(^|/)[^./]+{_SHARD_NUMBER}(\.gz)?$")


def format_of(name: str, given: str | None = None) -> Format | None:
    """`given` is the user's format, for the names that do not tell."""
    found = next((each for pattern, each in _PATTERNS if pattern.search(name)), None)
    return FORMATS[given] if given and (found is None or _BARE_SHARD.search(name)) else found


def is_image(name: str) -> bool:
    return format_of(name) is FORMATS["image"]


def reader_format(name: str, reading: Reading) -> Format:
    """A zarr folder may go by any name."""
    return format_of(name, reading.format) or FORMATS["zarr"]


@contextmanager
def open_reader(storage: Storage, file: str, reading: Reading) -> Iterator[Reader]:
    """Whatever the format's library raises while it is open becomes an error that names it."""
    opener = pkgutil.resolve_name(f"{__package__}.{reader_format(file, reading).opener}")
    try:
        with opener(storage, file, reading) as reader:
            yield reader
    except KleorError:
        raise
    except _READ_ERRORS as error:
        raise InvalidInput(f"Cannot read {storage.url}/{file}: {error}.") from error
