"""What a worker calls to project inputs, and what a build has to know of it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import to_numpy
from kleor_dist.errors import InvalidInput
from kleor_dist.schema.predictions import ModelOutput

Layer = str | int | None  # None stands for the inputs.
SHOWN_SHAPE = (224, 224, 3)  # of images whose model has a transform, and so needs no size from us


class Outputs(NamedTuple):
    features: np.ndarray
    values: np.ndarray | None = None  # (rows, width): the model's own output
    output: ModelOutput = ModelOutput()  # what that is, as far as the model's layers tell
    device: str = "cpu"
    unreadable: Mapping[int, str] = {}  # the pictures that could not be decoded, and why
    revised: bool = False  # Format 1 took other features or classes from this model.


# Takes inputs, and their targets if they are known: class keys, or rows of scores.
Projector = Callable[[np.ndarray, np.ndarray | None], Outputs]


class ModelOptions(NamedTuple):
    """What a build or a version says about running a model."""

    device: str = "auto"
    preprocess: Any = None  # a name or a function
    output: str | int | None = None
    format_1: bool = False  # Read the model as a version of that format did.


class ModelInput(NamedTuple):
    name: str
    shape: tuple[int | None, ...]
    is_text: bool = False


class Transform(Enum):
    """Whether a model comes with its own way from a whole image to an input."""

    NONE = auto()
    DEFAULT = auto()  # Options may replace it.
    FIXED = auto()


class Takes(NamedTuple):
    """What a model says of its inputs."""

    inputs: tuple[ModelInput, ...] = ()
    by_name: bool = False  # It was built on a dict of them, so they have no order.
    recipe: str | None = None  # for images, by default
    transform: Transform = Transform.NONE

    @property
    def text(self) -> bool:
        return len(self.inputs) == 1 and self.inputs[0].is_text

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """With 0 for a length that the model leaves open."""
        shape = self.inputs[0].shape if len(self.inputs) == 1 else ()
        fits = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
        return tuple(length or 0 for length in shape) if fits else None


def unprojected(inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
    return Outputs(inputs)


def takes_targets(function: Callable[..., Any]) -> bool:
    """Whether it is `f(inputs, targets)`, and not `f(inputs)` with options."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Written in C.
        return False
    return any(
        second.kind <= second.POSITIONAL_OR_KEYWORD
        and (second.default is second.empty or second.name in ("targets", "target", "y"))
        for second in parameters[1:2]
    )


@dataclass(frozen=True)
class FunctionProjector:
    function: Callable[..., Any]

    def __call__(self, inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
        extra = [targets] if takes_targets(self.function) else []
        # Text as a list. Numbers as a copy, as a function may work in place.
        given = inputs.tolist() if inputs.dtype.hasobject else inputs.copy()
        features = to_numpy(self.function(given, *extra))
        if features.shape[:1] != inputs.shape[:1]:
            raise InvalidInput(
                f"The projection turned {len(inputs)} inputs into an array of shape "
                f"{features.shape}; it must return one row for each."
            )
        return Outputs(features[:, None] if features.ndim == 1 else features)
