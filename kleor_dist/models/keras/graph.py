"""Finding the tensor that a layer's name stands for, in residual and nested models too."""

import uuid
from typing import Any, NamedTuple

from kleor_dist.errors import InvalidInput
from kleor_dist.models.base import Layer, ModelOptions
from kleor_dist.models.keras.heads import output_of
from kleor_dist.models.keras.runtime import import_keras
from kleor_dist.models.outputs import ChosenOutput, choose_output
from kleor_dist.schema.predictions import ModelOutput, OutputKind


class Call(NamedTuple):
    layer: Any
    inputs: Any
    outputs: Any


class Split:
    """A model's graph, replayed so that the features lie on the way to the output."""

    def __init__(
        self,
        model: Any,
        layer: Layer,
        options: ModelOptions,
        loss: str = "",
        *,
        expose_logits: bool = False,
    ) -> None:
        keras = import_keras()
        if not _is_graph(model):
            raise InvalidInput(
                "The model must be a built Functional or Sequential model. Wrap it: "
                "x = keras.Input(shape); keras.Model(x, model(x))."
            )
        self._layer, calls = layer, list[Call]()
        by_name = isinstance(getattr(model, "input", None), dict)  # Keras then checks the names.
        self._inputs = [
            keras.Input(
                each.shape[1:], dtype=each.dtype, name=each.name if by_name else _named("in")
            )
            for each in model.inputs
        ]
        ends = _replay_model(model, self._inputs, calls)
        found = {name: output_of(end, loss * (len(ends) == 1)) for name, end in ends.items()}
        self.chosen = choose_output(found, options.output)
        self._end = list(ends.values())[self.chosen.position]

        earlier = _Format1.of(calls, self._end)
        head = earlier.head if options.format_1 else _head(calls, self._end, self.chosen.output)
        self.chosen = earlier.chosen if options.format_1 else self.chosen
        logits = self._logits(head) if head and (layer == "logits" or expose_logits) else None
        special = {"logits": logits, "penultimate": head.inputs if head else self._end}
        if head is None and self.chosen.output.kind is not OutputKind.FEATURES:
            del special["penultimate"]
        self._features = _choose(model, layer, self._inputs[0], calls, special)
        self._differentiated = logits if expose_logits else self._end
        if not expose_logits and self.chosen.output.width == 1 and not self.is_probability:
            self._differentiated = _activate("sigmoid", self._end)
        other_head = layer in special and head is not earlier.head
        self.revised = other_head or earlier.misreads(self.chosen.output)

    @property
    def is_probability(self) -> bool:
        return self.chosen.output.kind is OutputKind.PROBABILITIES

    def both(self) -> Any:
        """From a list of the inputs to the features and the output."""
        outputs = [_activate("linear", each) for each in (self._features, self._end)]
        return import_keras().Model(self._inputs, outputs)

    def head(self) -> Any:
        """From the features to the scores. It takes the inputs too if a path skips the features."""
        keras, end = import_keras(), self._differentiated
        if len(self._inputs) > 1 or self.chosen.column is not None:
            raise InvalidInput("A gradient needs a model of one input, and all of one output.")
        at_the_end = end is None or self._features is end or self._features is self._end
        starts = [] if at_the_end else _starts(end, self._features)
        if len(self._end.shape) != 2 or not any(start is self._features for start in starts):
            raise InvalidInput(
                f"No class scores follow layer {self._layer!r}, so it has no gradient; choose an "
                'earlier layer, such as "penultimate", of a classifier.'
            )
        return keras.Model(
            self._features if len(starts) == 1 else [self._features, *self._inputs], end
        )

    def _logits(self, head: Call) -> Any:
        """The head's output before its activation, with the way to the end led through it."""
        if not (hasattr(head.layer, "kernel") and hasattr(head.layer, "activation")):
            return head.outputs
        logits = _before_activation(head)
        activated = _activate(head.layer.activation, logits)
        if self._end is not head.outputs:
            activated = import_keras().Model(head.outputs, self._end, name=_named("rest"))(
                activated
            )
        self._end = activated
        return logits


