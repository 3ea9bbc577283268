"""Projecting through a PyTorch module, in the process that runs it."""

import copy
import pickle
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from kleor_dist.arrays import digest, to_numpy
from kleor_dist.errors import InvalidInput
from kleor_dist.execution.devices import model_device
from kleor_dist.models.base import Outputs
from kleor_dist.models.batches import in_batches, load_once
from kleor_dist.models.keras.graph import Layer


@dataclass(frozen=True)
class TorchProjector:
    key: str
    pickled: bytes  # Travels with tasks, as they do; never goes into a store.
    layer: Layer
    device: str

    @classmethod
    def of(cls, module: Any, layer: Layer, device: str) -> "TorchProjector":
        _tapped_modules(module, layer)
        pickled = cloudpickle.dumps(copy.deepcopy(module).cpu().eval())
        return cls(digest(pickled, layer), pickled, layer, device)

    def __call__(self, inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
        import torch

        device = model_device(self.device, torch.cuda.is_available())
        tapped = load_once((self.key, device), partial(_Tapped, self.pickled, self.layer, device))
        features, scores = in_batches(tapped.predict, inputs, np.float64)
        # One column may be a probability or a logit, and nothing tells which.
        return Outputs(
            features, scores if scores.ndim == 2 and scores.shape[1] > 1 else None, device
        )


class _Tapped:
    """A module, with hooks that note the features as they pass. The last to run wins."""

    def __init__(self, pickled: bytes, layer: Layer, device: str) -> None:
        import torch

        if device == "cuda":
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        self._module, self._device = pickle.loads(pickled).to(device), device
        self._dtype = next(self._module.parameters(), torch.zeros(0)).dtype
        self._seen = threading.local()
        modules, after = _tapped_modules(self._module, layer)
        for module in modules:
            if after:
                module.register_forward_hook(lambda _, inputs, output: self._note(output))
            else:
                module.register_forward_pre_hook(lambda _, inputs: self._note(inputs[0]))

    def _note(self, tensor: Any) -> None:
        self._seen.features = tensor.clone()  # An activation may follow, in place.

    def predict(self, batch: np.ndarray, span: slice) -> tuple[np.ndarray, np.ndarray]:
        import torch

        with torch.no_grad():
            output = self._module(torch.from_numpy(batch).to(self._device, self._dtype))
        if not hasattr(self._seen, "features"):
            raise InvalidInput("The module's forward pass never calls the chosen layer.")
        scores = getattr(output, "logits", output)
        return to_numpy(self._seen.features), to_numpy(scores)


def _tapped_modules(module: Any, layer: Layer) -> tuple[list[Any], bool]:
    """The modules to listen to, and whether to take their output instead of their input."""
    from torch import nn

    children, named = list(module.children()), dict(module.named_modules())
    if isinstance(layer, int) and -len(children) <= layer < len(children):
        return [children[layer]], False
    if layer in named:
        return [named[layer]], False
    kinds: dict[Layer, Any] = {
        "last_conv": (nn.Conv1d, nn.Conv2d, nn.Conv3d),
        "penultimate": nn.Linear,
        "logits": nn.Linear,
    }
    if found := [each for each in named.values() if isinstance(each, kinds.get(layer, ()))]:
        return found, layer != "penultimate"
    raise InvalidInput(f"The module has no layer {layer!r}; its last are {list(named)[-12:]}.")
