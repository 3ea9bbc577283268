"""Hive's folder keys, as in `year=2024/region=EU/part.parquet`. They serve as metadata if named."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from urllib.parse import unquote

from msgspec import structs

from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.profiles import profile_of
from kleor_dist.schema.reading import Reading, find_name
from kleor_dist.sources.base import Reader, Survey
from kleor_dist.sources.formats import open_reader
from kleor_dist.store.fs import Storage

_NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_keys(path: str, reading: Reading) -> dict[str, str]:
    """Those that are named as metadata, with "" for a missing value."""
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    keys = {unquote(key): "" if value == _NULL else unquote(value) for key, value in pairs}
    return {name: keys[own] for name in reading.metadata if (own := find_name(name, keys))}


@contextmanager
def open_with_keys(storage: Storage, file: str, reading: Reading) -> Iterator[Reader]:
    keys = folder_keys(f"{storage.url}/{file}", reading)
    with open_reader(storage, file, _without(keys, reading)) as reader:
        yield _WithKeys(reader, keys, reading) if keys else reader


def _without(keys: dict[str, str], reading: Reading) -> Reading:
    """For the file's own reader, which would miss those columns."""
    return structs.replace(reading, metadata=tuple(n for n in reading.metadata if n not in keys))


@dataclass(frozen=True)
class _WithKeys:
    reader: Reader
    keys: dict[str, str]
    reading: Reading

    @property
    def stride(self) -> int:
        return self.reader.stride

    def survey(self) -> Survey:
        found = self.reader.survey()
        raw = RawBatch(Origin(""), 1, columns=self._columns(1), typed=False)
        columns = found.profile.columns | profile_of(raw, self.reading).columns
        return found._replace(profile=structs.replace(found.profile, columns=columns))

    def batches(self, start: int, stop: int, step: int) -> Iterator[RawBatch]:
        for raw in self.reader.batches(start, stop, step):
            yield replace(raw, columns=raw.columns | self._columns(raw.rows))

    def _columns(self, rows: int) -> dict[str, list[str]]:
        return {name: [value] * rows for name, value in self.keys.items()}
