"""A strict stand-in for CuPy and a card. It is not a GPU, and shows nothing about one's speed.

It has only what the product calls. Its kernels are the product's own source, compiled for the
processor with `emulation.hpp`. Each array ends at a page that cannot be touched.
"""

import ctypes
import hashlib
import math
import mmap
import re
import subprocess
import threading
import uuid
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from kleor_dist.kernels.cuda import program

NUMBER = 1  # Not the card that a new thread starts on.
_INSTRUCTIONS = (Path(program.__file__).parent / "sources/instructions.cuh").read_text()
_COMPILER = (
    "g++ -std=c++17 -O2 -march=native -shared -fPIC -fno-strict-aliasing -fcf-protection=none "
    "-ftls-model=initial-exec -fsanitize=alignment,shift-exponent "
    "-fsanitize-undefined-trap-on-error"
)
_libc = ctypes.CDLL(None)


@cache
def compiled(source):
    assert _INSTRUCTIONS in source
    exports = [f"EXPORT({name})" for name in kernel_names(source)]
    header = Path(__file__).with_name("emulation.hpp").read_text()
    text = "\n".join([header, source.replace(_INSTRUCTIONS, ""), *exports])
    name = hashlib.sha256(f"{_COMPILER}{text}".encode()).hexdigest()[:20]
    if not (library := Path(__file__).parent / f"__pycache__/{name}.so").exists():
        library.parent.mkdir(exist_ok=True)
        draft = library.with_name(uuid.uuid4().hex)
        command = [*_COMPILER.split(), "-x", "c++", "-", "-o", draft]
        subprocess.run(command, input=text, text=True, check=True)
        draft.replace(library)
    return ctypes.CDLL(str(library))


def kernel_names(source):
    return re.findall(r'extern "C" __global__ void (?:__launch_bounds__\(.*?\) )?(\w+)', source)


@cache
def _two_threads():
    return ThreadPoolExecutor(2)


class CUDARuntimeError(RuntimeError):
    status = 2


class CUBLASError(RuntimeError):
    status = 3


class DeviceArray:
    def __init__(self, card, values):
        self.card, self.values = card, values
        self.shape, self.dtype = values.shape, values.dtype
        self.data = SimpleNamespace(ptr=values.ctypes.data)

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        assert isinstance(index, int | slice)  # Only views, which cost no launch.
        return DeviceArray(self.card, self.values[index])

    @property
    def T(self):  # noqa: N802
        return DeviceArray(self.card, self.values.T)

    def set(self, host, stream):
        assert (host.shape, host.dtype, host.flags.c_contiguous) == (self.shape, self.dtype, True)
        pinned = any(np.shares_memory(host, each) for each in self.card.pinned.values())
        self.card.events["pageable copies"] += not pinned
        self.card.events["streamed bytes"] += host.nbytes
        stream.queued.append(lambda: np.copyto(self.values, host))  # Not before it is waited for.

    def __array__(self, *arguments, **keywords):
        raise TypeError("An implicit transfer from the device")


class Current(threading.local):
    """A thread's current card and stream. As in CuPy, `with` makes one current."""

    device, stream = 0, "the user's stream"

    def setting(self, name, value, **attributes):
        current, earlier = self, threading.local()

        class Setting(SimpleNamespace):
            def __enter__(self):
                earlier.values = [*getattr(earlier, "values", []), getattr(current, name)]
                setattr(current, name, value)

            def __exit__(self, *_):
                setattr(current, name, earlier.values.pop())

        return Setting(**attributes)


class Stream:
    def __init__(self, non_blocking):
        self.queued = []

    def wait_event(self, event):
        assert event == "kernels so far"

    def synchronize(self):
        while self.queued:
            self.queued.pop(0)()


class Cupy:
    """`failures` has errors to raise, by the call that is to meet them."""

    def __init__(self, memory=2**40):
        self.events, self.failures, self.traffic = Counter(), {}, None
        self.memory, self.used, self.pinned = memory, 0, weakref.WeakValueDictionary()
        self.current = Current()
        null = self._stream("null")
        self.cuda = SimpleNamespace(
            Device=self._device,
            Stream=type("Stream", (Stream,), {"null": null}),
            alloc_pinned_memory=self._pin,
            get_current_stream=lambda: self._stream(self.current.stream),
        )

    def empty(self, shape, dtype):
        self._count("array operations", "empty")
        return self._allocate(shape, dtype)

    def zeros(self, shape, dtype):
        (array := self.empty(shape, dtype)).values[...] = 0
        return array

    def asarray(self, host):
        assert host.ndim  # CuPy would launch a kernel of its own, which flushes subnormals.
        (array := self.empty(host.shape, host.dtype)).values[...] = host
        self.events["uploaded bytes"] += host.nbytes
        return array

    def asnumpy(self, array):
        self._count("array operations", "asnumpy")
        self.events.update({"waits": 1, "downloaded bytes": array.values.nbytes})
        return array.values.copy()

    def dot(self, a, b):
        self._count("array operations", "dot")
        assert a.dtype == b.dtype == np.float64
        (product := self._allocate((len(a), b.shape[1]), a.dtype)).values[...] = a.values @ b.values
        return product

    def RawKernel(self, source, name):  # noqa: N802
        def launch(grid, block, arguments):
            self._count("launches", name)
            ((blocks,), (threads,), (struct,)) = grid, block, arguments
            assert (blocks > 0, struct.size) == (True, 1)
            run = getattr(compiled(source), f"run_{name}")
            address = ctypes.c_void_p(struct.ctypes.data)
            tracing = self.traffic is not None and name == "screen"
            traffic = ctypes.c_void_p(self.traffic.ctypes.data if tracing else None)
            list(_two_threads().map(lambda n: run(address, blocks, threads, n, 2, traffic), (0, 1)))

        return launch

    def get_default_memory_pool(self):
        return SimpleNamespace(free_all_blocks=lambda: self.events.update(["pools emptied"]))

    get_default_pinned_memory_pool = get_default_memory_pool

    def _count(self, kind, call):
        assert (self.current.device, self.current.stream) == (NUMBER, "null")
        self.events[kind] += 1
        if self.failures.get(call):
            raise self.failures[call].pop()

    def _stream(self, name):
        use = partial(setattr, self.current, "stream", name)
        return SimpleNamespace(use=use, record=lambda: "kernels so far")

    def _device(self, number=NUMBER):
        facts = {"attributes": {"MultiProcessorCount": 1}, "compute_capability": "90"}
        free = self.memory - self.used
        return self.current.setting("device", number, id=number, mem_info=(free, 2**41), **facts)

    def _allocate(self, shape, dtype):
        size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
        if self.used + size > self.memory:
            self.events["out of memory"] += 1
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        padded = size + -size % 16
        room = padded + -padded % mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
        assert _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + room), mmap.PAGESIZE, 0) == 0
        values = pages[room - padded :][:size]
        values[: 2**20] = 77  # Never zeros by luck.
        self.used += size
        weakref.finalize(pages, self._free, size)
        return DeviceArray(self, values.view(dtype).reshape(shape))

    def _free(self, size):
        self.used -= size

    def _pin(self, size):
        self._count("pinnings", "alloc_pinned_memory")
        self.pinned[self.events["pinnings"]] = memory = np.zeros(size + 512, np.uint8)
        return memory
