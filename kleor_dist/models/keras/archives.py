"""Reading a .keras archive without importing Keras, which takes seconds."""

import inspect
import io
import json
import sys
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from kleor_dist.arrays import digest
from kleor_dist.errors import KERAS_2_ADVICE, InvalidInput, requiring
from kleor_dist.models.base import ModelInput, Takes

# These differ between saves of one model, or bear only on training.
_INCIDENTAL_KEYS = frozenset({"shared_object_id", "compile_config", "trainable"})
HDF5_SIGNATURE = b"\x89HDF"


def read_config(archive: bytes) -> Any:
    def essential(entries: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if key not in _INCIDENTAL_KEYS}

    with zipfile.ZipFile(io.BytesIO(archive)) as members:
        return json.loads(members.read("config.json"), object_hook=essential)


def fingerprint_model(archive: bytes, name: str) -> str:
    """A digest of configuration, custom code, weights and assets; the archive's bytes vary."""
    with requiring("tensorflow", "A Keras model"):
        import h5py
    digests = []

    def visit(path: str, node: object) -> None:
        if isinstance(node, h5py.Dataset) and not path.startswith(("optimizer/", "metrics/")):
            values = np.asarray(node[()])
            digests.append(digest(path, values.tolist() if values.dtype.hasobject else values))

    try:
        _require_keras_3(archive, name)
        config = read_config(archive)
        digests.append(digest(json.dumps(config, sort_keys=True)))
        digests += [
            digest(_code_of(_imported(module, each))) for module, each, _ in custom_classes(config)
        ]
        digests += [digest(_code_of(_registered(each))) for each in _custom_functions(config)]
        with zipfile.ZipFile(io.BytesIO(archive)) as members:
            with h5py.File(io.BytesIO(members.read("model.weights.h5"))) as weights:
                weights.visititems(visit)
            assets = sorted(each for each in members.namelist() if each.startswith("assets/"))
            digests += [digest(asset, members.read(asset)) for asset in assets]
    except InvalidInput:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, OSError) as error:
        raise InvalidInput(
            f"{name} is not a .keras model ({error}); write one with model.save('model.keras')."
        ) from error
    return digest(digests)


def _require_keras_3(archive: bytes, name: str) -> None:
    with zipfile.ZipFile(io.BytesIO(archive)) as members:
        version = json.loads(members.read("metadata.json")).get("keras_version", "3")
    if version.startswith("2."):
        raise InvalidInput(
            f"{name} was saved by Keras {version} (tf-keras), whose archives Keras 3 cannot load. "
            + KERAS_2_ADVICE
        )


def describe_inputs(archive: bytes) -> Takes:
    """In the order of Keras's `model.inputs`."""
    config = read_config(archive)["config"]
    layers = {
        layer["config"]["name"]: layer["config"]
        for layer in config.get("layers", ())
        if layer["class_name"] == "InputLayer"
    }
    listed = config.get("input_layers", [[name] for name in layers])
    if isinstance(listed, dict):
        named = {key: listed[key][0] for key in sorted(listed)}
    else:
        named = {entry[0]: entry[0] for entry in _entries(listed)}
    inputs = [
        ModelInput(key, tuple(layer["batch_shape"][1:]), layer["dtype"] == "string")
        for key, layer in zip(named, map(layers.__getitem__, named.values()), strict=True)
    ]
    return Takes(tuple(inputs), by_name=isinstance(listed, dict))


def _entries(listed: Any) -> list[list[Any]]:
    """Each is a layer's name and two numbers; a model of one input has no list around it."""
    if isinstance(listed, dict) and "config" in listed:  # A tuple.
        listed = listed["config"]["value"]
    return [listed] if listed and isinstance(listed[0], str) else list(listed)


def training_loss(archive: bytes) -> str:
    """Its settings in lower case; "" if the model was not compiled."""
    with zipfile.ZipFile(io.BytesIO(archive)) as members:
        compiled = json.loads(members.read("config.json")).get("compile_config") or {}
    return json.dumps(compiled.get("loss") or "").lower().strip('"')


def rescales_pixels(archive: bytes) -> bool:
    """Whether a layer of its own takes 0 to 255 down to about 1."""
    layers = (n for n in _nodes(read_config(archive)) if n.get("class_name") == "Rescaling")
    scales = (layer["config"]["scale"] for layer in layers)
    return any(isinstance(scale, float) and scale < 0.01 for scale in scales)


def _nodes(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        yield config
    if isinstance(config, dict | list):
        for item in config.values() if isinstance(config, dict) else config:
            yield from _nodes(item)


def _imported(module: str | None, name: str) -> object:
    return getattr(sys.modules.get(module or ""), name, None)


def _registered(name: str) -> object:
    keras = sys.modules.get("keras")
    return keras and keras.saving.get_registered_object(name)


def _code_of(custom: Any) -> object:
    """A custom layer's or function's code decides the features as much as the weights do."""
    try:
        return inspect.getsource(custom)
    except (OSError, TypeError):  # Defined in a notebook, or not imported.
        code = getattr(getattr(custom, "call", custom), "__code__", None)
        return code and (code.co_code, [c for c in code.co_consts if not inspect.iscode(c)])


def _custom_functions(config: Any) -> Iterator[str]:
    """The registered name of each, such as an activation."""
    for node in _nodes(config):
        is_own = not f"{node.get('module')}.".startswith("keras.")
        if node.get("class_name") == "function" and is_own and isinstance(node["config"], str):
            yield node["config"]


def custom_classes(config: Any) -> Iterator[tuple[str | None, str, str]]:
    """The module, class name and registered name of each class that Keras does not ship."""
    for node in _nodes(config):
        module, name, registered = map(node.get, ("module", "class_name", "registered_name"))
        if name and registered and name != "function" and not f"{module}.".startswith("keras."):
            yield module, name, registered
