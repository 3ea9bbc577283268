"""The base of all projections: a space, and weights on its features."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from kleor_dist.arrays import Tensor, float_type, to_numpy
from kleor_dist.errors import BadArgument, InvalidInput
from kleor_dist.models.base import (
    FunctionProjector,
    ModelOptions,
    Outputs,
    Projector,
    takes_targets,
)
from kleor_dist.models.preprocessing import Preprocessed


class Projection:
    """Search among `z * w`, where `z = space_projection(inputs)` and `w` are weights.

    Args:
        get_weights: One weight for each feature, or a function of `z` and the targets.
        space_projection: A function of the inputs, and of their targets if it takes them.
        device, mappable: Accepted for Xplique's sake, and ignored.
        requires_targets: Refuse inputs that come without targets.
    """

    def __init__(
        self,
        get_weights: Any = None,
        space_projection: Any = None,
        device: str | None = None,
        mappable: bool = False,
        requires_targets: bool = False,
    ) -> None:
        if not (space_projection is None or callable(space_projection)):
            raise BadArgument(f"A projection must be callable, not {space_projection!r}.")
        self.get_weights, self.space_projection = get_weights, space_projection
        self.requires_targets = requires_targets

    @property
    def uses_targets(self) -> bool:
        """Whether a case's features depend on its class."""
        functions = [each for each in (self.get_weights, self.space_projection) if callable(each)]
        overridden = type(self).project is not Projection.project
        return self.requires_targets or overridden or any(map(takes_targets, functions))

    @property
    def options(self) -> dict[str, Any]:
        """For this package's own use: the options of a build that it was given."""
        return {}

    def projector(self, options: ModelOptions) -> Projector:
        """For this package's own use: what a worker calls."""
        return Preprocessed(FunctionProjector(self.project), options.preprocess)

    def project(self, inputs: Any, targets: Any = None) -> np.ndarray:
        """Project inputs, as a build does its cases.

        Returns:
            The features, with a row for each input.

        Raises:
            InvalidInput: The weights do not fit the features, or targets are needed and not given.

        Example:
            >>> kd.Projection(get_weights=[1, 10]).project([[2.0, 3.0]]).tolist()
            [[2.0, 30.0]]
        """
        targets = None if targets is None else to_numpy(targets)
        return self._outputs(inputs, targets).features.view(Tensor)

    def __call__(self, inputs: Any, targets: Any = None) -> np.ndarray:
        return self.project(inputs, targets)

    def project_dataset(
        self, cases_dataset: Iterable[Any], targets_dataset: Iterable[Any] | None = None
    ) -> list[np.ndarray]:
        """Project batch after batch.

        Returns:
            What `project` gives for each.

        Example:
            >>> kd.Projection(get_weights=[2]).project_dataset([[[1.0]], [[4.0]]])[1].tolist()
            [[8.0]]
        """
        targets = repeat(None) if targets_dataset is None else targets_dataset
        return list(map(self.project, cases_dataset, targets))

    def _outputs(self, inputs: Any, targets: np.ndarray | None) -> Outputs:
        inputs = to_numpy(inputs)
        if self.requires_targets and targets is None:
            raise InvalidInput("This projection needs the inputs' targets.")
        # Whole numbers would wrap around in a function that was written for floats.
        features = inputs.astype(object if inputs.dtype.kind == "U" else float_type(inputs.dtype))
        weights = self.get_weights
        if self.space_projection is not None:
            features = FunctionProjector(self.space_projection)(features, targets).features
        if callable(weights):
            weights = weights(features, targets) if takes_targets(weights) else weights(features)
        return Outputs(features if weights is None else weighted(features, to_numpy(weights)))


def weighted(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    try:
        return np.asarray(features * np.broadcast_to(weights, features.shape))
    except ValueError as error:
        raise InvalidInput(
            f"Weights of shape {weights.shape} do not fit features of shape {features.shape}."
        ) from error
