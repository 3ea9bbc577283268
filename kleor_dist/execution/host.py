"""What this process may use of the machine that it runs on."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

from kleor_dist.threads import SharedSetting

_MEMORY_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # cgroup 2 and 1

# For the workers that we start. Dask has glibc give each temporary array back to the system, and
# faulting them in again is slow.
WORKER_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": str(2**25), "MALLOC_MMAP_THRESHOLD_": str(2**24)}

_BATCH_JOB_IDS = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID"}
_helper, _crowding = threading.local(), SimpleNamespace(threads=sys.maxsize)


def dask_worker() -> Any:
    """The worker whose task is running, or None."""
    if worker := getattr(_helper, "worker", None):
        return worker
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError, AttributeError):  # Not in a task, or still being imported.
            return distributed.get_worker()
    return None


def working_for(worker: Any) -> None:
    """Call in a thread that a task has started, of which Dask knows nothing."""
    _helper.worker = worker


def on_dask_cuda_worker() -> bool:
    worker = dask_worker() if "dask_cuda" in sys.modules else None
    plugins = worker.plugins.values() if worker else ()
    return any(type(plugin).__module__.startswith("dask_cuda.") for plugin in plugins)


def cores() -> int:
    """A card's worker has one thread, for its card, and an equal share of the job's cores."""
    if on_dask_cuda_worker():
        cards = os.environ.get("CUDA_VISIBLE_DEVICES", "").count(",") + 1
        # Dask-CUDA pins a worker to the cores near its card, but not the process that started it.
        share = len(os.sched_getaffinity(os.getppid())) // cards
        return max(1, min(share, _own_cores()))
    if worker := dask_worker():
        return int(worker.state.nthreads)
    return _own_cores()


def task_threads() -> int:
    """How many tasks may run at once in this process."""
    worker = dask_worker()
    return int(worker.state.nthreads) if worker else _own_cores()


def note_crowding(threads: int) -> None:
    """The most threads that a cluster's workers have on any one machine."""
    _crowding.threads = threads


def model_cores() -> int:
    """A worker with fewer threads than its share of the cores still decodes and infers on all."""
    own = cores()
    # A batch system may not confine a job to the cores that it asked for.
    if not dask_worker() or on_dask_cuda_worker() or _BATCH_JOB_IDS & os.environ.keys():
        return own
    return max(own, _own_cores() * own // max(own, _crowding.threads))


def memory_bytes() -> int:
    worker = dask_worker()
    return int((worker and worker.memory_manager.memory_limit) or _own_memory())


@cache
def _own_cores() -> int:
    from dask.system import cpu_count  # Heeds a container's quota, as well as the affinity.

    return cpu_count()


@cache
def _own_memory() -> int:
    """A container or a batch job has only part of the machine's."""
    return min([psutil.virtual_memory().total, *cgroup_memory_limits(Path("/"))])


def cgroup_memory_limits(root: Path) -> Iterator[int]:
    """Of this process's group and those above it, where Slurm puts its limit."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        if name := _MEMORY_LIMIT_FILES.get(controller):
            for level in (path := Path(group.lstrip("/")), *path.parents):
                with suppress(OSError, ValueError):  # Not mounted, or "max".
                    yield int((root / "sys/fs/cgroup" / controller / level / name).read_text())


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


# For the kernels: tasks already fill the cores, so BLAS gets no threads of its own.
computing = SharedSetting(lambda: _thread_pools().limit(limits=1, user_api="blas"))
