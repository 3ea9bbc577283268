"""Weighing features by their effect on a Keras model's output, on any of its back ends."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kleor_dist.arrays import to_numpy
from kleor_dist.errors import InvalidInput
from kleor_dist.models.keras.runtime import import_keras

Head = Callable[[Any], Any]  # From features to scores.
Operator = Callable[[Head, Any, Any], Any]


class Saliency:
    """The absolute gradient of the targets' scores, as an explainer of Xplique's shape.

    For images, `reducer` takes the `"max"`, `"min"`, `"mean"` or `"sum"` over the channels.
    """

    def __init__(
        self,
        model: Head,
        *,
        batch_size: int | None = None,
        operator: Operator | None = None,
        reducer: str | None = "max",
    ) -> None:
        self._model, self._operator, self._reducer = model, operator, reducer

    def explain(self, inputs: Any, targets: Any) -> np.ndarray:
        slopes: np.ndarray = np.abs(gradient(self._model, inputs, targets, self._operator))
        if slopes.ndim == 4 and self._reducer:
            slopes = getattr(slopes, self._reducer)(axis=-1, keepdims=True)
        return slopes

    __call__ = explain


@dataclass(frozen=True)
class Weighting:
    """The signed gradient, or else what an explainer class makes of the features."""

    explainer: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    of_logits: bool = False

    @property
    def name(self) -> str | None:
        """Under which a store can record it; None if it involves the user's code."""
        return next((name for name, each in WEIGHTINGS.items() if each == self), None)

    def weights(self, head: Head, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        if self.explainer is None:
            return gradient(head, features, targets, **self.options)
        explainer = self.explainer(head, **self.options)
        return to_numpy(getattr(explainer, "explain", explainer)(features, targets))


WEIGHTINGS = {
    "gradient": Weighting(),
    "logit gradient": Weighting(of_logits=True),
    "saliency": Weighting(Saliency),
}


def gradient(
    head: Head, features: Any, targets: Any, operator: Operator | None = None
) -> np.ndarray:
    keras = import_keras()
    ops, backend = keras.ops, keras.backend.backend()
    features, targets = ops.convert_to_tensor(features), ops.convert_to_tensor(targets)

    def objective(features: Any) -> Any:
        if operator:
            return ops.sum(operator(head, features, targets))
        return ops.sum(ops.multiply(head(features), targets))

    if backend == "jax":
        return to_numpy(sys.modules["jax"].grad(objective)(features))
    if backend == "torch":
        features = features.detach().requires_grad_()
        return to_numpy(sys.modules["torch"].autograd.grad(objective(features), features)[0])
    with sys.modules["tensorflow"].GradientTape() as tape:
        tape.watch(features)
        value = objective(features)
    return to_numpy(tape.gradient(value, features))


def target_rows(targets: np.ndarray | None, scores: np.ndarray) -> np.ndarray:
    """A weight for each of the model's outputs. Without targets, the predicted class has 1."""
    width = scores.shape[1]
    if targets is not None and targets.ndim == 2 and targets.shape[1] == width > 1:
        return targets.astype(np.float32)
    chosen = scores if targets is None else targets.reshape(len(targets), -1)
    if chosen.dtype.kind not in "biuf" or chosen.shape[1] not in (1, max(width, 2)):
        raise InvalidInput(f"This projection needs class ids, or targets with {width} columns.")
    classes = chosen.argmax(axis=1) if chosen.shape[1] > 1 else np.round(chosen[:, 0])
    if not np.isin(classes, np.arange(max(width, 2))).all():
        raise InvalidInput(f"This projection needs class ids below {max(width, 2)}.")
    # With one output, class 0's probability falls as it rises.
    rows = classes[:, None] == np.arange(width) if width > 1 else 2 * classes[:, None] - 1
    return np.asarray(rows, np.float32)
