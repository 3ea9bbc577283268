"""What the readers of all tables share: choosing columns, counting, and cutting batches."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from kleor_dist.execution.pools import overlapped
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.profiles import Profile, merge, profile_of
from kleor_dist.schema.reading import Choice, Reading
from kleor_dist.schema.values import may_be_lists, plain, to_arrow, vector_shape
from kleor_dist.sources.base import WHOLE, Survey
from kleor_dist.sources.hugging_face import as_names

CHUNK_ROWS = 2048
_SURVEY_VALUES = 2**20  # in one batch


class TableReader(ABC):
    typed = True  # or else every value is text
    delimiter = ""
    stride = WHOLE

    def __init__(self, name: str, reading: Reading) -> None:
        self.name, self.reading = name, reading

    @abstractmethod
    def header(self) -> Sequence[str]:
        """The columns' names, as the file spells them."""

    @abstractmethod
    def chunks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        """The rows from `start` on, with these columns."""

    def row_names(self) -> Collection[str]:
        """The columns in which pandas or R saved an index."""
        return "", "Unnamed: 0"

    def declared_names(self) -> Mapping[str, Sequence[str]]:
        """For each column of class numbers whose names the file has."""
        return {}

    def place(self, row: int) -> str:
        return f"row {row}"

    def survey(self) -> Survey:
        if not self.header():  # Such as the empty part that a job of many writers leaves.
            return Survey(0, Profile())
        choice, profiles, rows = self._choice, [], 0
        if self.reading.of_queries and self.reading.features:
            if self.delimiter in ("", ","):  # The cases have settled all but the decimal mark.
                choice = choice._replace(columns={})
            choice = choice._replace(for_classifier={})
        elif vectors := self._first_vectors():
            # Embeddings are most of a file, and their first rows show all that the schema needs.
            profiles.append(profile_of(vectors, self.reading))
            metadata = {n: own for n, own in choice.columns.items() if n in self.reading.metadata}
            reason = f"the features are the lists in {next(iter(vectors.columns))!r}"
            others = [n for n in choice.columns if n not in (*metadata, *vectors.columns)]
            left_out = choice.left_out | dict.fromkeys(others, reason)
            choice = choice._replace(columns=metadata, left_out=left_out)
            if not self.reading.for_classifier:  # It is then given the lists.
                choice = choice._replace(for_classifier={})
        step = max(CHUNK_ROWS, _SURVEY_VALUES // (len(choice.columns) + len(choice.roles) + 1))
        batches = self._batches(choice, 0, WHOLE, step)
        for count, found in overlapped(self._counted, batches, 2):
            profiles.append(found)
            rows += count
        profile = replace(merge(profiles), left_out=choice.left_out, notes=tuple(choice.notes))
        return Survey(rows, profile, stride=self.stride)

    def batches(self, start: int, stop: int, step: int) -> Iterator[RawBatch]:
        return self._batches(self._choice, start, stop, step)

    @cached_property
    def _choice(self) -> Choice:
        names = [name.strip() for name in self.header()]
        return self.reading.choose(names, self.name, table=True, row_names=self.row_names())

    def _counted(self, raw: RawBatch) -> tuple[int, Profile]:
        return raw.rows, profile_of(raw, self.reading)

    def _first_vectors(self) -> RawBatch | None:
        choice = self._choice
        features = {n: own for n, own in choice.columns.items() if n not in self.reading.metadata}
        trial = choice._replace(roles={}, columns=features, for_classifier={})
        for raw in self._batches(trial, 0, CHUNK_ROWS, CHUNK_ROWS):
            shape_of = partial(vector_shape, named=bool(self.reading.features))
            if lists := {
                n: each
                for n, each in raw.columns.items()
                if may_be_lists(each) and shape_of(plain(each))
            }:
                return RawBatch(raw.origin, raw.rows, columns=lists)
        return None

    def _batches(self, choice: Choice, start: int, stop: int, step: int) -> Iterator[RawBatch]:
        spelt = {name.strip(): name for name in self.header()}
        wanted = choice.roles, choice.columns, choice.for_classifier
        names = list(dict.fromkeys(spelt[name] for each in wanted for name in each.values()))
        declared = self.declared_names()
        class_names = {
            role: declared[name] for role, name in choice.roles.items() if name in declared
        }
        chunks = self.chunks(start, names or self.header()[:1])  # Rows are counted by a column.
        for table in _rechunked(chunks, stop - start, step):
            roles = {role: table[spelt[name]] for role, name in choice.roles.items()}
            if "labels" in class_names:  # Targets stay numbers, which `class_names` names.
                roles["labels"] = as_names(roles["labels"], class_names["labels"])
            yield RawBatch(
                Origin(self.name, start),
                len(table),
                roles=roles,
                role_columns=choice.roles,
                columns={asked: table[spelt[name]] for asked, name in choice.columns.items()},
                typed=self.typed,
                delimiter=self.delimiter,
                place=self.place,
                for_classifier={n: table[spelt[own]] for n, own in choice.for_classifier.items()},
                class_names=class_names,
            )
            start += len(table)


class RecordReader(TableReader):
    """A table with a dict for each row. A key that a row lacks is a missing value."""

    @abstractmethod
    def records(self) -> Iterator[Mapping[str, Any]]: ...

    def header(self) -> Sequence[str]:
        return self._keys

    def chunks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        records = islice(self.records(), start, None)
        while chunk := list(islice(records, CHUNK_ROWS)):
            yield pa.table({name: self.column([row.get(name) for row in chunk]) for name in names})

    def column(self, values: list[Any]) -> pa.Array:
        return to_arrow(values)

    @cached_property
    def _keys(self) -> list[str]:
        keys: dict[str, Any] = {}
        for record in self.records():
            keys.update(record)
        return list(keys)


def saved_index(schema: pa.Schema) -> list[str]:
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in saved if isinstance(name, str)]


def concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """A column whose type differs between the tables becomes text, as it would in a CSV file."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException:
        first = tables[0]
        columns = [[v for t in tables for v in t[name].to_pylist()] for name in first.column_names]
        return pa.table(list(map(to_arrow, columns)), first.column_names)


def _rechunked(chunks: Iterator[pa.Table], rows: int, step: int) -> Iterator[pa.Table]:
    """The first `rows`, `step` at a time."""
    held: list[pa.Table] = []
    for chunk in chunks if rows > 0 else ():
        held.append(chunk)
        while rows and sum(map(len, held)) >= (size := min(step, rows)):
            whole = concatenated(held)
            yield whole.slice(0, size)
            held, rows = [whole.slice(size)], rows - size
        if not rows:
            return
    if sum(map(len, held)):
        yield concatenated(held)
