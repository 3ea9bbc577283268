"""Choosing the device that a task runs on."""

import sys
import warnings

from kleor_dist.errors import requiring
from kleor_dist.execution import host
from kleor_dist.kernels.cpu.device import CPU
from kleor_dist.kernels.device import Device

DEVICES = ("auto", "cpu", "cuda")


def uses_cuda(device: str) -> bool:
    return device == "cuda" or (device == "auto" and _on_dask_cuda_worker())


def choose_device(device: str) -> Device:
    """Call inside a task, so that CUDA starts only after Dask-CUDA has assigned the card."""
    if not uses_cuda(device):
        return CPU
    with requiring("cuda12", "Working on a GPU"):
        from kleor_dist.kernels.cuda.runtime import start_cuda

        return start_cuda()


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


def _on_dask_cuda_worker() -> bool:
    worker = host.dask_worker() if "dask_cuda" in sys.modules else None
    plugins = worker.plugins.values() if worker else ()
    return any(type(plugin).__module__.startswith("dask_cuda.") for plugin in plugins)
