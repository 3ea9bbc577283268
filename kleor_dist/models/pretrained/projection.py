"""A pretrained model as a projection."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from kleor_dist.arrays import object_array
from kleor_dist.errors import InvalidInput
from kleor_dist.images.pictures import holds_pictures, pictures_of
from kleor_dist.limits import require_choice
from kleor_dist.models.base import (
    SHOWN_SHAPE,
    ModelInput,
    ModelOptions,
    Outputs,
    Projector,
    Takes,
    Transform,
)
from kleor_dist.models.batches import Rows, in_batches, load_once
from kleor_dist.models.feeds import Feed
from kleor_dist.models.generic import Projection
from kleor_dist.models.pretrained import files
from kleor_dist.models.pretrained.networks import Network
from kleor_dist.models.pretrained.tokens import TokenFeed
from kleor_dist.models.projecting import naming_batches
from kleor_dist.models.torch import runtime
from kleor_dist.schema.checks import Origin
from kleor_dist.store.manifest import Pretrained


class PretrainedProjection(Projection):
    """Search among the features of a Hugging Face or timm model, of images or of text.

    A classifier also predicts the classes, and names them. An embedder predicts nothing.

    Args:
        model: Its name on the hub, such as `"facebook/dinov2-small"`, or a folder.
        layer: `"penultimate"` is what a classifier's head is given, or an embedder's pooled
            output; `"logits"` is the head's output.
        revision: A commit, tag or branch on the hub; by default the latest.
        output: As for `build_index`.

    Raises:
        NotFound: There is no such model.
        InvalidInput: It has no safetensors weights, or comes with code.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Pretrained,
        layer: str = "penultimate",
        *,
        revision: str | None = None,
        output: str | int | None = None,
    ) -> None:
        super().__init__()
        require_choice("A pretrained model's layer", layer, ("penultimate", "logits"))
        self.model = model if isinstance(model, Pretrained) else files.locate(model, revision)
        self.layer, self._output, folder = layer, output, files.folder_of(self.model)
        files.require_safe(self.model, folder)
        self._takes_images = files.takes_images(folder)

    @property
    def uses_targets(self) -> bool:
        return False

    @property
    def options(self) -> dict[str, Any]:
        return {} if self._output is None else {"output": self._output}

    @property
    def takes(self) -> Takes:
        if self._takes_images:
            return Takes((ModelInput("image", SHOWN_SHAPE),), transform=Transform.FIXED)
        return Takes((ModelInput("text", (), is_text=True),))

    def projector(self, options: ModelOptions) -> Projector:
        return PretrainedProjector(self.model, self.layer, options)

    def _outputs(self, inputs: Any, targets: np.ndarray | None) -> Outputs:
        items = (
            pictures_of(inputs, SHOWN_SHAPE, None) if self._takes_images else object_array(inputs)
        )
        with naming_batches(items, Origin("The inputs")):
            return self.projector(ModelOptions(output=self._output))(items, targets)


@dataclass(frozen=True)
class PretrainedProjector:
    model: Pretrained
    layer: str
    options: ModelOptions

    def __call__(self, inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
        device = runtime.start(self.options.device)
        key = self.model, self.layer, self.options.output, device
        network = load_once(key, lambda: self._load(device))
        feed = self._feed(network, inputs, device)

        def predict(rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
            runtime.use_one_core()
            batch = feed.batch(rows)
            return network.predict(batch if isinstance(batch, dict) else {"pixel_values": batch})

        features, values = in_batches(predict, feed.batches)
        return Outputs(features, values, network.chosen.output, device, feed.unreadable)

    def _load(self, device: str) -> Network:
        files.require_safe(self.model, folder := files.folder_of(self.model))
        return Network(folder, self.layer, self.options.output, device)

    def _feed(self, network: Network, inputs: np.ndarray, device: str) -> Feed | TokenFeed:
        if not network.takes_images and all(isinstance(each, str) for each in inputs):
            tokens = network.tokens_of(inputs.tolist())
            return TokenFeed(tokens, network.pad_token, network.most_tokens, device)
        if network.takes_images and not holds_pictures(inputs) and inputs.dtype == np.uint8:
            inputs = pictures_of(list(inputs), SHOWN_SHAPE, None)
        if network.takes_images and holds_pictures(inputs):
            return Feed(inputs, device, transform=network.pixels_of)
        wanted = "images, as files or as uint8 pixels" if network.takes_images else "text"
        raise InvalidInput(f"{self.model.name} takes {wanted}, and these inputs are not that.")
