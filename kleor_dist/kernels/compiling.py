"""How the kernels are compiled and cached."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from kleor_dist.errors import MissingDependency
from kleor_dist.kernels.caching import KernelCache

Function = TypeVar("Function", bound=Callable[..., object])

# Kernels allocate nothing, so they can go without Numba's reference counts, which are atomic.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}

# A fork waits for any other thread to finish compiling, or the child could never compile.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def kernel(function: Function) -> Function:
    """Compile an entry point on first use. It runs without the GIL and is cached on disk."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    if not hasattr(compiled, "_cache"):  # Setting it would pass, and every process would compile.
        raise MissingDependency(f"kleor_dist cannot cache kernels with Numba {numba.__version__}.")
    with suppress(RuntimeError):  # Nowhere to write: compile in each process.
        compiled._cache = KernelCache(function)
    return cast(Function, compiled)


def for_each(step: Callable[..., None], count: int, *arguments: object) -> None:
    """Call `step(i, *arguments)` for each i below `count`, in a compiled loop."""
    _loop_of(step)(count, *arguments)


@cache
def _loop_of(step: Callable[..., None]) -> Callable[..., None]:
    def loop(count: int, *arguments: object) -> None:
        for i in range(count):
            step(i, *arguments)

    loop.__qualname__ = step.__name__  # Names its file in Numba's cache.
    return kernel(loop)


def inlined(function: Function) -> Function:
    """Let kernels call a function, which stays plain Python elsewhere."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def called(function: Function) -> Function:
    """As `inlined`, for a large function that would be slow to compile at each call."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def reordered(function: Function) -> Function:
    """As `inlined`, but sums may be reordered and fused: for bounds, never for answers."""
    jitable = register_jitable(forceinline=True, fastmath={"reassoc", "contract"}, **_OPTIONS)
    return cast(Function, jitable(function))
