"""How the kernels are compiled and cached."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import infer_global

from kleor_dist.errors import MissingDependency
from kleor_dist.kernels.caching import KernelCache
from kleor_dist.kernels.references import by_reference

# Kernels allocate nothing, so they can go without Numba's reference counts, which are atomic.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_parts: list[Any] = []

# A fork waits for any other thread to finish compiling, or the child could never compile.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def kernel[Function: Callable[..., object]](function: Function) -> Function:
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
        passed = by_reference(arguments)
        for i in range(count):
            step(i, *passed)

    loop.__qualname__ = step.__name__  # Names its file in Numba's cache.
    return kernel(loop)


def inlined[Function: Callable[..., object]](function: Function) -> Function:
    """Let kernels call a function, which stays plain Python elsewhere."""
    return _part(function, forceinline=True)


def called[Function: Callable[..., object]](function: Function) -> Function:
    """As `inlined`, for a large function that would be slow to compile at each call."""
    return _part(function)


def reordered[Function: Callable[..., object]](function: Function) -> Function:
    """As `inlined`, but sums may be reordered and fused: for bounds, never for answers."""
    return _part(function, forceinline=True, fastmath={"reassoc", "contract"})


def _part[Function: Callable[..., object]](function: Function, **options: object) -> Function:
    # Each is stated, or it would be inherited from whichever caller came first.
    stated = {"forceinline": False, "fastmath": False} | options
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiler = numba.njit(pipeline_class=_PartCompiler, **stated, **unwrapped, **_OPTIONS)
    _parts.append(compiler(function))  # Its type holds it only weakly.
    infer_global(function, numba.types.Dispatcher(_parts[-1]))
    return function


class _PartLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Numba would optimise a function, and make machine code, again for each caller above it."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Keeps a copy, which is what callers take.
        for function in self.get_defined_functions():
            function.linkage = "available_externally"


class _PartCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, library: None, *others: Any) -> None:
        super().__init__(typing, target, _PartLibrary(target.codegen(), "part"), *others)
