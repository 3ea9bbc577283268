"""Finding the tensor that a layer's name stands for, in residual and nested models too."""

from typing import Any, NamedTuple

from kleor_dist.errors import InvalidInput
from kleor_dist.projections.keras_runtime import import_keras


class Call(NamedTuple):
    layer: Any
    inputs: Any
    outputs: Any


class Split(NamedTuple):
    both: Any  # a model from the inputs to the features and the scores
    predicts: bool


def split_model(model: Any, layer: str | int) -> Split:
    keras = import_keras()
    if not _is_graph(model) or len(model.inputs) != 1 or len(model.outputs) != 1:
        raise InvalidInput(
            "The model must be a built Functional or Sequential model with one input and one "
            "output. Wrap it: x = keras.Input(shape); keras.Model(x, model(x))."
        )
    inputs = keras.Input(model.inputs[0].shape[1:], dtype=model.inputs[0].dtype)
    calls: list[Call] = []
    scores = _replay(model, inputs, calls)
    features = _choose(model, layer, inputs, calls)
    predicts = len(scores.shape) == 2
    if predicts and scores.shape[1] == 1:
        activation = getattr(getattr(calls[-1].layer, "activation", None), "__name__", None)
        # One column is a probability or a logit; after any other layer there is no telling which.
        predicts = activation in ("sigmoid", "linear")
        scores = keras.ops.sigmoid(scores) if activation == "linear" else scores
    return Split(keras.Model(inputs, [features, keras.layers.Identity()(scores)]), predicts)


def _is_graph(layer: Any) -> bool:
    keras = import_keras()
    return isinstance(layer, keras.Sequential | keras.Function) and layer.built


def _replay(layer: Any, inputs: Any, calls: list[Call], *args: Any, **kwargs: Any) -> Any:
    """Apply a layer to new inputs, and record every call that it makes, in order."""
    keras = import_keras()
    if isinstance(layer, keras.Sequential):
        outputs = inputs
        for child in layer.layers:
            outputs = _replay(child, outputs, calls)
    elif _is_graph(layer) and len(layer.inputs) == len(layer.outputs) == 1:
        keras.models.clone_model(
            layer,
            input_tensors=keras.tree.pack_sequence_as(layer.input, keras.tree.flatten(inputs)),
            clone_function=lambda child: child,
            call_function=lambda child, *args, **kwargs: _replay_call(child, calls, args, kwargs),
        )
        outputs = calls[-1].outputs
    else:
        outputs = layer(inputs, *args, **kwargs)
        calls.append(Call(layer, inputs, outputs))
        return outputs
    calls.insert(len(calls) - 1, Call(layer, inputs, outputs))
    return outputs


def _replay_call(
    layer: Any, calls: list[Call], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if args:
        return _replay(layer, args[0], calls, *args[1:], **kwargs)
    calls.append(Call(layer, None, layer(**kwargs)))
    return calls[-1].outputs


def _choose(model: Any, layer: str | int, inputs: Any, calls: list[Call]) -> Any:
    if isinstance(layer, int):
        if not -len(model.layers) <= layer < len(model.layers):
            raise InvalidInput(f"The model has {len(model.layers)} layers, so no layer {layer}.")
        named = [model.layers[layer]]
    else:
        candidates = (*model.layers, *(call.layer for call in calls))
        named = [candidate for candidate in candidates if candidate.name == layer]
    if named:
        # An input layer is never called.
        return next((call.outputs for call in calls if call.layer is named[0]), inputs)

    leaves = [call for call in calls if not _is_graph(call.layer)]
    convolutions = [call for call in leaves if hasattr(call.layer, "filters")]
    heads = [call for call in leaves if hasattr(call.layer, "kernel")]
    if layer == "last_conv" and convolutions:
        return convolutions[-1].outputs
    if layer == "penultimate" and heads:
        return heads[-1].inputs
    if layer == "logits" and heads:
        return _before_activation(heads[-1])
    names = [call.layer.name for call in leaves]
    raise InvalidInput(f"The model has no layer {layer!r}; its last layers are {names[-12:]}.")


def _before_activation(call: Call) -> Any:
    linear = type(call.layer).from_config(
        call.layer.get_config() | {"activation": None, "name": None}
    )
    outputs = linear(call.inputs)
    linear.set_weights(call.layer.get_weights())
    return outputs
