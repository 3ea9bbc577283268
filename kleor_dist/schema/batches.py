"""Rows as a reader gives them, and as `encode` leaves them."""

import sys
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.checks import Origin
from kleor_dist.schema.records import BatchColumn

Raw = Any  # A NumPy or Arrow array, or a list: one value for each row.


@dataclass(frozen=True)
class RawBatch:
    """Consecutive rows of one file, with every value as the file has it."""

    origin: Origin
    rows: int
    inputs: np.ndarray | None = None  # None for a table, whose features are among `columns`
    roles: dict[str, Raw] = field(default_factory=dict)
    role_columns: dict[str, str] = field(default_factory=dict)  # the file's name for each
    columns: dict[str, Raw] = field(default_factory=dict)
    typed: bool = True  # False if the format writes everything as text
    delimiter: str = ""  # of a CSV file
    place: Callable[[int], str] = "row {}".format  # for messages, from a row of the file
    skipped: Mapping[int, str] = field(default_factory=dict)  # why, by position in the batch
    images: Sequence[str] = ()  # the name by which to fetch each
    for_classifier: dict[str, Raw] = field(default_factory=dict)
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # that a role declares


@dataclass(frozen=True)
class ClassKeys:
    keys: np.ndarray  # int64, booleans or text
    width: int = 0  # of the one-hot rows or scores; 0 if the keys were given
    scores: np.ndarray | None = None  # those rows, for a projection that uses them

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | np.ndarray) -> "ClassKeys":
        scores = None if self.scores is None else self.scores[rows]
        return ClassKeys(self.keys[rows], self.width, scores)

    @property
    def for_projection(self) -> np.ndarray:
        """In the form that the cases' targets had, so that a projection sees one form."""
        if self.scores is not None:
            return self.scores
        if self.width:
            return np.asarray(self.keys[:, None] == np.arange(self.width), np.float32)
        return self.keys.astype(np.int64) if self.keys.dtype == bool else self.keys


@dataclass(frozen=True)
class Batch:
    """The cases of one shard, or some queries."""

    origin: Origin
    # Of a table: float64 in the schema's order, with NaN where missing; or objects, if any column
    # is text. Texts alone, and `Picture`s, are flat arrays of objects.
    inputs: np.ndarray
    columns: tuple[BatchColumn, ...] = ()  # what those are
    targets: ClassKeys | None = None
    labels: np.ndarray | None = None  # masked where a row has none
    ids: np.ndarray | None = None
    against: ClassKeys | None = None
    metadata: dict[str, np.ndarray] = field(default_factory=dict)  # NaN or "" where missing
    # Queries' metadata is all text. This has the numbers and dates among it; masked if unreadable.
    metadata_numbers: dict[str, np.ndarray] = field(default_factory=dict)
    skipped: Mapping[int, str] = field(default_factory=dict)
    images: Sequence[str] = ()
    frame: Any = None  # the columns that a classifier takes, as a pandas data frame

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def roles(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in ("targets", "labels", "ids", "against")}
        return {name: values for name, values in named.items() if values is not None}

    def copy(self) -> "Batch":
        roles = {name: deepcopy(values) for name, values in self.roles.items()}
        frame = None if self.frame is None else self.frame.copy()
        return replace(self, inputs=self.inputs.copy(), frame=frame, **roles)

    def about(self, rows: slice | np.ndarray) -> "Batch":
        """Some of a batch of queries."""
        metadata = {name: values[rows] for name, values in self.metadata.items()}
        numbers = {name: values[rows] for name, values in self.metadata_numbers.items()}
        roles = {name: values[rows] for name, values in self.roles.items()}
        frame = None if self.frame is None else self.frame.iloc[rows]
        return replace(
            self,
            inputs=self.inputs[rows],
            metadata=metadata,
            metadata_numbers=numbers,
            images=(),
            frame=frame,
            **roles,
        )

    @property
    def for_classifier(self) -> Any:
        if self.frame is not None:
            return self.frame
        return self.inputs.tolist() if self.inputs.dtype.hasobject else self.inputs


def join(batches: Sequence[Batch]) -> Batch:
    """Batches of queries as one, with the roles and metadata that they all have."""
    first = batches[0]
    if len(batches) == 1:
        return first
    if len({batch.inputs.shape[1:] for batch in batches}) > 1:
        raise InvalidInput("The queries must all have one shape.")
    inputs, columns = np.concatenate([batch.inputs for batch in batches]), list(first.columns)
    for position, column in enumerate(first.columns):
        if column.categories is not None:
            # Each batch numbers its own categories, so each gets a stretch of the joint list.
            own = [batch.columns[position].categories or () for batch in batches]
            starts = np.cumsum([0, *map(len, own[:-1])])
            inputs[:, position] += np.repeat(starts, [len(batch) for batch in batches])
            columns[position] = BatchColumn(column.name, categories=tuple(chain(*own)))
    roles = _joined([batch.roles for batch in batches])
    metadata = _joined([batch.metadata for batch in batches])
    frames = [batch.frame for batch in batches]
    frame = None if first.frame is None else sys.modules["pandas"].concat(frames, ignore_index=True)
    return Batch(
        Origin("The queries"),
        inputs,
        tuple(columns),
        metadata=metadata,
        metadata_numbers=_joined([batch.metadata_numbers for batch in batches]),
        frame=frame,
        **roles,
    )


def _joined(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    def concatenate(columns: list[Any]) -> Any:
        if not isinstance(columns[0], ClassKeys):
            masked = np.ma.isMaskedArray(columns[0])
            return np.ma.concatenate(columns) if masked else np.concatenate(columns)
        widths = {each.width for each in columns}
        scored = len(widths) == 1 and all(each.scores is not None for each in columns)
        scores = np.concatenate([each.scores for each in columns]) if scored else None
        return ClassKeys(np.concatenate([each.keys for each in columns]), max(widths), scores)

    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: concatenate([part[name] for part in parts]) for name in shared}


class Fault(NamedTuple):
    """The rows of a batch whose value in some column cannot be used."""

    column: str
    values: Raw
    bad: np.ndarray  # a flag for each row
    expected: str
    advice: str = "Mend it"

    def describe(self, row: int) -> str:
        value = self.values[row]
        value = value.as_py() if hasattr(value, "as_py") else np.asarray(value).tolist()
        if value is None or not str(value).strip():
            return f"column {self.column!r}: the cell is empty"
        shown = repr(value if isinstance(value, list | float | int) else str(value).strip())
        shown = shown[:40] + "..." * (len(shown) > 40)
        return f"column {self.column!r}: {shown} is not {self.expected}"
