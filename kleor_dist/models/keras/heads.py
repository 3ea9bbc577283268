"""What a Keras model's output means, from the layers that end in it."""

from collections.abc import Iterator
from typing import Any

from kleor_dist.schema.predictions import ModelOutput, OutputKind

# By class, in lower case, so that a layer and an operation of one name count alike.
_PASSING = frozenset({"activation", "identity", "dropout", "cast", "reshape", "flatten", "squeeze"})
_ARITHMETIC = frozenset(
    {"add", "subtract", "multiply", "divide", "truedivide", "average", "dot", "matmul", "maximum"}
    | {"lambda", "rescaling", "functional", "sequential"}
)


def output_of(tensor: Any, loss: str) -> ModelOutput:
    """`loss` is as `training_loss` gives it."""
    lengths = [length for length in tensor.shape[1:] if length != 1]
    if len(lengths) > 1 or None in lengths:
        return ModelOutput()
    width = lengths[0] if lengths else 1
    kind = _kind(tensor, width, loss)
    if width == 1 and kind is not OutputKind.PROBABILITIES:
        # Only the loss tells a logit from a regressor's amount.
        kind = kind if kind is OutputKind.LOGITS and _is_binary(loss) else OutputKind.AMOUNT
    return ModelOutput(kind, width)


def _kind(tensor: Any, width: int, loss: str) -> OutputKind:
    steps = (each for each in _back_from(tensor) if _action(each) not in _PASSING)
    step = next(steps)
    action = _action(step)
    if action == "softmax":
        return OutputKind.PROBABILITIES
    if action in ("log_softmax", "logsoftmax"):
        return OutputKind.LOGITS
    if action in ("sigmoid", "hard_sigmoid"):
        if width == 1:
            return OutputKind.PROBABILITIES
        return OutputKind.SCORES if "categorical" in loss else OutputKind.MULTI_LABEL
    if action == "linear":
        if width == 1 or not loss or "categorical" in loss:
            return OutputKind.LOGITS
        # Several labels, or several amounts. A loss of the user's own tells nothing.
        is_other = _is_binary(loss) or any(n in loss for n in ("error", "mse", "mae", "huber"))
        return OutputKind.UNKNOWN if is_other else OutputKind.LOGITS
    if action.startswith("global"):  # Pooling, which may average a convolution's logits.
        return OutputKind.UNKNOWN if _action(next(steps)) == "linear" else OutputKind.FEATURES
    is_keras = type(step).__module__.startswith("keras.")
    return OutputKind.FEATURES if is_keras and action not in _ARITHMETIC else OutputKind.UNKNOWN


def _is_binary(loss: str) -> bool:
    return "binary" in loss and '"from_logits": true' in loss


def _action(step: Any) -> str:
    """Its activation; "linear" for weights without one; or else its class."""
    activation = getattr(getattr(step, "activation", None), "__name__", "linear")
    if activation != "linear":
        return activation
    return "linear" if hasattr(step, "kernel") else type(step).__name__.lower()


def _back_from(tensor: Any) -> Iterator[Any]:
    """The layers and operations along first inputs. The last is an input layer."""
    while True:
        step, node, _ = tensor._keras_history
        yield step
        tensor = step._inbound_nodes[node].input_tensors[0]
