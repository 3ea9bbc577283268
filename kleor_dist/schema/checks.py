"""Checking arrays of inputs and features."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import float_type, to_numpy
from kleor_dist.errors import InvalidInput
from kleor_dist.limits import MAX_MAGNITUDE, MAX_WIDTH, MIN_MAGNITUDE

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
    if inputs.dtype.hasobject:
        return np.zeros(len(inputs), bool)
    return np.asarray(~np.isfinite(inputs).reshape(len(inputs), -1).all(axis=1))


def check_finite(inputs: np.ndarray, origin: Origin) -> None:
    if inputs.dtype.kind == "f":
        origin.refuse(not_finite(inputs), f"{NOT_FINITE}; mend or remove them")


def check_magnitudes(features: np.ndarray, origin: Origin) -> None:
    peaks = np.fmax.reduce(np.abs(features), axis=1, initial=0)  # `fmax` passes over NaN.
    origin.refuse(
        (peaks > MAX_MAGNITUDE) | ((peaks > 0) & (peaks < MIN_MAGNITUDE)),
        f"the largest value is outside {MIN_MAGNITUDE} to {MAX_MAGNITUDE}; rescale the data",
    )


def with_stand_ins(inputs: np.ndarray, skipped: Collection[int]) -> np.ndarray:
    """A sound row in the place of each skipped one, so that it upsets no model and no range."""
    if not skipped:
        return inputs
    sound = next((row for row in range(len(inputs)) if row not in skipped), None)
    if inputs.dtype.hasobject and inputs.ndim == 1:  # Any text or picture is harmless.
        return inputs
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
        check_magnitudes(features, origin)
        if values.dtype.kind != "f" or values.dtype.itemsize > 8:
            with np.errstate(invalid="ignore"):
                inexact = (features.astype(values.dtype) != values).any(axis=1)
            origin.refuse(inexact, "values that float64 cannot hold exactly; convert them first")
    return features
