"""Loading Keras and its models in the process that runs them."""

import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from kleor_dist.errors import CUSTOM_LAYER_ADVICE, InvalidInput, requiring
from kleor_dist.execution import host
from kleor_dist.execution.devices import model_device
from kleor_dist.models.keras.archives import custom_classes, read_config


@cache
def import_keras() -> Any:
    with requiring("tensorflow", "A Keras model"):
        import keras
    return keras


@cache
def start_backend(device: str) -> str:
    """Leave room for the search, and keep float32 whole; return the device that models run on."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    name = import_keras().backend.backend()
    backend = sys.modules[name]
    if name == "tensorflow":
        cards = backend.config.list_physical_devices("GPU")
        # Both are refused once TensorFlow has started, and then the user's own settings stand.
        with suppress(RuntimeError):
            if host.dask_worker():
                backend.config.threading.set_intra_op_parallelism_threads(host.cores())
        with suppress(RuntimeError):
            for card in cards:
                backend.config.experimental.set_memory_growth(card, True)
        if cards:
            backend.config.experimental.enable_tensor_float_32_execution(False)
    elif name == "jax":
        if cards := backend.default_backend() == "gpu":
            backend.config.update("jax_default_matmul_precision", "highest")
    elif cards := name == "torch" and backend.cuda.is_available():
        backend.backends.cuda.matmul.allow_tf32 = backend.backends.cudnn.allow_tf32 = False
    return model_device(device, bool(cards))


def placed_on(device: str) -> AbstractContextManager[Any]:
    """Each back end uses its card unless told otherwise."""
    return import_keras().device("cpu") if device == "cpu" else nullcontext()


def save_model(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        try:
            model.save(path)
        except (TypeError, ValueError, NotImplementedError) as error:
            raise InvalidInput(
                f"The model cannot be saved. {CUSTOM_LAYER_ADVICE} {error}"
            ) from error
        return path.read_bytes()


def load_model(archive: bytes, custom_objects: dict[str, Any], *, safe: bool) -> Any:
    keras = import_keras()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(archive)
        try:
            return keras.saving.load_model(path, custom_objects, compile=False, safe_mode=safe)
        except (TypeError, ValueError) as error:
            reason = str(error).rpartition("Exception encountered: ")[2][:200]
            raise InvalidInput(
                f"The model cannot be loaded. {CUSTOM_LAYER_ADVICE} ({reason})"
            ) from error


def import_custom_modules(names: Iterable[str]) -> None:
    for name in names:
        try:
            import_module(name)
        except ImportError as error:
            raise InvalidInput(f"Cannot import {name}: {error}. Is it on PYTHONPATH?") from error


def imported_custom_objects(archive: bytes) -> dict[str, Any]:
    """The model's own layers and functions, among what this process has already imported.

    Nothing is imported on the archive's word, since a store must not choose code to run.
    """
    keras = sys.modules.get("keras")
    if keras is None:
        return {}
    config = read_config(archive)
    registry = keras.saving.get_custom_objects()
    found = {name: value for name, value in registry.items() if repr(name) in repr(config)}
    for module, name, registered in custom_classes(config):
        candidate = getattr(sys.modules.get(module or ""), name, None)
        if isinstance(candidate, type) and issubclass(candidate, keras.Layer):
            found.setdefault(registered, candidate)
    return found


def classes_in(model: Any) -> dict[str, Any]:
    """The classes of a live model's own layers, wherever they were defined."""
    classes = {type(layer) for layer in model._flatten_layers()}
    name_of = import_keras().saving.get_registered_name
    return {name_of(each): each for each in classes if not each.__module__.startswith("keras.")}
