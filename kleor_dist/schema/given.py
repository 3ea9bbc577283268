"""Targets, labels and ids that are given apart from the source, as values."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.batches import RawBatch
from kleor_dist.schema.checks import Origin, as_array


def is_npy_path(value: Any) -> bool:
    return isinstance(value, os.PathLike) or (isinstance(value, str) and value.endswith(".npy"))


def as_role_values(value: Any, role: str) -> np.ndarray:
    """Numbers, booleans, text, or objects that may be missing; with an entry for each row."""
    values = as_array(value, f"The {role}")
    if values.ndim == 0:
        raise InvalidInput(f"The {role} must have one entry for each row, not be {value!r}.")
    if values.dtype.kind == "U" and values.ndim == 1 and isinstance(value, list | tuple):
        # NumPy would spell a NaN among names as the name "nan".
        values = values if all(isinstance(each, str) for each in value) else np.array(value, object)
    elif values.dtype.kind == "S":
        values = np.strings.decode(values)
    elif values.dtype.kind in "OT":
        values = np.array(values.tolist()) if values.ndim > 1 else values.astype(object)
    if (
        values.dtype.kind not in ("biufUO" if values.ndim == 1 else "biufU")
        or 0 in values.shape[1:]
    ):
        raise InvalidInput(f"The {role} must be numbers or text, not {values.dtype}.")
    return values


def given_batch(roles: Mapping[str, np.ndarray], holder: str) -> RawBatch:
    return RawBatch(Origin(holder), max(map(len, roles.values()), default=0), roles=dict(roles))