class _Format1(NamedTuple):
    """How that format read a model. Its versions' queries must be read alike."""

    head: Call | None
    chosen: ChosenOutput

    @classmethod
    def of(cls, calls: list[Call], end: Any) -> "_Format1":
        head = next((call for call in reversed(calls) if hasattr(call.layer, "kernel")), None)
        kind, width = OutputKind.FEATURES, end.shape[1] if len(end.shape) == 2 else 0
        if width == 1:
            activation = getattr(getattr(calls[-1].layer, "activation", None), "__name__", "")
            kinds = {"sigmoid": OutputKind.PROBABILITIES, "linear": OutputKind.LOGITS}
            kind = kinds.get(activation, kind)
        elif width:
            kind = OutputKind.SCORES
        return cls(head, ChosenOutput(0, None, ModelOutput(kind, width or 0)))

    def misreads(self, output: ModelOutput) -> bool:
        own = self.chosen.output
        if output.width == 1 and output.gives_classes:
            return own.kind is not output.kind
        return own.gives_classes != (output.kind is not OutputKind.FEATURES)


def _head(calls: list[Call], end: Any, output: ModelOutput) -> Call | None:
    """The last layer with weights on the way to a prediction; one that only normalises has none."""
    if output.kind is OutputKind.FEATURES:
        return None
    before = {id(tensor) for tensor in _ancestors(end, None)}
    heads = (
        call
        for call in reversed(calls)
        if id(call.outputs) in before
        and getattr(call.layer, "weights", None)
        and not _is_graph(call.layer)
        and "Normalization" not in type(call.layer).__name__
    )
    return next(heads, None)


def _named(role: str) -> str:
    """Keras's own names for new layers can clash with those of a loaded model."""
    return f"{role}_{uuid.uuid4().hex}"


def _activate(activation: Any, tensor: Any) -> Any:
    return import_keras().layers.Activation(activation, name=_named("out"), dtype=tensor.dtype)(
        tensor
    )


def _made_from(tensor: Any) -> list[Any]:
    operation, node, _ = tensor._keras_history
    return list(operation._inbound_nodes[node].input_tensors)


def _ancestors(end: Any, cut: Any) -> list[Any]:
    """The tensors on the paths to `end`, as far back as `cut`."""
    seen, waiting = {id(end): end}, [end]
    while waiting:
        tensor = waiting.pop()
        earlier = {id(each): each for each in ([] if tensor is cut else _made_from(tensor))}
        waiting += [each for key, each in earlier.items() if key not in seen]
        seen |= earlier
    return list(seen.values())


def _starts(end: Any, cut: Any) -> list[Any]:
    """The tensors at which the paths to `end` begin, if none goes back past `cut`."""
    return [each for each in _ancestors(end, cut) if each is cut or not _made_from(each)]


def _is_graph(layer: Any) -> bool:
    keras = import_keras()
    return isinstance(layer, keras.Sequential | keras.Function) and layer.built


def _replay_model(model: Any, inputs: list[Any], calls: list[Call]) -> dict[str, Any]:
    """Its outputs, by name."""
    if isinstance(model, import_keras().Sequential):
        return {model.layers[-1].name: _replay(model, inputs[0], calls)}
    names = sorted(model.output) if isinstance(model.output, dict) else model.output_names
    return dict(zip(names, _clone(model, inputs, calls).outputs, strict=True))


def _clone(model: Any, inputs: Any, calls: list[Call]) -> Any:
    keras = import_keras()
    return keras.models.clone_model(
        model,
        input_tensors=keras.tree.pack_sequence_as(model.input, keras.tree.flatten(inputs)),
        clone_function=lambda child: child,
        call_function=lambda child, *args, **kwargs: _replay_call(child, calls, args, kwargs),
    )


def _replay(layer: Any, inputs: Any, calls: list[Call], *args: Any, **kwargs: Any) -> Any:
    """Apply a layer to new inputs, and record every call that it makes, in order."""
    keras = import_keras()
    if isinstance(layer, keras.Sequential):
        outputs = inputs
        for child in layer.layers:
            outputs = _replay(child, outputs, calls)
    elif _is_graph(layer) and len(layer.inputs) == len(layer.outputs) == 1:
        _clone(layer, inputs, calls)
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
        if not hasattr(tensor, "shape"):
            raise InvalidInput(
                f"The model's head takes several tensors; name a layer, not {layer!r}."
            )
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
