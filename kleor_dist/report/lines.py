"""What a figure or page shows of one query."""

import math
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.query.lookup import Case, CaseLookup
from kleor_dist.schema.differences import as_numbers, gaps_between
from kleor_dist.schema.features import to_number
from kleor_dist.schema.records import Column, Schema

KINDS = ("image", "series", "table")
_MIN_IMAGE_SIDE, _MAX_IMAGE_ASPECT = 8, 4


class Line(NamedTuple):
    query: Case
    found: list[Case]
    nun: Case | None  # None if the method has none apart from what it found
    sentence: str = ""

    @property
    def cases(self) -> list[Case]:
        return [self.query, *self.found, *([self.nun] if self.nun else [])]

    @property
    def boundary(self) -> float | None:
        """The distance to the nearest case of another class; failing that, to any."""
        return (self.nun or self.found[0]).distance


def kind_of(lookup: CaseLookup) -> str:
    """Two axes are an image, unless they look more like steps and channels."""
    shape = lookup.catalog.first_shard.input_shape
    if lookup.catalog.contents.reading.image_shape:
        return "image"
    if lookup.has_text:
        return "text"
    if lookup.table:
        return "table"
    if len(shape) == 2:
        short, long = sorted(shape)
        return "image" if _MIN_IMAGE_SIDE <= short >= long / _MAX_IMAGE_ASPECT else "series"
    return "image" if len(shape) == 3 and {shape[0], shape[2]} & {1, 3, 4} else "series"


def is_missing(value: Any) -> bool:
    return bool(value is None or value != value)


def differing(table: Schema, rows: list[np.ndarray]) -> list[int]:
    """The positions of the columns in which any row differs from the first, the largest first."""
    numbers = as_numbers(table, np.stack(rows))
    gaps = gaps_between(table, numbers[0], numbers).max(axis=0)
    return list(np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)].tolist())


def places(column: Column, values: list[Any]) -> list[float | None]:
    """Where values lie from 0 to 1: in the column's range, or at 1 for another category.

    A missing number lies nowhere.
    """
    if not column.is_ordered:
        return [float(value != values[0]) for value in values]
    numbers = [to_number(value) for value in values]
    present = [column.low, column.high, *(each for each in numbers if not math.isnan(each))]
    low, span = min(present), max(present) - min(present)
    return [None if math.isnan(each) else (each - low) / (span or 1) for each in numbers]


def as_pictures(images: list[np.ndarray]) -> list[np.ndarray]:
    """Grey, RGB or RGBA bytes, all on one scale."""
    stack = np.stack(images)
    if stack.ndim == 4 and stack.shape[3] not in (1, 3, 4):
        stack = np.moveaxis(stack, 1, 3)
    if stack.dtype != np.uint8:
        low, high = min(0.0, float(stack.min())), float(stack.max())
        stack = np.round((stack.astype(float) - low) * (255 / (high - low or 1))).astype(np.uint8)
    return list(stack[..., 0] if stack.shape[3:] == (1,) else stack)


def as_series(values: np.ndarray) -> np.ndarray:
    """(steps, channels), where the longer of two axes is time."""
    if values.ndim == 2:
        return (values.T if values.shape[0] < values.shape[1] else values).astype(float)
    return values.reshape(-1, 1).astype(float)
