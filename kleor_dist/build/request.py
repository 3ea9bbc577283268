"""What a build is asked to make, checked once."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from msgspec.structs import replace

from kleor_dist.build.ingest import Ingest, TargetedPart, read_column
from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_IMAGE_PIXELS, MAX_WIDTH, require_count
from kleor_dist.models.base import Projector, unprojected
from kleor_dist.models.stored import GivenProjection
from kleor_dist.schema import Reading
from kleor_dist.sources import open_source
from kleor_dist.sources.base import Part, Source
from kleor_dist.sources.checks import ClassKeys, Origin
from kleor_dist.sources.files import read_npy
from kleor_dist.sources.image_folders import Grouping
from kleor_dist.store.fs import Storage
from kleor_dist.store.manifest import Contents
from kleor_dist.store.receipts import NO_PROJECTION

_MAX_SHARD_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Recipe:
    cases: Any
    reading: Reading
    given_columns: dict[str, ClassKeys | np.ndarray]  # role -> a value for every case
    projection: GivenProjection
    distance: str
    shard_rows: int | None
    allow_shrink: bool
    scale: bool

    def __post_init__(self) -> None:
        if self.shard_rows is not None:
            require_count("shard_rows", self.shard_rows, _MAX_SHARD_ROWS)

    def open_source(self, storage: Storage, base: Contents | None) -> Source:
        """Images keep the size and the groups of the last build, so that a new one moves none."""
        reading, starts = self.reading, []
        if base and (last := base.reading.image_shape):
            asked = reading.image_shape
            if asked or bool(base.projection) == (self.projection.fingerprint != NO_PROJECTION):
                lengths = zip(asked or last, (*last, 0), strict=False)
                reading = replace(reading, image_shape=tuple(new or old for new, old in lengths))
            if self.shard_rows in (None, base.shard_rows):
                starts = list(dict.fromkeys(shard.file for shard in base.shards))
        grouping = Grouping(self.shard_rows or (base.shard_rows if base else None), starts)
        return open_source(self.cases, reading, storage.url, grouping)

    def require_usable_images(self, shape: tuple[int, ...]) -> None:
        given = self.projection
        if given.is_model and not given.is_preprocessed:
            raise InvalidInput(
                "Say which pixel range the model was trained on, as preprocess (--preprocess): "
                '"none" for 0 to 255, "0-1", "imagenet", or from Python any function.'
            )
        if math.prod(shape) > (
            MAX_WIDTH if given.fingerprint == NO_PROJECTION else MAX_IMAGE_PIXELS
        ):
            raise InvalidInput(
                f"Images of shape {shape} exceed the limit of {MAX_WIDTH:,} features; "
                "give a smaller image_size (--image-size)."
            )

    def tasks(self, storage: Storage, projector: Projector = unprojected) -> Ingest:
        given = self.projection
        return Ingest(
            storage,
            projector,
            given.fingerprint,
            given.uses_targets,
            targets_given="targets" in self.given_columns,
            skip_errors=self.reading.skip_errors,
        )

    def require_rows(self, rows: int) -> None:
        if rows == 0:
            raise InvalidInput("The source has no cases.")
        for role, column in self.given_columns.items():
            count = len(column.keys if isinstance(column, ClassKeys) else column)
            if count != rows:
                raise InvalidInput(
                    f"There are {rows:,} cases but {count:,} {role}; give one for each."
                )

    @property
    def projects_given_targets(self) -> bool:
        """Then a file's features can change while the file does not."""
        return self.projection.uses_targets and "targets" in self.given_columns

    def with_targets(self, parts: Sequence[Part]) -> list[Part]:
        """Hand each part the targets that its projection needs. The parts begin at row 0."""
        if not self.projects_given_targets:
            return list(parts)
        stops = accumulate(part.extent.rows for part in parts)
        return [
            TargetedPart(part, self.given_for(slice(stop - part.extent.rows, stop))["targets"])
            for part, stop in zip(parts, stops, strict=True)
        ]

    def given_for(self, rows: slice) -> dict[str, ClassKeys | np.ndarray]:
        return {
            role: column.about(rows) if isinstance(column, ClassKeys) else column[rows]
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
