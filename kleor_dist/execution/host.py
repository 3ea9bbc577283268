"""What this process may use of the machine that it runs on."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

_MEMORY_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # cgroup 2 and 1

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD = -1, -3, 2**17  # glibc's
_REUSED_BYTES = 2**25

_settings_lock = threading.Lock()
_settings = ExitStack()
_computing_tasks = 0


def dask_worker() -> Any:
    """The worker whose task is running, or None."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError, AttributeError):  # Not in a task, or still being imported.
            return distributed.get_worker()
    return None


def cores() -> int:
    if worker := dask_worker():
        return int(worker.state.nthreads)
    return _own_cores()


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


@contextmanager
def computing() -> Iterator[None]:
    """Settings for the kernels. They are process-wide, so the last task to leave lifts them."""
    global _computing_tasks  # noqa: PLW0603
    with _settings_lock:
        if _computing_tasks == 0:
            # Tasks already fill the cores.
            _settings.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            _settings.enter_context(_reusing_memory())
        _computing_tasks += 1
    try:
        yield
    finally:
        with _settings_lock:
            _computing_tasks -= 1
            if _computing_tasks == 0:
                _settings.close()


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Dask's nanny has glibc return each temporary array, and faulting them in again is slow."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if trim.isdecimal() else None
    if mallopt is None:
        yield
        return
    mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES // 2)
    mallopt(_M_TRIM_THRESHOLD, _REUSED_BYTES)
    try:
        yield
    finally:
        mallopt(_M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD)
        mallopt(_M_TRIM_THRESHOLD, int(trim))
