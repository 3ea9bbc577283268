"""What this process may use of the machine that it runs on."""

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

_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0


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
def single_threaded_blas() -> Iterator[None]:
    """Tasks already fill the cores. The limit is process-wide, so the last to leave lifts it."""
    global _blas_users  # noqa: PLW0603
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.close()
