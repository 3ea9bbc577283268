"""Starting CUDA in this process, with a trial of each thing that a search will need."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kleor_dist.errors import DeviceError
from kleor_dist.kernels.cuda.card import Card
from kleor_dist.kernels.cuda.device import Cuda
from kleor_dist.kernels.cuda.program import WARP, Arguments
from kleor_dist.threads import Lock

RESIDENT_SHARE = 0.6  # Of what is free. The rest is for a model, and for partitions in passing.
_LEAST_CAPABILITY = 80
_FLOAT32 = np.dtype(np.float32)

started: dict[int, Cuda] = {}  # by the card's number
_starting = Lock()


def start_cuda(cupy: Any) -> Cuda:
    """On the thread's current card."""
    with _starting:
        with _trying("reaching the driver", "Check `nvidia-smi`, and that the extra matches it"):
            number = cupy.cuda.Device().id
        if number not in started:
            started[number] = _start(cupy, number)
        return started[number]


def _start(cupy: Any, number: int) -> Cuda:
    with _trying("opening the card", "Another process may have taken its memory"):
        card, device = Card(cupy, number), cupy.cuda.Device(number)
        capability, (free, _) = int(device.compute_capability), device.mem_info
    if capability < _LEAST_CAPABILITY:
        raise DeviceError(f"The GPU has compute capability {capability / 10}; 8.0 is the least.")
    install = "Install the cuda12 or cuda13 extra, which brings"
    with _trying("a matrix product", f"{install} cuBLAS"), card.working():
        matrix = card.upload(np.arange(4.0).reshape(2, 2))
        _require_equal(card.download(cupy.dot(matrix, matrix.T)), [[1, 3], [3, 13]])
    with _trying("one of our kernels", f"{install} NVRTC and its headers"), card.working():
        _try_kernel(card)
        return Cuda(card, int(free * RESIDENT_SHARE))


def _try_kernel(card: Card) -> None:
    """It also shows that the struct arrives whole, and that a subnormal is not flushed to zero."""
    probe, centred = np.array([[1.5, 2**-140]], _FLOAT32), card.empty((1, 2), np.float64)
    arguments = Arguments(
        **dict.fromkeys(["sides", "probe_count", "all_probes"], 1),
        **dict.fromkeys(["width", "point_width"], 2),
        anchors=card.upload(probe),
        probe_norms=card.upload(np.ones(1)),
        origin=card.upload(np.array([1.0, 0])),
        centred=centred,
    )
    card.launch("centre_probes", (_FLOAT32, _FLOAT32), WARP, arguments)
    _require_equal(card.download(centred), [[0.5, 2**-140]])


def _require_equal(found: np.ndarray, expected: list[list[float]]) -> None:
    if found.tolist() != expected:
        raise ArithmeticError(f"it gave {found.tolist()} for {expected}")


@contextmanager
def _trying(step: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each layer, down to the driver's loader, has its own kinds.
        raise DeviceError(
            f"There is no usable GPU: {step} failed ({type(error).__name__}: {error}). {advice}; "
            'or pass device="cpu".'
        ) from error
