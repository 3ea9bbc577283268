"""What a worker calls to project inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kleor_dist.errors import InvalidInput


class Outputs(NamedTuple):
    features: np.ndarray
    scores: np.ndarray | None = None  # one probability, or one score per class, for each input


Projector = Callable[[np.ndarray], Outputs]


def unprojected(inputs: np.ndarray) -> Outputs:
    return Outputs(inputs)


@dataclass(frozen=True)
class FunctionProjector:
    function: Callable[[np.ndarray], Any]

    def __call__(self, inputs: np.ndarray) -> Outputs:
        # A copy, since a function that works in place would alter the user's own cases.
        features = np.asarray(self.function(inputs.copy()))
        if features.shape[:1] != inputs.shape[:1]:
            raise InvalidInput(
                f"The projection turned {len(inputs)} inputs into an array of shape "
                f"{features.shape}; it must return one row for each."
            )
        return Outputs(features[:, None] if features.ndim == 1 else features)
