"""Projections onto a layer of a model, weighted or not."""

import os
import sys
from functools import partial
from typing import Any

import numpy as np

from kleor_dist.arrays import digest
from kleor_dist.errors import InvalidInput, NotFound
from kleor_dist.models.base import Outputs, Projector
from kleor_dist.models.generic import Projection
from kleor_dist.models.keras import runtime as keras_runtime
from kleor_dist.models.keras.gradients import Saliency, Weighting
from kleor_dist.models.keras.graph import Layer
from kleor_dist.models.keras.projector import KerasProjector, Parts
from kleor_dist.models.torch import TorchProjector
from kleor_dist.store.fs import absolute, open_parent, read_bytes


class ModelProjection(Projection):
    """The model also predicts the classes, in the same pass."""

    def __init__(self, model: Any, latent_layer: Layer, weighting: Weighting | None) -> None:
        super().__init__()
        if not isinstance(latent_layer, str | int | np.integer | None):
            raise InvalidInput(
                f"latent_layer must be a layer's name or index, not {latent_layer!r}."
            )
        self.latent_layer = (
            int(latent_layer) if isinstance(latent_layer, np.integer) else latent_layer
        )
        self.weighting = weighting
        self.model: Any = absolute(model) if isinstance(model, str | os.PathLike) else model
        if _is_a(model, "keras", "Model"):
            Parts.of(model, self.latent_layer, weighting)  # Refuses a wrong layer at once.
        elif not isinstance(self.model, str) and (weighting or not self._is_torch):
            also = "" if weighting else ", a torch.nn.Module"
            raise InvalidInput(
                f"Expected a Keras model{also} or a .keras path, not {type(model).__name__}."
            )

    @property
    def name(self) -> str:
        return str(os.path.basename(self.model) if isinstance(self.model, str) else self.model.name)

    @property
    def uses_targets(self) -> bool:
        return self.weighting is not None

    @property
    def storable(self) -> bool:
        """Whether a store can hold it whole, with none of the user's code."""
        return not self._is_torch and (self.weighting is None or self.weighting.name is not None)

    def archive(self) -> bytes:
        """The model as it is now, in the `.keras` format."""
        if not isinstance(self.model, str):
            return keras_runtime.save_model(self.model)
        storage, name = open_parent(self.model)
        if not storage.stat(name):
            raise NotFound(f"There is no model file at {self.model}.")
        return read_bytes(storage, name)

    def projector(self, device: str = "auto") -> Projector:
        """One that carries a copy of the model, which later training leaves alone."""
        if self._is_torch:
            return TorchProjector.of(self.model, self.latent_layer, device)
        archive, own = self.archive(), not isinstance(self.model, str)
        objects = keras_runtime.imported_custom_objects(archive)
        return KerasProjector(
            digest(archive, self.latent_layer, self.weighting),
            partial(bytes, archive),
            self.latent_layer,
            self.weighting,
            objects | (keras_runtime.classes_in(self.model) if own else {}),
            device,
            trusted=own,
        )

    @property
    def _is_torch(self) -> bool:
        # On its PyTorch back end, a Keras model is a module too.
        return _is_a(self.model, "torch.nn", "Module") and not _is_a(self.model, "keras", "Model")

    def _outputs(self, inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
        return self.projector()(inputs, targets)


class LatentSpaceProjection(ModelProjection):
    """Search among the outputs of a model's layer.

    Args:
        model: A Keras model, the path of a `.keras` file, or a `torch.nn.Module`.
        latent_layer: A layer's name or index; `"penultimate"` (what the last dense layer is
            given), `"logits"` (its output before the activation) or `"last_conv"`. The default is
            a Keras model's output, which is probabilities if it ends in a softmax. A PyTorch
            module is cut before the child that is named or numbered.
        device, mappable: Accepted for Xplique's sake, and ignored.
    """

    def __init__(
        self, model: Any, latent_layer: Layer = -1, device: str | None = None, mappable: bool = True
    ) -> None:
        super().__init__(model, -1 if latent_layer is None else latent_layer, None)


class HadamardProjection(ModelProjection):
    """Search among a Keras layer's outputs, each times the gradient of the target's score.

    Args:
        model: A Keras model, or the path of a `.keras` file.
        latent_layer: As for `LatentSpaceProjection`; by default, the inputs.
        operator: `f(head, features, targets)`, the scores to differentiate. By default, the
            model's output times the targets.
        features_extractor, predictor: The model's two halves, instead of it and a layer.
        device, mappable: Accepted for Xplique's sake, and ignored.
        logits: Differentiate the logits. Through a softmax, confident cases shrink towards 0.
    """

    def __init__(
        self,
        model: Any = None,
        latent_layer: Layer = None,
        operator: Any = None,
        device: str | None = None,
        features_extractor: Any = None,
        predictor: Any = None,
        mappable: bool = True,
        *,
        logits: bool = False,
    ) -> None:
        if (features_extractor is None) != (predictor is None):
            raise InvalidInput("Give features_extractor and predictor together.")
        if predictor is not None:
            keras = keras_runtime.import_keras()
            inputs = keras.Input(features_extractor.input_shape[1:])
            model, latent_layer = keras.Model(inputs, predictor(features_extractor(inputs))), 1
        if not callable(operator) and operator not in (None, "classification"):
            raise InvalidInput(f"operator must be a callable or None, not {operator!r}.")
        options = {"operator": operator} if callable(operator) else {}
        super().__init__(model, latent_layer, Weighting(None, options, logits))


class AttributionProjection(ModelProjection):
    """Search among a Keras layer's outputs, each times its attribution.

    Args:
        model: A Keras model, or the path of a `.keras` file.
        attribution_method: A class used as `method(head, **kwargs).explain(features, targets)`,
            where `head` is the model after the layer.
        latent_layer: As for `LatentSpaceProjection`; by default, the inputs.
    """

    def __init__(
        self,
        model: Any,
        attribution_method: Any = Saliency,
        latent_layer: Layer = None,
        **kwargs: Any,
    ) -> None:
        if not callable(attribution_method):
            raise InvalidInput(f"attribution_method must be a class, not {attribution_method!r}.")
        super().__init__(model, latent_layer, Weighting(attribution_method, kwargs))


def _is_a(model: object, module: str, name: str) -> bool:
    """Without importing the framework: if the user has not, the model is not one of its."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))
