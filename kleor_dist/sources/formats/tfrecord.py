"""TFRecord files of `tf.train.Example`: an encoded image in each, or else a table's row."""

import gzip
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, cast

import google_crc32c
import pyarrow as pa

from kleor_dist.errors import requiring
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.base import Reader
from kleor_dist.sources.images import Entry, Images
from kleor_dist.sources.tables import RecordReader
from kleor_dist.store.fs import Storage

Record = dict[str, Any]
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")


@contextmanager
def open_tfrecord(storage: Storage, path: str, reading: Reading) -> Iterator[Reader]:
    with storage.open(path) as raw:
        file = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if path.endswith(".gz") else raw
        first = next(_records(file), {})
        keys = [key for key in reading.features or first if _is_image(first.get(key))]
        if len(keys) > 1:
            raise ValueError(f"{keys} all hold images; choose one with features (--features)")
        if keys:
            yield Images(path, partial(_entries, file, path, keys[0], reading), reading)
        else:
            yield _RecordTable(path, reading, file)


class _RecordTable(RecordReader):
    def __init__(self, name: str, reading: Reading, file: IO[bytes]) -> None:
        super().__init__(name, reading)
        self._file = file

    def records(self) -> Iterator[Record]:
        return _records(self._file)

    def column(self, values: list[Any]) -> pa.Array:
        column = super().column(values)
        narrow = column.type == pa.list_(pa.float64())  # The file holds them as float32.
        return column.cast(pa.list_(pa.float32())) if narrow else column


def _is_image(value: object) -> bool:
    return isinstance(value, bytes) and value.startswith(_IMAGE_SIGNATURES)


def _entries(file: IO[bytes], path: str, key: str, reading: Reading) -> Iterator[Entry]:
    for number, record in enumerate(_records(file)):
        fields = {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in record.items()
            if reading.wants_field(name)
        }
        content = record.get(key) or b""
        yield Entry(
            f"{number}", f"{path}, row {number}", partial(bytes, content), fields, len(content)
        )


def _records(file: IO[bytes]) -> Iterator[Record]:
    with requiring("tensorflow", "Reading TFRecord files"):
        from google.protobuf.message import DecodeError
        from tensorflow.core.example.example_pb2 import Example
    for payload in _payloads(file):
        try:
            features = Example.FromString(payload).features.feature
        except DecodeError as error:
            raise ValueError("it holds a record that is no tf.train.Example") from error
        yield {key: _value(features[key]) for key in sorted(features)}


def _value(feature: Any) -> Any:
    kind = feature.WhichOneof("kind")
    values = list(getattr(feature, kind).value) if kind else []
    return values if len(values) > 1 else next(iter(values), None)


def _payloads(file: IO[bytes]) -> Iterator[bytes]:
    """Not through `tf.data`, which would claim the GPU before the model can, and lacks S3."""

    def checked(size: int) -> bytes:
        content, crc = file.read(size), file.read(4)
        actual = google_crc32c.value(content)
        masked = ((actual >> 15 | actual << 17) + 0xA282EAD8) & 0xFFFFFFFF
        if crc != struct.pack("<I", masked):
            raise ValueError(
                "it is cut short or damaged, or compressed but not named .gz; if it is no TFRecord "
                "file, give its format (--format)"
            )
        return content

    file.seek(0)
    while file.peek(1):  # type: ignore[attr-defined]
        yield checked(*struct.unpack("<Q", checked(8)))
