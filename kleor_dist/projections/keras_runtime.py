"""Loading Keras and its models in the process that runs them."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from kleor_dist import host
from kleor_dist.errors import InvalidInput, requiring
from kleor_dist.projections.archives import custom_classes, read_config

CUSTOM_LAYER_ADVICE = (
    "Define each custom layer in a module that every worker can import, and import that module "
    "first (on the command line, with --import MODULE). Replace a Lambda layer with such a layer."
)


@cache
def import_keras() -> Any:
    with requiring("tensorflow", "A Keras model"):
        import keras
    return keras


def prepare_backend() -> None:
    """Keep TensorFlow to a worker's share of the cores, unless it has started already."""
    if import_keras().backend.backend() == "tensorflow" and (worker := host.dask_worker()):
        threading = sys.modules["tensorflow"].config.threading
        with suppress(RuntimeError):
            threading.set_intra_op_parallelism_threads(worker.state.nthreads)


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


def load_model(archive: bytes, custom_objects: dict[str, Any]) -> Any:
    keras = import_keras()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(archive)
        try:
            return keras.saving.load_model(path, custom_objects, compile=False, safe_mode=True)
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
