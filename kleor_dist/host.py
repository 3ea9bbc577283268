"""What this process may use of the machine that it runs on."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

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
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def memory_bytes() -> int:
    worker = dask_worker()
    return int((worker and worker.memory_manager.memory_limit) or psutil.virtual_memory().total)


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
