"""What a PyTorch module's outputs mean. It has no graph to read, so a trial run is watched."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kleor_dist.errors import InvalidInput
from kleor_dist.schema.predictions import ModelOutput, OutputKind


class Trial(NamedTuple):
    outputs: dict[str, ModelOutput]
    heads: dict[str, Any]  # for each output that has one, the linear layer behind it


def named_outputs(result: Any) -> dict[str, Any]:
    """The tensors of a tensor, a tuple or a dict."""
    import torch

    if isinstance(result, tuple | list):
        names = getattr(result, "_fields", None) or map(str, range(len(result)))
        result = dict(zip(names, result, strict=True))
    named = result if isinstance(result, Mapping) else {"logits": getattr(result, "logits", result)}
    tensors = {
        str(name): each for name, each in named.items() if torch.is_tensor(each) and each.ndim
    }
    if not tensors:
        raise InvalidInput(f"The module returns a {type(result).__name__}, with no tensor in it.")
    return tensors


def watch(module: Any, batch: Any) -> Trial:
    import torch

    ran: list[tuple[Any, Any]] = []
    hooks = [
        each.register_forward_hook(lambda layer, _, output: ran.append((layer, output.clone())))
        for each in module.modules()
        if isinstance(each, torch.nn.Linear)
    ]
    try:
        tensors = named_outputs(module(batch))
    finally:
        for hook in hooks:
            hook.remove()
    trial = Trial({}, {})
    for name, tensor in tensors.items():
        trial.outputs[name], head = _output_of(tensor, ran, len(batch), is_alone=len(tensors) == 1)
        trial.heads.update({name: head} if head else {})
    return trial


def _output_of(
    tensor: Any, ran: list[tuple[Any, Any]], rows: int, *, is_alone: bool
) -> tuple[ModelOutput, Any]:
    lengths = [length for length in tensor.shape[1:] if length != 1]
    if len(tensor) != rows or len(lengths) > 1 or not tensor.is_floating_point():
        return ModelOutput(), None
    values = tensor.reshape(rows, -1)
    width = values.shape[1]
    alike = [(layer, out.reshape(rows, -1)) for layer, out in ran if out.numel() == values.numel()]
    for layer, logits in reversed(alike):
        if kind := _kind(values, logits):
            return ModelOutput(kind, width), layer
    is_last = bool(alike) and alike[-1][0] is ran[-1][0]
    sums_to_one = bool(((values.sum(1) - 1).abs() < 1e-3).all())
    if (is_alone and (is_last or width == 1)) or sums_to_one:
        kind = OutputKind.AMOUNT if width == 1 else OutputKind.UNKNOWN
        return ModelOutput(kind, width), ran[-1][0] if ran else None
    return ModelOutput(OutputKind.FEATURES, width), None


def _kind(values: Any, logits: Any) -> OutputKind | None:
    """If the values are one of the usual functions of a layer's output."""
    several = values.shape[1] > 1
    readings = [
        (logits, OutputKind.LOGITS if several else OutputKind.AMOUNT),
        (logits.sigmoid(), OutputKind.MULTI_LABEL if several else OutputKind.PROBABILITIES),
        *[(logits.softmax(1), OutputKind.PROBABILITIES)] * several,
        *[(logits.log_softmax(1), OutputKind.LOGITS)] * several,
    ]
    fits = (kind for each, kind in readings if values.allclose(each.to(values.dtype), atol=1e-6))
    return next(fits, None)
