"""Projecting through a PyTorch module, in the process that runs it."""

import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from kleor_dist.arrays import digest, to_numpy
from kleor_dist.errors import InvalidInput
from kleor_dist.images.pictures import Picture
from kleor_dist.models.base import Layer, ModelOptions, Outputs
from kleor_dist.models.batches import Rows, in_batches, load_once, on_rows, turn_on
from kleor_dist.models.feeds import Feed
from kleor_dist.models.outputs import ChosenOutput, choose_output
from kleor_dist.models.torch import runtime
from kleor_dist.models.torch.heads import named_outputs, watch
from kleor_dist.models.torch.tuning import tuned
from kleor_dist.schema.predictions import ModelOutput, OutputKind

_HEAD_LAYERS = ("penultimate", "logits")


@dataclass(frozen=True, kw_only=True)
class TorchProjector:
    key: str
    pickled: bytes  # Travels with tasks, as they do; never goes into a store.
    layer: Layer
    options: ModelOptions
    transform: Callable[[Picture], Any] | None

    @classmethod
    def of(
        cls, module: Any, layer: Layer, options: ModelOptions, transform: Any
    ) -> "TorchProjector":
        if layer not in _HEAD_LAYERS:
            _named_modules(module, layer)  # Refuses a wrong layer at once.
        pickled = cloudpickle.dumps(copy.deepcopy(module).cpu().eval())
        key = digest(pickled, layer, options.output, options.format_1)
        return cls(key=key, pickled=pickled, layer=layer, options=options, transform=transform)

    def __call__(self, inputs: np.ndarray, targets: np.ndarray | None) -> Outputs:
        device, preprocess = runtime.start(self.options.device), self.options.preprocess
        feed = Feed(
            inputs, device, preprocess=preprocess, transform=self.transform, channels_first=True
        )

        def load(rows: Rows) -> _Network:
            return _Network(self, device, feed.batch(rows))

        network = load_once((self.key, device), partial(on_rows, load, feed.batches[0]))

        def predict(rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
            runtime.use_one_core()
            return network.predict(feed.batch(rows))

        features, values = in_batches(predict, feed.batches)
        return Outputs(features, values, network.chosen.output, device, feed.unreadable)


class _Network:
    """A module on its device, with a tap on the features."""

    def __init__(self, projector: TorchProjector, device: str, example: np.ndarray) -> None:
        import torch

        module, layer = pickle.loads(projector.pickled).to(device), projector.layer
        self._device, self._dtype = device, next(module.parameters(), torch.zeros(0)).dtype
        self._takes_ids = False
        for each in module.modules():
            if isinstance(each, torch.nn.Embedding | torch.nn.EmbeddingBag):
                self._takes_ids = True  # A table's columns arrive as floats.
                each.register_forward_pre_hook(lambda _, given: (given[0].long(), *given[1:]))
        with torch.no_grad():
            trial = watch(module, batch := self._tensor(example))
        self.chosen = choose_output(trial.outputs, projector.options.output)
        name = list(trial.outputs)[self.chosen.position]
        head = trial.heads.get(name) if self.chosen.output.kind is not OutputKind.FEATURES else None
        if projector.options.format_1:
            self.chosen = _as_format_1(trial.outputs[name], self.chosen.position)
        self._module, self._layout = module, torch.contiguous_format
        if layer in _HEAD_LAYERS and layer not in dict(module.named_modules()):
            heads = _linear_layers(module) if projector.options.format_1 else [head] * bool(head)
            self._tap = runtime.Tap(heads, layer == "logits") if heads else None
            if batch.ndim == 4:  # Any other layer may be one that tuning folds away.
                self._module, self._layout = tuned(module, batch)
        else:
            self._tap = runtime.Tap(*_named_modules(module, layer))

    def predict(self, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        import torch

        with turn_on(self._device), torch.no_grad():
            tensor = self._tensor(batch).contiguous(memory_format=self._layout)
            output = list(named_outputs(self._module(tensor)).values())[self.chosen.position]
            features = (
                self._tap.take() if self._tap else output
            )  # With no head, it is all features.
            return to_numpy(features), self.chosen.values(to_numpy(output))

    def _tensor(self, batch: np.ndarray) -> Any:
        import torch

        is_ids = self._takes_ids and batch.dtype.kind == "i"
        # A copy, as a module may work in place.
        return torch.tensor(batch, dtype=torch.long if is_ids else self._dtype, device=self._device)


def _as_format_1(output: ModelOutput, position: int) -> ChosenOutput:
    """There, the largest of any two or more values was the class."""
    kind = OutputKind.SCORES if output.width > 1 else OutputKind.FEATURES
    return ChosenOutput(position, None, ModelOutput(kind, output.width))


def _linear_layers(module: Any) -> list[Any]:
    from torch import nn

    return [each for each in module.modules() if isinstance(each, nn.Linear)]


def _named_modules(module: Any, layer: Layer) -> tuple[list[Any], bool]:
    """The modules to listen to, and whether to take their output instead of their input."""
    from torch import nn

    children, named = list(module.children()), dict(module.named_modules())
    if isinstance(layer, int) and -len(children) <= layer < len(children):
        return [children[layer]], False
    if layer in named:
        return [named[layer]], False
    convolutions = [m for m in named.values() if isinstance(m, nn.Conv1d | nn.Conv2d | nn.Conv3d)]
    if layer == "last_conv" and convolutions:
        return convolutions, True
    raise InvalidInput(f"The module has no layer {layer!r}; its last are {list(named)[-12:]}.")
