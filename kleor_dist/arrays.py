"""Small operations on NumPy arrays that every layer needs."""

import math
import threading
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
import numpy.typing as npt
import xxhash

ALIGNMENT = 64
_MOST_SCRATCH_BYTES = 2**26
_LONG_TEXT = 256  # characters


def aligned_empty(shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
    """An array that starts on a cache line, as vector loads prefer."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    padded = np.empty(size + ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


class Scratch(threading.local):
    """Memory that each thread uses again, as fresh pages can cost more than filling them."""

    _memory = np.empty(0, np.uint8)

    def array(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> np.ndarray:
        """It lasts until this thread's next call."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > _MOST_SCRATCH_BYTES:
            return aligned_empty(shape, dtype)
        if size > len(self._memory):
            self._memory = aligned_empty((size,), np.uint8)
        return self._memory[:size].view(dtype).reshape(shape)


def read_only(array: np.ndarray) -> np.ndarray:
    """A view typed like a mapped file, since Numba compiles again for each kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def raw_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def digest(*parts: object) -> str:
    """A 128-bit name for arrays, buffers, and plain values with a stable `repr`."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.hasobject:
            hasher.update(repr(part.tolist()).encode())
        elif isinstance(part, np.ndarray):
            hasher.update(repr((part.dtype.str, part.shape)).encode())
            hasher.update(raw_bytes(part))
        else:
            hasher.update(part if isinstance(part, bytes | memoryview) else repr(part).encode())
    return hasher.hexdigest()


def object_array(items: Sequence[Any]) -> np.ndarray:
    """Flat, whatever the items are."""
    return np.fromiter(items, object, len(items))


def as_text(strings: np.ndarray) -> np.ndarray:
    """NumPy's text, which pads all to the longest; or the objects, if one is far the longest."""
    lengths = np.fromiter(map(len, strings.flat), np.int64, strings.size)
    is_even = lengths.max(initial=0) <= _LONG_TEXT or lengths.max() <= 4 * lengths.mean()
    return strings.astype(str) if is_even else strings


def spans(total: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, total)) for start in range(0, total, step)]


def even_spans(total: int, count: int) -> list[slice]:
    """At most `count` spans of nearly equal length."""
    return spans(total, max(1, -(-total // count)))


def is_sparse(value: object) -> TypeGuard[Any]:
    """Without importing SciPy, which is no dependency."""
    return hasattr(value, "tocsr")


def to_numpy(value: Any) -> np.ndarray:
    """An array, a nested list, or a tensor of any framework, device and precision."""
    if hasattr(value, "detach"):  # PyTorch.
        value = value.detach().cpu()
        value = value.float() if "bfloat16" in str(value.dtype) else value
    array = np.asarray(value.toarray() if is_sparse(value) else value)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def float_type(dtype: np.dtype) -> type[np.floating]:
    """The narrower of float32 and float64 that holds this type."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


class Tensor(np.ndarray):
    """An array that also answers `.numpy()`, as TensorFlow's users expect."""

    def numpy(self) -> np.ndarray:
        return np.asarray(self)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Tensor)
