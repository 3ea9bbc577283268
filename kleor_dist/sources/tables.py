"""Any table as cases: choosing its columns, and checking their cells."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_WIDTH
from kleor_dist.schema import Column, Reading, require_columns
from kleor_dist.sources import cells as read
from kleor_dist.sources.base import WHOLE, Batch, Survey

CHUNK_ROWS = 2048  # The first so many decide what a file's columns are.


class Layout(NamedTuple):
    roles: dict[str, str]
    features: tuple[str, ...]
    categorical: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()  # of true and false, read as numbers
    vectors: tuple[int, ...] | None = None  # their shape, if the one feature is a column of lists
    dtype: np.dtype = np.dtype(np.float64)


class Fault(NamedTuple):
    column: str
    cells: pa.Array
    rows: np.ndarray
    expected: str

    def describe(self, row: int) -> str:
        value = self.cells[row].as_py()
        shown = repr(value if isinstance(value, list | float) else str(value))
        problem = f"{shown[:40]}{'...' * (len(shown) > 40)} is not {self.expected}"
        return f"column {self.column!r}: {'the cell is empty' if value is None else problem}"


class TableCases(ABC):
    typed = True  # or else every cell is text
    stride = WHOLE

    def __init__(self, name: str, reading: Reading) -> None:
        self.name, self.reading = name, reading

    @abstractmethod
    def chunks(self, start: int, names: Sequence[str] | None) -> Iterator[pa.Table]:
        """The rows from `start` on, with at least these columns."""

    @abstractmethod
    def count(self) -> int: ...

    def place(self, row: int) -> str:
        return f"row {row}"

    @cached_property
    def layout(self) -> Layout:
        sample = next(_rechunked(self.chunks(0, None), CHUNK_ROWS, CHUNK_ROWS))
        return choose_layout(sample, self.reading, self.name)

    def survey(self) -> Survey:
        if not (rows := self.count()):
            return Survey(0, (), np.dtype(np.float64))
        layout = self.layout
        return Survey(rows, layout.vectors or (len(layout.features),), layout.dtype, self.stride)

    def batches(self, start: int, stop: int, step: int) -> Iterator[Batch]:
        if start < stop:
            names = list(dict.fromkeys([*self.layout.features, *self.layout.roles.values()]))
            for number, table in enumerate(
                _rechunked(self.chunks(start, names), stop - start, step)
            ):
                yield self.to_batch(table, start + number * step)

    def to_batch(self, table: pa.Table, offset: int) -> Batch:
        inputs, columns, faults = _features(table, self.layout, self.name)
        roles = {}
        for role, name in self.layout.roles.items():
            cells = read.plain(table[name])
            with _naming(self.name, name):
                roles[role], missing = read.role_values(role, cells, typed=self.typed)
            faults.append(Fault(name, cells, np.flatnonzero(missing), f"one of the {role}"))
        faults = [fault for fault in faults if len(fault.rows)]
        if faults and not self.reading.skip_errors:
            raise self._refusal(min(faults, key=lambda fault: fault.rows[0]), offset)
        skipped = {row: fault.describe(row) for fault in faults for row in fault.rows.tolist()}
        return Batch(offset, inputs, roles, columns, skipped)

    def _refusal(self, fault: Fault, offset: int) -> InvalidInput:
        row = int(fault.rows[0])
        misspelt = fault.expected == "a number" and fault.cells[row].is_valid
        advice = "Write numbers like 1234.5" if misspelt else "Mend it"
        if not self.reading.of_queries:
            advice += ", declare the column categorical or the id (--categorical, --id)" * misspelt
            advice += (
                ', choose other features (--features), or skip such rows with on_error="skip" '
                "(--on-error skip)"
            )
        return InvalidInput(
            f"{self.name}, {self.place(offset + row)}, {fault.describe(row)}. {advice}."
        )


def require_distinct(names: Sequence[str], holder: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InvalidInput(f"{holder} has two columns named {repeated[0]!r}; rename one.")


def choose_layout(sample: pa.Table, reading: Reading, holder: str) -> Layout:
    names = sample.column_names
    roles = reading.find_roles(names, holder)
    require_columns([*reading.features, *reading.categorical], dict.fromkeys(names), holder)
    if both := [n for n in reading.features if n in roles.values() and n in reading.roles.values()]:
        raise InvalidInput(f"{both[0]!r} cannot be both a feature and an id, label or target.")
    roles = {role: name for role, name in roles.items() if name not in reading.features}
    row_names = _row_names(sample.schema)
    features = reading.features or tuple(
        name for name in names if not reading.has_role(name) and name not in row_names
    )
    if not 0 < len(features) <= MAX_WIDTH:
        raise InvalidInput(f"{holder} has {len(features):,} features; give 1 to {MAX_WIDTH:,}.")
    cells = {name: read.plain(sample[name]) for name in features}

    if lists := [name for name in features if read.holds_lists(cells[name])]:
        if len(lists) > 1 or len(reading.features) > 1:
            raise InvalidInput(
                f"{holder} has lists in {', '.join(map(repr, lists))}; name one such column, or "
                "only other columns, in features (--features)."
            )
        shape = read.vector_shape(cells[lists[0]])
        dtype = read.as_vectors(cells[lists[0]].drop_null()[:1], shape)[0].dtype
        return Layout(roles, (lists[0],), vectors=shape, dtype=dtype)
    categorical = set(reading.categorical).intersection(features)
    if not reading.of_queries:
        categorical.update(name for name in features if read.holds_categories(cells[name]))
        categorical.update(n for n in features if pa.types.is_dictionary(sample[n].type))
    flags = {name for name in features if reading.for_model and read.holds_flags(cells[name])}
    return Layout(roles, features, frozenset(categorical - flags), frozenset(flags))


def _row_names(schema: pa.Schema) -> set[str]:
    """The columns in which pandas or R saved an index."""
    saved = (schema.pandas_metadata or {}).get("index_columns", [])
    return {"", "Unnamed: 0", *(name for name in saved if isinstance(name, str))}


def _features(
    table: pa.Table, layout: Layout, holder: str
) -> tuple[np.ndarray, tuple[Column, ...], list[Fault]]:
    if layout.vectors is not None:
        name, cells = layout.features[0], read.plain(table[layout.features[0]])
        vectors, bad = read.as_vectors(cells, layout.vectors)
        expected = f"a list of {' x '.join(map(str, layout.vectors))} finite numbers"
        return vectors, (), [Fault(name, cells, np.flatnonzero(bad), expected)]
    values, columns, faults = [], [], []
    for name in layout.features:
        cells = read.plain(table[name])
        with _naming(holder, name):
            if name in layout.categorical:
                numbers, categories = read.as_categories(cells)
            else:
                numbers, categories = read.as_numbers(cells, flags=name in layout.flags), None
        expected = "a number" if categories is None else "a category"
        faults.append(Fault(name, cells, np.flatnonzero(~np.isfinite(numbers)), expected))
        columns.append(Column(name, categories=categories))
        values.append(numbers)
    return np.column_stack(values), tuple(columns), faults


@contextmanager
def _naming(holder: str, column: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise InvalidInput(f"{holder}, column {column!r} cannot be used: {error}.") from error


def _rechunked(chunks: Iterator[pa.Table], rows: int, step: int) -> Iterator[pa.Table]:
    """The first `rows`, `step` at a time."""
    held: list[pa.Table] = []
    for chunk in chunks:
        held.append(chunk)
        while rows and sum(map(len, held)) >= (size := min(step, rows)):
            whole = pa.concat_tables(held, promote_options="permissive")
            yield whole.slice(0, size)
            held, rows = [whole.slice(size)], rows - size
        if not rows:
            return
    if sum(map(len, held)):
        yield pa.concat_tables(held, promote_options="permissive")
