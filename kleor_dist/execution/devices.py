"""Choosing the device that a task runs on."""

import sys
import warnings
from typing import TYPE_CHECKING

from kleor_dist.errors import requiring
from kleor_dist.execution import host
from kleor_dist.kernels.cpu.device import CPU
from kleor_dist.kernels.device import Device

if TYPE_CHECKING:
    from kleor_dist.kernels.cuda.device import Cuda

DEVICES = ("auto", "cpu", "cuda")


def uses_cuda(device: str) -> bool:
    return device == "cuda" or (device == "auto" and host.on_dask_cuda_worker())


def choose_device(device: str) -> Device:
    """Call inside a task, so that CUDA starts only after Dask-CUDA has assigned the card."""
    if not uses_cuda(device):
        return CPU
    with requiring("cuda12", "Working on a GPU"):
        import cupy
    from kleor_dist.kernels.cuda.runtime import start_cuda

    return start_cuda(cupy)


def started_cards() -> list["Cuda"]:
    """Those of this process, found without importing anything of CUDA."""
    runtime = sys.modules.get("kleor_dist.kernels.cuda.runtime")
    return list(runtime.started.values()) if runtime else []


def model_device(device: str, sees_card: bool) -> str:
    """Where a model runs, given whether its framework can use a GPU."""
    if uses_cuda(device) and not sees_card:
        warnings.warn(
            "The model's framework sees no GPU, so only the search runs on one. Install its "
            "CUDA build, such as tensorflow[and-cuda].",
            stacklevel=2,
        )
    return "cuda" if sees_card and device != "cpu" else "cpu"


def place(device: Device) -> frozenset[tuple[str, str]]:
    worker = host.dask_worker()
    return frozenset([(worker.address if worker else "this process", device.name)])
