"""Bringing pixels into the range that a model was trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.models.base import FunctionProjector, Outputs, Projector

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


PREPROCESSORS = "none", "0-1", "imagenet"


def preprocess_batch(inputs: np.ndarray, preprocess: Any, *, in_place: bool = False) -> np.ndarray:
    """`preprocess` is a name, a function or None."""
    if preprocess is None or inputs.dtype.hasobject:
        return inputs
    # As floats, since whole numbers would wrap around in `x - 128`.
    floats = inputs if inputs.dtype.kind == "f" else inputs.astype(np.float32)
    if callable(preprocess):
        return FunctionProjector(preprocess)(floats, None).features
    if preprocess == "none":
        return floats
    scaled = np.divide(floats, np.float32(255), floats if in_place else None, order="C")
    if preprocess == "imagenet":
        if scaled.ndim < 2 or scaled.shape[-1] != len(_IMAGENET_MEAN):
            raise InvalidInput(f'"imagenet" is for RGB images, not of shape {scaled.shape[1:]}.')
        # Along whole lines, as NumPy is slow over an axis of three.
        lines = scaled.reshape(-1, 3 * (width := scaled.shape[-2]))
        lines -= np.tile(_IMAGENET_MEAN, width)
        lines /= np.tile(_IMAGENET_DEVIATION, width)
    return np.asarray(scaled)


@dataclass(frozen=True)
class Preprocessed:
    projector: Projector
    preprocess: Any

    def __call__(self, inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
        return self.projector(preprocess_batch(inputs, self.preprocess), targets)
