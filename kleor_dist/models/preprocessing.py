"""Making images what a model expects: their shape, and the range of their pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kleor_dist.errors import InvalidInput
from kleor_dist.models.base import FunctionProjector, Outputs, Projector
from kleor_dist.models.keras.archives import read_config

_CHANNELS = (1, 3, 4)
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def _unchanged(pixels: np.ndarray) -> np.ndarray:
    return pixels


def _unit_range(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(pixels / np.float32(255))


def _imagenet(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[-1] != len(_IMAGENET_MEAN):
        raise InvalidInput(f'"imagenet" is for RGB images, not of shape {pixels.shape[1:]}.')
    return np.asarray((_unit_range(pixels) - _IMAGENET_MEAN) / _IMAGENET_DEVIATION)


PREPROCESSORS = {"none": _unchanged, "0-1": _unit_range, "imagenet": _imagenet}


@dataclass(frozen=True)
class _Preprocessed:
    projector: Projector
    preprocess: Callable[[np.ndarray], Any]

    def __call__(self, inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
        # As floats, since whole numbers would wrap around in `x - 128`.
        floats = inputs if inputs.dtype.kind == "f" else inputs.astype(np.float32)
        prepared = FunctionProjector(self.preprocess)(floats, None).features
        return self.projector(prepared, targets)


def preprocessed(projector: Projector, preprocess: Any) -> Projector:
    """`preprocess` is a name, a function or None."""
    if preprocess is None:
        return projector
    return _Preprocessed(projector, PREPROCESSORS.get(preprocess, preprocess))


def model_input_shape(archive: bytes) -> tuple[int | None, ...]:
    """Of one input of a saved Keras model; empty if it does not say."""
    pending = [read_config(archive)]
    for node in pending:
        if isinstance(node, dict) and node.get("batch_shape"):
            return tuple(node["batch_shape"][1:])
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node
    return ()


def image_shape(
    size: Sequence[int] | None, model_shape: tuple[int | None, ...]
) -> tuple[int, ...] | None:
    """The user's size or else the model's, with 0 for a length that neither gives."""
    takes_images = len(model_shape) == 2 or (len(model_shape) == 3 and model_shape[2] in _CHANNELS)
    shape = tuple(length or 0 for length in model_shape) if takes_images else None
    if size is None:
        return shape
    channels = size[2:] or (shape[2:] if shape else (3,))
    return *size[:2], *channels
