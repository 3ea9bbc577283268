"""What a build is asked to make, checked once."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.kernels.distances import METRICS
from kleor_dist.limits import require_choice, require_count
from kleor_dist.pipeline.ingest import read_column
from kleor_dist.pipeline.projecting import GivenProjection
from kleor_dist.sources import open_source
from kleor_dist.sources.base import Source
from kleor_dist.sources.checks import ClassKeys, Origin
from kleor_dist.sources.files import read_npy
from kleor_dist.storage import Storage

_MAX_SHARD_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Recipe:
    cases: Any
    named_columns: dict[str, str]  # role -> name in the source's files
    given_columns: dict[str, ClassKeys | np.ndarray]  # role -> a value for every case
    projection: GivenProjection
    distance: str
    shard_rows: int | None
    allow_shrink: bool

    def __post_init__(self) -> None:
        require_choice("distance", self.distance, METRICS)
        if self.shard_rows is not None:
            require_count("shard_rows", self.shard_rows, _MAX_SHARD_ROWS)

    def open_source(self, storage: Storage) -> Source:
        source = open_source(self.cases, self.named_columns, storage.url)
        named = [name for role, name in self.named_columns.items() if name != role]
        if named and not source.locations:
            raise InvalidInput(f"An array has no column {named[0]!r}; pass the values themselves.")
        return source

    def require_rows(self, rows: int) -> None:
        if rows == 0:
            raise InvalidInput("The source has no cases.")
        for role, column in self.given_columns.items():
            count = len(column.keys if isinstance(column, ClassKeys) else column)
            if count != rows:
                raise InvalidInput(
                    f"There are {rows:,} cases but {count:,} {role}; give one for each."
                )

    def given_for(self, rows: slice) -> dict[str, ClassKeys | np.ndarray]:
        return {
            role: column._replace(keys=column.keys[rows])
            if isinstance(column, ClassKeys)
            else column[rows]
            for role, column in self.given_columns.items()
        }


def sort_columns(**columns: Any) -> tuple[dict[str, str], dict[str, ClassKeys | np.ndarray]]:
    """Tell names of columns in the source's files from values, which may be in a .npy file."""
    named, given = {}, {}
    for role, value in columns.items():
        is_path = isinstance(value, os.PathLike) or (
            isinstance(value, str) and value.endswith(".npy")
        )
        if is_path or not isinstance(value, str | None):
            given[role] = read_column(role, read_npy(value) if is_path else value, Origin(""))
        else:
            named[role] = value or role
    return named, given
