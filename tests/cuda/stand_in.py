"""A strict stand-in for CuPy and a card. It is not a GPU, and shows nothing about one's speed.

Arrays refuse implicit transfers and host operands. Kernels run the product's own steps, compiled
for the processor with bounds checks, and `mma` is emulated from its documented register layout.
"""

import operator
from collections import Counter
from functools import cache
from types import SimpleNamespace

import numba
import numpy as np
from numba.extending import intrinsic, overload

from kleor_dist.kernels.cuda import steps
from kleor_dist.kernels.cuda.device import Cuda

# What the product may call, with the keywords that CuPy takes too.
FUNCTIONS = {
    **dict.fromkeys(["arange", "ascontiguousarray", "clip", "diff", "einsum", "flatnonzero"], ()),
    **dict.fromkeys(["full", "maximum", "minimum", "sort", "sqrt", "stack", "where", "zeros"], ()),
    "concatenate": ("axis",),
    "cumsum": ("dtype",),
    "searchsorted": ("side",),
}
METHODS = ["argmin", "astype", "reshape", "sum", "transpose", "view"]
OPERATORS = (
    "add sub mul truediv floordiv mod pow matmul lt le gt and eq iadd isub imul getitem setitem"
)


class DeviceArray:
    __array_ufunc__ = __hash__ = None

    def __init__(self, card, values):
        self.card, self.values = card, np.asarray(values)
        self.shape, self.size, self.dtype = self.values.shape, self.values.size, self.values.dtype
        if self.values.nbytes > card.largest_allocation:
            card.events["out of memory"] += 1
            raise MemoryError

    def __len__(self):
        return len(self.values)

    def set(self, host, stream):
        assert (host.shape, host.dtype, host.flags.c_contiguous) == (self.shape, self.dtype, True)
        assert any(np.shares_memory(host, pinned) for pinned in self.card.pinned)
        self.card.events["streamed bytes"] += host.nbytes
        stream.queued.append(lambda: np.copyto(self.values, host))  # Not before it is waited for.

    def _refuse(self, *arguments, **keywords):
        raise TypeError("An implicit transfer from the device")

    __array__ = __array_function__ = __bool__ = __int__ = __float__ = __index__ = __iter__ = _refuse


def on_card(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A host array among device arrays")
    if isinstance(value, tuple | list):
        return getattr(type(value), "_make", type(value))(map(on_card, value))
    return value.values if isinstance(value, DeviceArray) else value


def forwarded(function):
    def method(self, *arguments, **keywords):
        result = function(self.values, *on_card(arguments), **keywords)
        return None if result is None else DeviceArray(self.card, result)

    return method


for _name in METHODS:
    setattr(DeviceArray, _name, forwarded(getattr(np.ndarray, _name)))
for _name in OPERATORS.split():
    setattr(DeviceArray, f"__{_name}__", forwarded(getattr(operator, f"__{_name}__")))
DeviceArray.__rtruediv__ = forwarded(np.ndarray.__rtruediv__)
DeviceArray.T = property(forwarded(np.transpose))


class Stream:
    def __init__(self, non_blocking):
        self.queued = []

    def wait_event(self, event):
        assert event == "kernels so far"

    def synchronize(self):
        while self.queued:
            self.queued.pop(0)()


Stream.null = SimpleNamespace(record=lambda: "kernels so far")


class Card:
    """Stands in for the `cupy` module."""

    def __init__(self, budget=2**40):
        self.events, self.pinned, self.largest_allocation = Counter(), [], np.inf
        self.cuda = SimpleNamespace(Stream=Stream, alloc_pinned_memory=self._pin)
        self.device = Cuda(self, self._launch, budget)

    def __getattr__(self, name):
        def function(*arguments, **keywords):
            assert set(keywords) <= set(FUNCTIONS[name])
            return DeviceArray(self, getattr(np, name)(*on_card(arguments), **keywords))

        return function

    def empty(self, shape, dtype):
        return DeviceArray(self, np.full(shape, 77, dtype))  # Never zeros by luck.

    def asarray(self, host):
        self.events["uploaded bytes"] += host.nbytes
        return DeviceArray(self, host.copy())

    def asnumpy(self, array):
        self.events.update({"downloads": 1, "downloaded bytes": array.values.nbytes})
        return array.values.copy()

    def get_default_memory_pool(self):
        return SimpleNamespace(free_all_blocks=lambda: None)

    def _pin(self, size):
        self.pinned.append(np.zeros(size + 512, np.uint8))
        return self.pinned[-1]

    def _launch(self, step, count, *arguments):
        self.events["launches"] += 1
        arguments = on_card(arguments)
        LAUNCHED[step] = numba.typeof(arguments)
        assert _runner(step)(count, arguments), "The lanes of a warp called mma unequally often"


LAUNCHED = {}
_MOST_CALLS = 1024
_LANE, _CALLS = 0, 1
# The lane that is running, its calls so far, and every lane's operands to each call.
_warp = np.zeros(2 + _MOST_CALLS * steps.WARP * 3, np.int32)
_ADDRESS, _SIZE = _warp.ctypes.data, _warp.size


@intrinsic
def _pointer(typing, address):
    kind = numba.types.CPointer(numba.types.int32)
    return kind(address), lambda context, b, _, args: b.inttoptr(
        args[0], context.get_value_type(kind)
    )


@numba.njit
def _state():
    words = numba.carray(_pointer(_ADDRESS), _SIZE)
    return words, words[2:].reshape(_MOST_CALLS, steps.WARP, 3)


@numba.njit
def _dot(operands, case, probe):
    total = 0
    for t in range(4):
        unsigned, signed = operands[case % 8 * 4 + t, case // 8], operands[probe * 4 + t, 2]
        for byte in range(4):
            total += (unsigned >> 8 * byte & 255) * np.int8(signed >> 8 * byte)
    return total


@overload(steps.mma, target="cpu")
def _emulated_mma(upper, lower, probe, sums):
    def mma(upper, lower, probe, sums):
        words, calls = _state()
        lane, operands = words[_LANE], calls[words[_CALLS]]
        words[_CALLS] += 1
        operands[lane, 0], operands[lane, 1], operands[lane, 2] = upper, lower, probe
        g, t = divmod(lane, 4)
        return (
            np.int32(sums[0] + _dot(operands, g, 2 * t)),
            np.int32(sums[1] + _dot(operands, g, 2 * t + 1)),
            np.int32(sums[2] + _dot(operands, g + 8, 2 * t)),
            np.int32(sums[3] + _dot(operands, g + 8, 2 * t + 1)),
        )

    return mma


@cache
def _runner(step):
    # A warp that screens runs twice: the first time only leaves each lane's operands.
    passes = 2 if step is steps.screen else 1

    @numba.njit(boundscheck=True)
    def run(count, arguments):
        words, converged = _state()[0], True
        for first in range((count - 1) // steps.WARP * steps.WARP, -1, -steps.WARP):
            calls = -1
            for _ in range(passes):
                for thread in range(first, min(first + steps.WARP, count)):
                    words[_LANE], words[_CALLS] = thread % steps.WARP, 0
                    step(thread, *arguments)
                    converged &= calls < 0 or calls == words[_CALLS]
                    calls = words[_CALLS]
        return converged

    return run
