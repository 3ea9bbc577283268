"""Putting inputs through a model that each process loads once, batch by batch on all cores."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from kleor_dist.errors import KleorError
from kleor_dist.execution.pools import model_pool
from kleor_dist.threads import Lock

Rows = np.ndarray  # positions among the inputs

_KEPT_MODELS = 2
_models: dict[object, Any] = {}
_loading, _card = Lock(), Lock()


class BatchFailed(Exception):
    """Its cause is the model's own exception. `project` says where the rows came from."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows


def load_once[Loaded](key: object, load: Callable[[], Loaded]) -> Loaded:
    with _loading:
        model: Loaded = _models.pop(key) if key in _models else load()
        _models[key] = model
        for stale in list(_models)[:-_KEPT_MODELS]:
            del _models[stale]
        return model


def turn_on(device: str) -> AbstractContextManager[Any]:
    """A card runs one batch at a time, which bounds its memory, while others are prepared."""
    return _card if device == "cuda" else nullcontext()


def filled(rows: Rows, size: int) -> Rows:
    """Features vary with the size of a batch, so a short one repeats its last row."""
    return np.concatenate([rows, np.full(size - len(rows), rows[-1])])


def on_rows[Loaded](step: Callable[[Rows], Loaded], rows: Rows) -> Loaded:
    """Run the user's code, and note the rows if it fails."""
    try:
        return step(rows)
    except (KleorError, MemoryError):
        raise
    except Exception as error:
        raise BatchFailed(rows) from error


def in_batches(
    predict: Callable[[Rows], tuple[np.ndarray, np.ndarray | None]], batches: Sequence[Rows]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The features and the model's output, in the inputs' order and without any filling."""
    found = list(model_pool().map(lambda rows: on_rows(predict, rows), batches))
    order = np.argsort(np.concatenate(batches))
    in_order = np.array_equal(order, np.arange(len(order)))

    def joined(parts: Sequence[Any]) -> np.ndarray:
        whole = np.concatenate([p[: len(rows)] for p, rows in zip(parts, batches, strict=True)])
        return whole if in_order else whole[order]

    features, values = zip(*found, strict=True)
    return joined(features), None if values[0] is None else joined(values)
