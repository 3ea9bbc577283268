"""Loading Keras and its models in the process that runs them."""

import io
import os
import re
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from kleor_dist.arrays import ALIGNMENT, to_numpy
from kleor_dist.errors import CUSTOM_LAYER_ADVICE, KERAS_2_ADVICE, InvalidInput, requiring
from kleor_dist.execution import host
from kleor_dist.execution.devices import model_device
from kleor_dist.models.keras.archives import custom_classes, read_config
from kleor_dist.threads import Lock

_MOST_FROZEN_BYTES = 2**29  # A graph holds at most 2 GB, and is copied as it is optimised.
_START_UP_NOTE = re.compile(rb"WARNING: All log messages before|[IWE]0000 |.*: [IWE] \S+\.cc:")


@cache
def import_keras() -> Any:
    # TensorFlow's start-up notes would bury the user's own output.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with requiring("tensorflow", "A Keras model"), _without_start_up_notes():
        import keras
    return keras


@contextmanager
def _without_start_up_notes() -> Iterator[None]:
    """It prints a few before it reads its own log level. All else is passed on afterwards."""
    if "keras" in sys.modules or os.environ["TF_CPP_MIN_LOG_LEVEL"] == "0":
        yield
        return
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as own:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(own.fileno(), 2)
            held.seek(0)
            own.writelines(line for line in held if not _START_UP_NOTE.match(line))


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
            if host.dask_worker():  # A batch on each core beats all cores on each batch.
                backend.config.threading.set_intra_op_parallelism_threads(1)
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


def predictor(model: Any) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    """A function from a list of inputs to a list of outputs, which threads may share."""
    keras = import_keras()
    if keras.backend.backend() != "tensorflow":
        model.make_predict_function()
        # JAX gives the weights' memory away for the length of a call, so calls take turns.
        turn = Lock() if keras.backend.backend() == "jax" else nullcontext()

        def predict(batch: list[np.ndarray]) -> list[np.ndarray]:
            with turn:
                return [to_numpy(each).copy() for each in model.predict_on_batch(batch)]

        return predict
    tensorflow = sys.modules["tensorflow"]
    weights = {id(each): each.numpy() for each in model.weights}
    freezes = sum(each.nbytes for each in weights.values()) <= _MOST_FROZEN_BYTES

    @tensorflow.function  # type: ignore[untyped-decorator]
    def forward(batch: list[Any]) -> Any:
        if not freezes:
            return model(batch, training=False)
        # As constants, the weights let TensorFlow fold each normalisation into its convolution.
        constants = [(each, tensorflow.constant(weights[id(each)])) for each in model.weights]
        with keras.StatelessScope(constants):
            return model(batch, training=False)

    def tensor(values: np.ndarray) -> Any:
        """Without a copy, where TensorFlow allows it."""
        if (
            values.dtype == np.float32
            and values.flags.writeable
            and not values.ctypes.data % ALIGNMENT
        ):
            return tensorflow.experimental.dlpack.from_dlpack(values.__dlpack__())
        return tensorflow.constant(values)

    # Copies, since an output may be the input itself.
    return lambda batch: [to_numpy(each).copy() for each in forward([*map(tensor, batch)])]


def convert_h5(content: bytes) -> bytes:
    """The older format, as a `.keras` archive."""
    with requiring("tensorflow", "A Keras model"):
        import h5py
    try:
        with h5py.File(io.BytesIO(content)) as file:
            version, config = (str(file.attrs.get(n)) for n in ("keras_version", "model_config"))
    except OSError as error:
        raise InvalidInput(f"The model's .h5 file cannot be read: {error}.") from error
    is_old = version.removeprefix("b'").startswith(("1.", "2."))
    if is_old and '"hard_sigmoid"' in config:
        raise InvalidInput(
            "The model uses Keras 2's hard_sigmoid, which is clip(0.2 * x + 0.5, 0, 1). Keras 3 "
            f"has another by that name, so give it that function as your own. {KERAS_2_ADVICE}"
        )
    advice = KERAS_2_ADVICE if is_old else CUSTOM_LAYER_ADVICE
    return save_model(load_model(content, {}, safe=True, ending="h5", advice=advice))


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


def load_model(
    archive: bytes,
    custom_objects: dict[str, Any],
    *,
    safe: bool,
    ending: str = "keras",
    advice: str = CUSTOM_LAYER_ADVICE,
) -> Any:
    keras = import_keras()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"model.{ending}")
        path.write_bytes(archive)
        try:
            return keras.saving.load_model(path, custom_objects, compile=False, safe_mode=safe)
        except (TypeError, ValueError) as error:
            reason = textwrap.shorten(str(error).rpartition("Exception encountered: ")[2], 200)
            raise InvalidInput(f"The model cannot be loaded. {advice} ({reason})") from error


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
