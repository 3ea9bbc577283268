"""Starting CUDA in this process, and launching kernels on CuPy's arrays."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
from numba import cuda
from numba.cuda.core import config

from kleor_dist.errors import DeviceError
from kleor_dist.kernels.cuda.compiling import thread_per_step
from kleor_dist.kernels.cuda.device import Cuda
from kleor_dist.kernels.device import Device

RESIDENT_SHARE = 0.6  # The rest is for the model, the search, and partitions in passing.
_BLOCK_THREADS = 128
_starting = threading.Lock()


def start_cuda() -> Device:
    with _starting:
        return _start()


@cache
def _start() -> Device:
    try:
        card = cupy.cuda.Device()
        capability, (_, total) = int(card.compute_capability), card.mem_info
        cuda.current_context()
        cupy.arange(2).sum().get()  # A kernel: a broken install gets no further than this.
    except Exception as error:  # Each layer, down to the driver's loader, has its own kinds.
        raise DeviceError(
            f"There is no usable GPU: {error}. Check `nvidia-smi`, and that the cuda12 or cuda13 "
            'extra matches the driver; or pass device="cpu".'
        ) from error
    if capability < 80:
        raise DeviceError(f"The GPU has compute capability {capability / 10}; 8.0 is the least.")
    config.CUDA_LOW_OCCUPANCY_WARNINGS = 0  # A few queries make a small grid, and that is fine.
    return Cuda(cupy, _launch, int(total * RESIDENT_SHARE))


def _launch(step: Callable[..., None], count: int, *arguments: Any) -> None:
    # Numba's default stream is CuPy's null stream, so their kernels run in order.
    _kernel_of(step)[-(-count // _BLOCK_THREADS), _BLOCK_THREADS](count, _viewed(arguments))


@cache
def _kernel_of(step: Callable[..., None]) -> Any:
    return cuda.jit(thread_per_step(step))


def _viewed(value: Any) -> Any:
    """With Numba's views for CuPy's arrays, which it would otherwise inspect twice each launch."""
    if isinstance(value, cupy.ndarray):
        return cuda.as_cuda_array(value, sync=False)
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_viewed, value))
    return value
