"""Putting inputs through a model that each process loads once."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.threads import Lock

Loaded = TypeVar("Loaded")

_BATCH_VALUES = 2**20
_KEPT_MODELS = 2
_models: dict[object, Any] = {}
_loading = Lock()


def load_once(key: object, load: Callable[[], Loaded]) -> Loaded:
    with _loading:
        model: Loaded = _models.pop(key) if key in _models else load()
        _models[key] = model
        for stale in list(_models)[:-_KEPT_MODELS]:
            del _models[stale]
        return model


def in_batches(
    predict: Callable[[np.ndarray, slice], tuple[np.ndarray, np.ndarray]],
    inputs: np.ndarray,
    dtype: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """Features and scores. They vary with the size of a batch, so all are padded to one size."""
    size = 2 ** int(np.clip(math.log2(_BATCH_VALUES / math.prod(inputs.shape[1:])), 2, 8))
    batches = spans(len(inputs), size) or [slice(0)]
    outputs = [predict(padded(inputs[span], size, dtype), span) for span in batches]
    features, scores = (np.concatenate(each)[: len(inputs)] for each in zip(*outputs, strict=True))
    return features, scores


def padded(rows: np.ndarray, size: int, dtype: Any) -> np.ndarray:
    batch = np.zeros((size, *rows.shape[1:]), dtype)
    batch[: len(rows)] = rows
    return batch
