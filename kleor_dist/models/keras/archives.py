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
from kleor_dist.errors import InvalidInput, requiring

# These differ between saves of one model, or bear only on training.
_INCIDENTAL_KEYS = frozenset({"shared_object_id", "compile_config", "trainable"})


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
        config = read_config(archive)
        digests.append(digest(json.dumps(config, sort_keys=True)))
        digests += [digest(_source_of(module, each)) for module, each, _ in custom_classes(config)]
        with zipfile.ZipFile(io.BytesIO(archive)) as members:
            with h5py.File(io.BytesIO(members.read("model.weights.h5"))) as weights:
                weights.visititems(visit)
            assets = sorted(each for each in members.namelist() if each.startswith("assets/"))
            digests += [digest(asset, members.read(asset)) for asset in assets]
    except (zipfile.BadZipFile, KeyError, ValueError, OSError) as error:
        raise InvalidInput(
            f"{name} is not a .keras model ({error}); write one with model.save('model.keras')."
        ) from error
    return digest(digests)


def _source_of(module: str | None, name: str) -> object:
    """A custom layer's code decides the features as much as its weights do."""
    layer = getattr(sys.modules.get(module or ""), name, None)
    try:
        return inspect.getsource(layer)  # type: ignore[arg-type]
    except (OSError, TypeError):  # Defined in a notebook, or not imported.
        code = getattr(getattr(layer, "call", None), "__code__", None)
        return code and (code.co_code, [c for c in code.co_consts if not inspect.iscode(c)])


def custom_classes(config: Any) -> Iterator[tuple[str | None, str, str]]:
    """The module, class name and registered name of each class that Keras does not ship."""
    if isinstance(config, list):
        for item in config:
            yield from custom_classes(item)
    elif isinstance(config, dict):
        module, name = config.get("module"), config.get("class_name")
        registered = config.get("registered_name")
        if name and registered and name != "function" and not f"{module}.".startswith("keras."):
            yield module, name, registered
        yield from custom_classes(list(config.values()))
