"""Projections onto a layer of a model, weighted or not."""

import copy
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from kleor_dist.arrays import digest, to_numpy
from kleor_dist.errors import KERAS_2_ADVICE, InvalidInput, NotFound
from kleor_dist.images.pictures import Picture
from kleor_dist.images.recipes import KERAS, TORCHVISION
from kleor_dist.models.base import Layer, ModelOptions, Outputs, Projector, Takes, Transform
from kleor_dist.models.generic import Projection
from kleor_dist.models.keras import runtime as keras_runtime
from kleor_dist.models.keras.archives import HDF5_SIGNATURE, describe_inputs
from kleor_dist.models.keras.gradients import Saliency, Weighting
from kleor_dist.models.keras.projector import KerasProjector, split_model
from kleor_dist.models.projecting import naming_batches
from kleor_dist.models.torch.projector import TorchProjector
from kleor_dist.schema.checks import Origin
from kleor_dist.store.fs import absolute, open_parent, open_storage, read_bytes


class ModelProjection(Projection):
    """The model also predicts the classes, in the same pass."""

    def __init__(
        self,
        model: Any,
        latent_layer: Layer,
        weighting: Weighting | None,
        *,
        transform: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(latent_layer, str | int | np.integer | None):
            raise InvalidInput(
                f"latent_layer must be a layer's name or index, not {latent_layer!r}."
            )
        if not (transform is None or callable(transform)):
            raise InvalidInput(f"transform must be a function of an image, not {transform!r}.")
        self.latent_layer = (
            int(latent_layer) if isinstance(latent_layer, np.integer) else latent_layer
        )
        self.weighting, self.transform, self._may_be_stored = weighting, transform, True
        self._options = {name: value for name, value in options.items() if value is not None}
        self.model: Any = absolute(model) if isinstance(model, str | os.PathLike) else model
        if _is_a(model, "keras", "Model"):
            # Refuses a wrong layer at once. With several outputs, the build may yet choose one.
            several = len(getattr(model, "outputs", None) or ()) > 1
            output = self._options.get("output", 0 if several else None)
            split_model(model, self.latent_layer, weighting, ModelOptions(output=output))
        elif not isinstance(self.model, str) and (weighting or not self._is_torch):
            also = "" if weighting else ", a torch.nn.Module"
            raise InvalidInput(
                f"Expected a Keras model{also} or a .keras path, not {type(model).__name__}. "
                "Give a table's scikit-learn, XGBoost or LightGBM model as classifier."
            )

    @property
    def name(self) -> str:
        return str(os.path.basename(self.model) if isinstance(self.model, str) else self.model.name)

    @property
    def uses_targets(self) -> bool:
        return self.weighting is not None

    @property
    def options(self) -> dict[str, Any]:
        return self._options

    @property
    def storable(self) -> bool:
        """Whether a store can hold it whole, with none of the user's code."""
        has_code = self._is_torch or self.transform or (self.weighting and not self.weighting.name)
        return self._may_be_stored and not has_code

    def unstored(self) -> Self:
        """For a store that nothing else opens. The model may then hold any code."""
        (same := copy.copy(self))._may_be_stored = False
        return same

    def archive(self) -> bytes | None:
        """A Keras model as it is now, in the `.keras` format."""
        if not isinstance(self.model, str):
            return None if self._is_torch else keras_runtime.save_model(self.model)
        storage, name = open_parent(self.model)
        if not storage.stat(name):
            if open_storage(self.model).stat("saved_model.pb"):
                raise InvalidInput(
                    f"{self.model} is a SavedModel, whose layers Keras 3 cannot reach. Write the "
                    f"model with model.save('model.keras'). {KERAS_2_ADVICE}"
                )
            raise NotFound(f"There is no model file at {self.model}.")
        content = read_bytes(storage, name)
        return keras_runtime.convert_h5(content) if content.startswith(HDF5_SIGNATURE) else content

    def takes(self, archive: bytes | None) -> Takes:
        takes = (
            describe_inputs(archive)._replace(recipe=KERAS)
            if archive
            else Takes(recipe=TORCHVISION)
        )
        if self.transform:
            return takes._replace(transform=Transform.FIXED)
        return takes._replace(transform=Transform.DEFAULT) if self._is_timm else takes

    def projector(self, options: ModelOptions) -> Projector:
        """One that carries a copy of the model, which later training leaves alone."""
        transform = self.transform or (_timm_transform(self.model) if self._is_timm else None)
        of_pictures = transform and partial(_transformed, transform)
        if (archive := self.archive()) is None:
            return TorchProjector.of(self.model, self.latent_layer, options, of_pictures)
        own = not isinstance(self.model, str)
        objects = keras_runtime.imported_custom_objects(archive)
        return KerasProjector(
            fingerprint=digest(archive, self.latent_layer, self.weighting),
            read_archive=partial(bytes, archive),
            layer=self.latent_layer,
            weighting=self.weighting,
            custom_objects=objects | (keras_runtime.classes_in(self.model) if own else {}),
            options=options,
            transform=of_pictures,
            trusted=own,
        )

    @property
    def _is_torch(self) -> bool:
        # On its PyTorch back end, a Keras model is a module too.
        return _is_a(self.model, "torch.nn", "Module") and not _is_a(self.model, "keras", "Model")

    @property
    def _is_timm(self) -> bool:
        return self._is_torch and bool(getattr(self.model, "pretrained_cfg", None))

    def _outputs(self, inputs: Any, targets: np.ndarray | None) -> Outputs:
        array = to_numpy(inputs)
        array = array.astype(object) if array.dtype.kind == "U" else array
        with naming_batches(array, Origin("The inputs")):
            return self.projector(ModelOptions(output=self._options.get("output")))(array, targets)


class LatentSpaceProjection(ModelProjection):
    """Search among the outputs of a model's layer.

    Args:
        model: A Keras model, the path of a `.keras` or `.h5` file, or a `torch.nn.Module`.
        latent_layer: A layer's name or index; `"penultimate"` (what the model's head is given),
            `"logits"` (the head's output before its activation) or `"last_conv"`. The default is
            a Keras model's output, which is probabilities if it ends in a softmax. A PyTorch
            module is cut before the child that is named or numbered.
        device, mappable: Accepted for Xplique's sake, and ignored.
        transform: A function from one of Pillow's images to one input, such as torchvision's or
            timm's. It takes the place of `resize` and `preprocess`.
        resize, output: As for `build_index`.
    """

    def __init__(
        self,
        model: Any,
        latent_layer: Layer = -1,
        device: str | None = None,
        mappable: bool = True,
        *,
        transform: Callable[[Any], Any] | None = None,
        resize: Any = None,
        output: str | int | None = None,
    ) -> None:
        layer = -1 if latent_layer is None else latent_layer
        super().__init__(model, layer, None, transform=transform, resize=resize, output=output)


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


def _transformed(transform: Callable[[Any], Any], picture: Picture) -> Any:
    return transform(picture.image())


def _timm_transform(model: Any) -> Any:
    from timm import data

    return data.create_transform(**data.resolve_model_data_config(model))
