"""What a figure or page shows of one query."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.schema import Column, TableSchema

KINDS = ("image", "series", "table")
_MIN_IMAGE_SIDE, _MAX_IMAGE_ASPECT = 8, 4


class Case(NamedTuple):
    heading: str
    name: Any = None  # its id
    predicted: Any = None
    label: Any = None
    distance: float | None = None  # to the query
    values: np.ndarray | None = None  # None for an empty slot, or a case that is out of reach
    why_empty: str = ""


class Line(NamedTuple):
    query: Case
    found: list[Case]
    nun: Case | None  # None if the method has none apart from what it found

    @property
    def cases(self) -> list[Case]:
        return [self.query, *self.found, *([self.nun] if self.nun else [])]

    @property
    def boundary(self) -> float | None:
        """The distance to the nearest case of another class; failing that, to any."""
        return (self.nun or self.found[0]).distance


class Change(NamedTuple):
    column: Column
    position: int
    size: float  # as a share of the column's range


def kind_of(shape: tuple[int, ...], table: TableSchema | None) -> str:
    """Two axes are an image, unless they look more like steps and channels."""
    if table:
        return "table"
    if len(shape) == 2:
        short, long = sorted(shape)
        return "image" if _MIN_IMAGE_SIDE <= short >= long / _MAX_IMAGE_ASPECT else "series"
    return "image" if len(shape) == 3 and {shape[0], shape[2]} & {1, 3, 4} else "series"


def changes(table: TableSchema, start: np.ndarray, *ends: np.ndarray) -> list[Change]:
    """The columns in which any of `ends` differs from `start`, the largest first."""

    def sized() -> Iterator[Change]:
        for position, column in enumerate(table.columns):
            if others := [end[position] for end in ends if end[position] != start[position]]:
                if column.categories is not None:
                    yield Change(column, position, 1.0)
                else:
                    span, gap = (
                        column.high - column.low,
                        max(abs(o - start[position]) for o in others),
                    )
                    yield Change(column, position, gap / span if span else 0.0)

    return sorted(sized(), key=lambda change: -change.size)


def places(column: Column, values: list[Any]) -> list[float]:
    """Where values lie from 0 to 1: in the column's range, or at 1 for another category."""
    if column.categories is not None:
        return [float(value != values[0]) for value in values]
    low, high = min(column.low, *values), max(column.high, *values)
    return [(value - low) / (high - low or 1) for value in values]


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
