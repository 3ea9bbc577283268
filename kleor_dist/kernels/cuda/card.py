"""A card, as CuPy reaches it: arrays, launches, streams, and its ways of running out of memory."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from kleor_dist.kernels.cuda import program
from kleor_dist.kernels.cuda.program import BLOCK_THREADS, Arguments

# The statuses by which CuPy's other errors mean that memory ran out. cuBLAS's first is that it
# could not start, which after our own trial of it has no other cause.
_OUT_OF_MEMORY = {"CUDARuntimeError": (2,), "CUDADriverError": (2,), "CUBLASError": (1, 3)}


class Card:
    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy, self._number = cupy, number
        self.multiprocessors = int(cupy.cuda.Device(number).attributes["MultiProcessorCount"])
        self._kernel = cache(cupy.RawKernel)

    @contextmanager
    def working(self) -> Iterator[None]:
        """On this card and its default stream, whichever ones the thread has made current."""
        cuda = self.cupy.cuda
        try:
            with cuda.Device(self._number):
                # Not `with`, whose end forgets a stream that the user chose with `use()`.
                earlier = cuda.get_current_stream()
                cuda.Stream.null.use()
                try:
                    yield
                finally:
                    earlier.use()
        except RuntimeError as error:
            if _is_shortage(error):
                raise MemoryError(str(error)) from error
            raise

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Any:
        return self.cupy.empty(shape, dtype)

    def upload(self, array: np.ndarray) -> Any:
        return self.cupy.asarray(np.ascontiguousarray(array))

    def pinned(self, array: np.ndarray) -> np.ndarray:
        """A copy that the card can fetch while it computes, unless the host can pin no more."""
        try:
            memory = self.cupy.cuda.alloc_pinned_memory(array.nbytes)
        except RuntimeError as error:
            if _is_shortage(error):
                return np.ascontiguousarray(array)
            raise
        copy = np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)
        copy[...] = array
        return copy

    def download(self, array: Any) -> np.ndarray:
        """Waits for all that has been launched."""
        return np.asarray(self.cupy.asnumpy(array))

    def launch(
        self, name: str, types: tuple[np.dtype, np.dtype], threads: int, arguments: Arguments
    ) -> None:
        """At least so many threads. `types` are those of the cases' and the probes' features."""
        blocks = -(-threads // BLOCK_THREADS)
        self._kernel(program.source(*types), name)((blocks,), (BLOCK_THREADS,), (arguments.packed,))

    def free_unused(self) -> None:
        gc.collect()  # A failed attempt's arrays are held by its traceback, which is in a cycle.
        self.cupy.get_default_memory_pool().free_all_blocks()
        self.cupy.get_default_pinned_memory_pool().free_all_blocks()


def _is_shortage(error: RuntimeError) -> bool:
    return getattr(error, "status", None) in _OUT_OF_MEMORY.get(type(error).__name__, ())
