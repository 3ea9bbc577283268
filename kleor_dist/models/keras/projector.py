"""Projecting through a Keras model, in the process that runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import to_numpy
from kleor_dist.errors import InvalidInput
from kleor_dist.models.base import Outputs
from kleor_dist.models.batches import in_batches, load_once, padded
from kleor_dist.models.generic import weighted
from kleor_dist.models.keras import runtime as keras_runtime
from kleor_dist.models.keras.gradients import Saliency, Weighting, target_rows
from kleor_dist.models.keras.graph import Layer, Split


class Parts(NamedTuple):
    both: Any  # a model from the inputs to the features and the scores
    predicts: bool
    head: Any = None  # a model from the features, and from the inputs if some path skips those

    @classmethod
    def of(cls, model: Any, layer: Layer, weighting: Weighting | None) -> "Parts":
        split = Split(model, layer, bool(weighting and weighting.of_logits))
        if weighting is None:
            return cls(split.both(), split.predicts)
        head = split.head()
        if len(head.inputs) > 1 and weighting.explainer not in (None, Saliency):
            raise InvalidInput(
                f"Some path through the model skips layer {layer!r}, so no model takes its output "
                "alone, as an explainer needs; choose a layer after the paths have merged."
            )
        return cls(split.both(), split.predicts, head)


@dataclass(frozen=True)
class KerasProjector:
    """Light enough to send with every task; each process loads the model once."""

    fingerprint: str
    read_archive: Callable[[], Any]
    layer: Layer
    weighting: Weighting | None
    custom_objects: dict[str, Any]
    device: str
    trusted: bool = False  # The archive was saved from the user's own model, and may hold code.

    def __call__(self, inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
        device = keras_runtime.start_backend(self.device)
        with keras_runtime.placed_on(device):
            both, predicts, head = load_once((self.fingerprint, device), self._load)
            inputs = _fit_shape(inputs, tuple(both.inputs[0].shape[1:]))

            def predict(batch: np.ndarray, span: slice) -> tuple[np.ndarray, np.ndarray]:
                features, scores = map(to_numpy, both.predict_on_batch(batch))
                if self.weighting:
                    rows = target_rows(None if targets is None else targets[span], scores)
                    rest = head if len(head.inputs) == 1 else partial(_with_inputs, head, batch)
                    rows = padded(rows, len(batch), rows.dtype)
                    features = weighted(features, self.weighting.weights(rest, features, rows))
                return features, scores

            features, scores = in_batches(predict, inputs, both.inputs[0].dtype)
        return Outputs(features, scores if predicts else None, device)

    def _load(self) -> Parts:
        archive = bytes(self.read_archive())
        model = keras_runtime.load_model(archive, self.custom_objects, safe=not self.trusted)
        parts = Parts.of(model, self.layer, self.weighting)
        parts.both.make_predict_function()
        return parts


def _with_inputs(head: Any, inputs: np.ndarray, features: Any) -> Any:
    return head([features, keras_runtime.import_keras().ops.convert_to_tensor(inputs)])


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
