"""What a worker calls to project inputs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.arrays import to_numpy
from kleor_dist.errors import InvalidInput


class Outputs(NamedTuple):
    features: np.ndarray
    scores: np.ndarray | None = None  # one probability, or one score per class, for each input
    device: str = "cpu"


# Takes inputs, and their targets if they are known: class keys, or rows of scores.
Projector = Callable[[np.ndarray, np.ndarray | None], Outputs]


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
        # A copy, since a function that works in place would alter the user's own cases.
        features = to_numpy(self.function(inputs.copy(), *extra))
        if features.shape[:1] != inputs.shape[:1]:
            raise InvalidInput(
                f"The projection turned {len(inputs)} inputs into an array of shape "
                f"{features.shape}; it must return one row for each."
            )
        return Outputs(features[:, None] if features.ndim == 1 else features)
