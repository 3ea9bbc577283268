"""How the kernels are compiled and cached."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

import numba
import xxhash
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])

# Kernels allocate nothing, so they can go without Numba's reference counts, which are atomic.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}

_SOURCE_DIGEST = xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
)


def kernel(function: Function) -> Function:
    """Compile an entry point on first use. It runs without the GIL and is cached on disk."""
    # Numba judges its cache by this function's file alone, and would miss a change in a callee.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Nowhere to write: compile in each process.
        compiled.enable_caching()
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Let kernels call a function, which stays plain Python elsewhere."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def reordered(function: Function) -> Function:
    """As `inlined`, but sums may be reordered and fused: for bounds, never for answers."""
    jitable = register_jitable(forceinline=True, fastmath={"reassoc", "contract"}, **_OPTIONS)
    return cast(Function, jitable(function))
