"""Turning what users bring into features, classes and columns, or refusing it."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import float_type, to_numpy
from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_MAGNITUDE, MAX_WIDTH, MIN_MAGNITUDE

WHOLE_NUMBER = r"(0|-?[1-9][0-9]{0,17})"  # as it would be written again, so not 007
NOT_FINITE = "NaN or infinite values"


class Origin(NamedTuple):
    """Where some rows came from, for messages."""

    name: str
    offset: int = 0

    def refuse(self, bad: np.ndarray | np.bool_, problem: str) -> None:
        """Raise if any row is `bad`, naming the first few."""
        if bad.any():
            rows = np.flatnonzero(bad) + self.offset
            listed = ", ".join(map(str, rows[:5])) + (
                f" and {len(rows) - 5} more" * (len(rows) > 5)
            )
            raise InvalidInput(f"{self.name}, row{'s' * (len(rows) > 1)} {listed}: {problem}.")


class ClassKeys(NamedTuple):
    keys: np.ndarray  # int64 or text
    width: int  # of the one-hot rows or scores; 0 if the keys were given
    scores: np.ndarray | None = None  # those rows, for a projection that uses them

    @property
    def as_given(self) -> np.ndarray:
        """In the form that the cases' targets had, so that a projection sees one form."""
        if self.scores is None and self.width:
            return np.asarray(self.keys[:, None] == np.arange(self.width), np.float32)
        return self.keys if self.scores is None else self.scores

    def about(self, rows: slice) -> "ClassKeys":
        scores = None if self.scores is None else self.scores[rows]
        return ClassKeys(self.keys[rows], self.width, scores)


def as_array(value: Any, name: str) -> np.ndarray:
    try:
        return to_numpy(value)
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"{name} cannot be read as one array: {error}") from error


def check_inputs(shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
    if dtype.kind not in "biuf":
        raise InvalidInput(f"{name} must be real numbers, not {dtype}.")
    if len(shape) < 2 or 0 in shape[1:]:
        raise InvalidInput(f"{name} have shape {shape}; expected (rows, features, ...).")


def not_finite(inputs: np.ndarray) -> np.ndarray:
    return np.asarray(~np.isfinite(inputs).reshape(len(inputs), -1).all(axis=1))


def check_finite(inputs: np.ndarray, origin: Origin) -> None:
    if inputs.dtype.kind == "f":
        origin.refuse(not_finite(inputs), f"{NOT_FINITE}; mend or remove them")


def with_stand_ins(inputs: np.ndarray, skipped: Collection[int]) -> np.ndarray:
    """A sound row in the place of each skipped one, so that it upsets no model and no range."""
    if not skipped:
        return inputs
    sound = next((row for row in range(len(inputs)) if row not in skipped), None)
    filled = inputs.copy()
    filled[list(skipped)] = 1 if sound is None else inputs[sound]
    return filled


def as_features(values: np.ndarray, origin: Origin) -> np.ndarray:
    """Flat rows, in the narrower of float32 and float64 that holds their type exactly."""
    check_inputs(values.shape, values.dtype, f"{origin.name}: the features")
    width = math.prod(values.shape[1:])
    if width > MAX_WIDTH:
        raise InvalidInput(f"{origin.name}: {width:,} features exceed the limit of {MAX_WIDTH:,}.")
    values = values.reshape(len(values), width)
    check_finite(values, origin)
    dtype = float_type(values.dtype)
    features = np.ascontiguousarray(values, dtype)
    if dtype is np.float64:
        peaks = np.abs(features).max(axis=1)
        origin.refuse(
            (peaks > MAX_MAGNITUDE) | ((peaks > 0) & (peaks < MIN_MAGNITUDE)),
            f"the largest value is outside {MIN_MAGNITUDE} to {MAX_MAGNITUDE}; rescale the data",
        )
        if values.dtype.kind != "f" or values.dtype.itemsize > 8:
            with np.errstate(invalid="ignore"):
                inexact = (features.astype(values.dtype) != values).any(axis=1)
            origin.refuse(inexact, "values that float64 cannot hold exactly; convert them first")
    return features


def as_column(values: Any, origin: Origin) -> np.ndarray:
    """Numbers, booleans or text."""
    column = as_array(values, origin.name)
    if column.ndim == 0:
        raise InvalidInput(f"{origin.name} must have one entry for each row, not be {values!r}.")
    if column.dtype.kind in "OT":
        entries = column.reshape(len(column), -1).tolist()
        missing = [any(value is None or value != value for value in row) for row in entries]
        origin.refuse(np.array(missing, bool), "a missing value")
        column = np.array(entries).reshape(column.shape)
    if column.dtype.kind == "S":
        column = np.strings.decode(column)
    if column.dtype.kind not in "biufU" or 0 in column.shape[1:]:
        raise InvalidInput(f"{origin.name} must be numbers or text, not {column.dtype}.")
    return column


def as_ids(values: Any, origin: Origin) -> np.ndarray:
    ids = as_column(values, origin)
    if ids.ndim != 1:
        raise InvalidInput(f"{origin.name} have shape {ids.shape}; give one key for each row.")
    return ids


def as_classes(values: Any, origin: Origin) -> ClassKeys:
    """Read class ids, class names, one-hot rows, scores, or one probability for each row."""
    targets = as_column(values, origin)
    if targets.shape[1:] == (1,):
        targets = targets[:, 0]
    if targets.ndim > (1 if targets.dtype.kind == "U" else 2):
        raise InvalidInput(
            f"{origin.name} have shape {targets.shape}; expected (rows,) or (rows, classes)."
        )
    if targets.dtype.kind == "U":
        return ClassKeys(targets, 0)
    if len(targets):
        check_finite(targets, origin)
    if targets.ndim == 2:
        origin.refuse(~targets.any(axis=1), "all zeros, which name no class")
        return ClassKeys(targets.argmax(axis=1), targets.shape[1], targets)
    if targets.dtype.kind == "f" and (targets != np.round(targets)).any():
        origin.refuse((targets < 0) | (targets > 1), "neither class ids nor probabilities")
        targets = targets > 0.5
    return ClassKeys(targets.astype(np.int64), 0)
