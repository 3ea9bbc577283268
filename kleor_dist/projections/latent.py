"""Projection onto a layer of a Keras model."""

import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kleor_dist.arrays import spans
from kleor_dist.errors import InvalidInput, NotFound
from kleor_dist.projections import keras_runtime
from kleor_dist.projections.base import Outputs
from kleor_dist.projections.keras_graph import Split, split_model
from kleor_dist.storage import absolute, open_parent, read_bytes

_BATCH_VALUES = 2**20
_KEPT_MODELS = 2
_loaded: dict[str, Split] = {}
_loading = threading.Lock()


class LatentSpaceProjection:
    """Search among the outputs of a Keras model's layer; classes are the model's predictions.

    Args:
        model: A Keras model, or the path of a `.keras` file.
        latent_layer: A layer's name or index; `"penultimate"` (what the last dense layer is
            given), `"logits"` (its output before the activation) or `"last_conv"`. The default is
            the model's output, which is probabilities if the model ends in a softmax.
    """

    def __init__(self, model: Any, latent_layer: str | int | None = -1) -> None:
        self._is_path = isinstance(model, str | os.PathLike)
        if not self._is_path and not isinstance(model, keras_runtime.import_keras().Model):
            raise InvalidInput(
                f"Expected a Keras model or a .keras path, not {type(model).__name__}."
            )
        layer = -1 if latent_layer is None else latent_layer
        if not isinstance(layer, str | int | np.integer):
            raise InvalidInput(f"latent_layer must be a layer's name or index, not {layer!r}.")
        self.model: Any = absolute(model) if self._is_path else model
        self.latent_layer = layer if isinstance(layer, str) else int(layer)

    @property
    def name(self) -> str:
        return str(os.path.basename(self.model) if self._is_path else self.model.name)

    def archive(self) -> bytes:
        """The model as it is now, in the `.keras` format."""
        if not self._is_path:
            return keras_runtime.save_model(self.model)
        storage, name = open_parent(self.model)
        if not storage.stat(name):
            raise NotFound(f"There is no model file at {self.model}.")
        return read_bytes(storage, name)


@dataclass(frozen=True)
class KerasProjector:
    """Light enough to send with every task; each process loads the model once."""

    fingerprint: str
    read_archive: Callable[[], Any]
    layer: str | int
    custom_objects: dict[str, Any]

    def __call__(self, inputs: np.ndarray) -> Outputs:
        model, predicts = self._load()
        inputs = _fit_shape(inputs, tuple(model.inputs[0].shape[1:]))
        # A model's output varies with the size of the batch, so all batches are padded to one.
        batch_rows = 2 ** int(np.clip(math.log2(_BATCH_VALUES / inputs[0].size), 2, 8))
        features: list[np.ndarray] = []
        scores: list[np.ndarray] = []
        for span in spans(len(inputs), batch_rows):
            batch = np.zeros((batch_rows, *inputs.shape[1:]), model.inputs[0].dtype)
            rows = span.stop - span.start
            batch[:rows] = inputs[span]
            for parts, output in zip(
                (features, scores), model.predict_on_batch(batch), strict=True
            ):
                parts.append(output[:rows])
        joined = np.concatenate(features)
        # NumPy has no arithmetic of its own for bfloat16.
        joined = joined if joined.dtype.kind in "biuf" else joined.astype(np.float32)
        return Outputs(joined, np.concatenate(scores, dtype=np.float64) if predicts else None)

    def _load(self) -> Split:
        with _loading:
            if self.fingerprint not in _loaded:
                keras_runtime.prepare_backend()
                model = keras_runtime.load_model(bytes(self.read_archive()), self.custom_objects)
                _loaded[self.fingerprint] = split = split_model(model, self.layer)
                split.both.make_predict_function()
                for stale in list(_loaded)[:-_KEPT_MODELS]:
                    del _loaded[stale]
            return _loaded[self.fingerprint]


def _fit_shape(inputs: np.ndarray, expected: tuple[int | None, ...]) -> np.ndarray:
    """Add the channel axis that grey images often lack, and refuse any other mismatch."""
    if inputs.ndim == len(expected) and expected[-1] == 1:
        inputs = inputs[..., None]
    given = inputs.shape[1:]
    if len(given) != len(expected) or any(
        e not in (None, g) for e, g in zip(expected, given, strict=True)
    ):
        raise InvalidInput(
            f"The model takes inputs of shape {expected}, but these have shape {given}."
        )
    return inputs
