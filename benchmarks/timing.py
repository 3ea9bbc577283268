"""The method: both sides warmed up, taking turns, compared by their medians."""

import platform
import statistics
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from kleor_dist.execution import host
from kleor_dist.kernels.cpu.simd import INSTRUCTIONS

_SETTLE_SECONDS = 0.15  # BLAS and OpenMP threads spin for a while after their work is done.


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def take_turns(*actions, turns=5, warm=True, before=lambda: None):
    """The median seconds of each action."""
    times = [[] for _ in actions]
    for _ in range(turns + warm):
        for action, taken in zip(actions, times, strict=True):
            before()
            time.sleep(_SETTLE_SECONDS)
            taken.append(seconds(action))
    return [statistics.median(taken[warm:]) for taken in times]


@contextmanager
def added_memory():
    """Yields a list whose one item ends as the peak growth in resident bytes, mapped included."""
    process, done, peak = psutil.Process(), threading.Event(), [0]
    start = process.memory_info().rss

    def watch():
        while not done.wait(0.005):
            peak[0] = max(peak[0], process.memory_info().rss - start)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def describe_machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    blas = {pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"}
    return (
        f"{names[0] if names else platform.machine()}, {host.cores()} cores; "
        f"BLAS kernels: {', '.join(sorted(map(str, blas)))}; int8 screen: {INSTRUCTIONS.name}"
    )


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def compare(name, ours, theirs, peer, note=""):
    """A line of the one table."""
    print_row(name, f"{ours:.3g}", f"{theirs:.3g}", f"**{theirs / ours:.3g}**", peer, note)


def report(name, ours, note=""):
    """A line with nothing to compare to."""
    print_row(name, f"{ours:.3g}", "", "", "", note)
