"""Projecting through a Keras model, in the process that runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.images.pictures import Picture
from kleor_dist.models.base import Layer, ModelOptions, Outputs
from kleor_dist.models.batches import Rows, filled, in_batches, load_once, turn_on
from kleor_dist.models.feeds import Feed
from kleor_dist.models.generic import weighted
from kleor_dist.models.keras import runtime as keras_runtime
from kleor_dist.models.keras.archives import training_loss
from kleor_dist.models.keras.gradients import Saliency, Weighting, target_rows
from kleor_dist.models.keras.graph import Split
from kleor_dist.schema.predictions import probabilities_of


class _Loaded(NamedTuple):
    split: Split
    inputs: list[Any]  # Keras's description of each
    predict: Callable[[list[np.ndarray]], list[np.ndarray]]  # the features and the output
    head: Any  # a model from the features, and from the inputs if some path skips those


def split_model(
    model: Any, layer: Layer, weighting: Weighting | None, options: ModelOptions, loss: str = ""
) -> tuple[Split, Any]:
    """And the part after the features, if a weighting needs it."""
    of_logits = bool(weighting and weighting.of_logits)
    split = Split(model, layer, options, loss, expose_logits=of_logits)
    if weighting is None:
        return split, None
    head = split.head()
    if len(head.inputs) > 1 and weighting.explainer not in (None, Saliency):
        raise InvalidInput(
            f"Some path through the model skips layer {layer!r}, so no model takes its output "
            "alone, as an explainer needs; choose a layer after the paths have merged."
        )
    return split, head


@dataclass(frozen=True, kw_only=True)
class KerasProjector:
    """Light enough to send with every task; each process loads the model once."""

    fingerprint: str
    read_archive: Callable[[], Any]
    layer: Layer
    weighting: Weighting | None
    custom_objects: dict[str, Any]
    options: ModelOptions
    transform: Callable[[Picture], Any] | None = None
    trusted: bool = False  # The archive was saved from the user's own model, and may hold code.

    def __call__(self, inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
        options = self.options
        device = keras_runtime.start_backend(options.device)
        key = self.fingerprint, device, options.output, options.format_1
        model = load_once(key, partial(self._load, device))
        feed = Feed(inputs, device, preprocess=options.preprocess, transform=self.transform)

        def predict(rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
            batch = _divided(feed.batch(rows), model.inputs)
            with keras_runtime.placed_on(device), turn_on(device):
                features, output = model.predict(batch)
                if self.weighting:
                    own = None if targets is None else targets[filled(rows, feed.size)]
                    features = _weighted(model, self.weighting, batch[0], features, output, own)
            return features, model.split.chosen.values(output)

        features, values = in_batches(predict, feed.batches)
        split = model.split
        return Outputs(
            features, values, split.chosen.output, device, feed.unreadable, split.revised
        )

    def _load(self, device: str) -> _Loaded:
        archive = bytes(self.read_archive())
        with keras_runtime.placed_on(device):
            model = keras_runtime.load_model(archive, self.custom_objects, safe=not self.trusted)
            loss = training_loss(archive)
            split, head = split_model(model, self.layer, self.weighting, self.options, loss)
            both = split.both()
            return _Loaded(split, both.inputs, keras_runtime.predictor(both), head)


def _weighted(
    model: _Loaded,
    weighting: Weighting,
    inputs: np.ndarray,
    features: np.ndarray,
    output: np.ndarray,
    targets: np.ndarray | None,
) -> np.ndarray:
    def with_inputs(features: Any) -> Any:
        return model.head([features, keras_runtime.import_keras().ops.convert_to_tensor(inputs)])

    is_logit = output.shape[1] == 1 and not model.split.is_probability
    rows = target_rows(targets, probabilities_of(output) if is_logit else output)
    rest = model.head if len(model.head.inputs) == 1 else with_inputs
    return weighted(features, weighting.weights(rest, features, rows))


def _divided(batch: np.ndarray, inputs: list[Any]) -> list[np.ndarray]:
    """For several inputs, each takes as many of a table's columns as it is wide."""
    if len(inputs) == 1:
        return [_fitted(batch, inputs[0])]
    widths = [prod(length or 1 for length in each.shape[1:]) for each in inputs]
    if batch.shape[1:] != (sum(widths),):
        raise InvalidInput(
            f"The model's {len(inputs)} inputs take {sum(widths):,} columns between them, but "
            f"these rows have shape {batch.shape[1:]}."
        )
    parts = np.split(batch, np.cumsum(widths)[:-1], axis=1)
    return [
        _fitted(part.reshape(len(part), *(length or 1 for length in each.shape[1:])), each)
        for part, each in zip(parts, inputs, strict=True)
    ]


def _fitted(batch: np.ndarray, like: Any) -> np.ndarray:
    """Add or drop a last axis of 1, as grey images and columns need; refuse any other mismatch."""
    expected = tuple(like.shape[1:])
    if batch.ndim == len(expected) and expected[-1] == 1:
        batch = batch[..., None]
    elif expected == () and batch.shape[1:] == (1,):
        batch = batch[:, 0]
    given = batch.shape[1:]
    if len(given) != len(expected) or any(
        e not in (None, g) for e, g in zip(expected, given, strict=True)
    ):
        raise InvalidInput(
            f"The model takes inputs of shape {expected}, but these have shape {given}."
        )
    return np.ascontiguousarray(batch, object if like.dtype == "string" else like.dtype)
