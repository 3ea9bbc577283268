"""JSON Lines: an object on each line, whose keys are the columns."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.reading import Reading
from kleor_dist.sources.formats.text import open_lines
from kleor_dist.sources.tables import RecordReader
from kleor_dist.store.fs import Storage


@contextmanager
def open_jsonl(storage: Storage, path: str, reading: Reading) -> Iterator[RecordReader]:
    yield _JsonLines(path, reading, storage)


class _JsonLines(RecordReader):
    def __init__(self, name: str, reading: Reading, storage: Storage) -> None:
        super().__init__(name, reading)
        self._storage = storage

    def records(self) -> Iterator[dict[str, Any]]:
        for number, line in self._lines():
            try:
                record = json.loads(line)  # It takes the NaN that Python writes, unlike msgspec.
            except ValueError as error:
                raise InvalidInput(f"{self.name}, line {number} is not JSON: {error}.") from error
            if not isinstance(record, dict):
                raise InvalidInput(f"{self.name}, line {number}: expected an object, like {{...}}.")
            yield record

    def place(self, row: int) -> str:
        return f"line {next(islice(self._lines(), row, None))[0]}"

    def _lines(self) -> Iterator[tuple[int, str]]:
        with open_lines(self._storage, self.name, self.reading.encoding) as text:
            yield from ((number, line) for number, line in enumerate(text, 1) if line.strip())
