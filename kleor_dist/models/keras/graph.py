"""Finding the tensor that a layer's name stands for, in residual and nested models too."""

import uuid
from typing import Any, NamedTuple

from kleor_dist.errors import InvalidInput
from kleor_dist.models.keras.runtime import import_keras

Layer = str | int | None  # None stands for the inputs.


class Call(NamedTuple):
    layer: Any
    inputs: Any
    outputs: Any


class Split:
    """A model's graph, replayed so that the features lie on the way to the scores."""

    def __init__(self, model: Any, layer: Layer, expose_logits: bool = False) -> None:
        keras = import_keras()
        if not _is_graph(model) or len(model.inputs) != 1 or len(model.outputs) != 1:
            raise InvalidInput(
                "The model must be a built Functional or Sequential model with one input and one "
                "output. Wrap it: x = keras.Input(shape); keras.Model(x, model(x))."
            )
        self._layer = layer
        self._inputs = keras.Input(
            model.inputs[0].shape[1:], dtype=model.inputs[0].dtype, name=_named("inputs")
        )
        calls: list[Call] = []
        self._scores = _replay(model, self._inputs, calls)
        heads = [call for call in calls if hasattr(call.layer, "kernel")]
        logits = None
        if heads and (layer == "logits" or expose_logits):
            logits = _before_activation(heads[-1])
            activated = _activate(heads[-1].layer.activation, logits)
            if self._scores is not heads[-1].outputs:
                activated = keras.Model(heads[-1].outputs, self._scores, name=_named("rest"))(
                    activated
                )
            self._scores = activated
        special = {"logits": logits, "penultimate": heads[-1].inputs if heads else None}
        self._features = _choose(model, layer, self._inputs, calls, special)
        self._differentiated = logits if expose_logits else self._scores

        self.predicts = len(self._scores.shape) == 2
        if self.predicts and self._scores.shape[1] == 1:
            activation = getattr(getattr(calls[-1].layer, "activation", None), "__name__", None)
            # One column is a probability or a logit; after any other layer there is no telling.
            self.predicts = activation in ("sigmoid", "linear")
            if activation == "linear":
                self._scores = _activate("sigmoid", self._scores)

    def both(self) -> Any:
        outputs = [_activate("linear", each) for each in (self._features, self._scores)]
        return import_keras().Model(self._inputs, outputs)

    def head(self) -> Any:
        """From the features to the scores. It takes the inputs too if a path skips the features."""
        keras, end = import_keras(), self._differentiated
        starts = [] if end is None or end is self._features else _starts(end, self._features)
        if not self.predicts or not any(start is self._features for start in starts):
            raise InvalidInput(
                f"No class scores follow layer {self._layer!r}, so it has no gradient; choose an "
                'earlier layer, such as "penultimate", of a classifier.'
            )
        return keras.Model(
            self._features if len(starts) == 1 else [self._features, self._inputs], end
        )


def _named(role: str) -> str:
    """Keras's own names for new layers can clash with those of a loaded model."""
    return f"{role}_{uuid.uuid4().hex}"


def _activate(activation: Any, tensor: Any) -> Any:
    return import_keras().layers.Activation(activation, name=_named("out"), dtype=tensor.dtype)(
        tensor
    )


def _starts(end: Any, cut: Any) -> list[Any]:
    """The tensors at which the paths to `end` begin, if none goes back past `cut`."""
    seen, waiting, starts = {id(end)}, [end], []
    while waiting:
        tensor = waiting.pop()
        operation, node, _ = tensor._keras_history
        earlier = [] if tensor is cut else operation._inbound_nodes[node].input_tensors
        starts += [] if earlier else [tensor]
        waiting += [each for each in earlier if id(each) not in seen]
        seen.update(map(id, earlier))
    return list({id(start): start for start in starts}.values())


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


def _choose(
    model: Any, layer: Layer, inputs: Any, calls: list[Call], special: dict[str, Any]
) -> Any:
    if layer is None:
        return inputs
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
    if layer == "last_conv" and convolutions:
        return convolutions[-1].outputs
    if (tensor := special.get(str(layer))) is not None:
        return tensor
    names = [call.layer.name for call in leaves]
    raise InvalidInput(f"The model has no layer {layer!r}; its last layers are {names[-12:]}.")


def _before_activation(call: Call) -> Any:
    linear = type(call.layer).from_config(
        call.layer.get_config() | {"activation": None, "name": _named("logits")}
    )
    outputs = linear(call.inputs)
    linear.set_weights(call.layer.get_weights())
    return outputs
