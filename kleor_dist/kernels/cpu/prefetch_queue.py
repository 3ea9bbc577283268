"""Measuring survivors a few turns late, so that their rows are on their way from memory."""

from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import ALIGNMENT
from kleor_dist.kernels import top_k
from kleor_dist.kernels.compiling import called, inlined
from kleor_dist.kernels.cpu.vectors import prefetch
from kleor_dist.kernels.sweeps import ESTIMATED, EXACT, Sweep

_DEPTH = 4
_PREFETCHED_BYTES = 2048  # The processor follows a longer row by itself.


class PrefetchQueue(NamedTuple):
    probes: np.ndarray  # a ring, with -1 for a free place
    positions: np.ndarray
    turn: np.ndarray  # (1,) the oldest place
    misses: np.ndarray  # (n,) each probe's survivors that an estimate ruled out


def new_queue(probes: int) -> PrefetchQueue:
    ring = np.full((2, _DEPTH), -1)
    return PrefetchQueue(ring[0], ring[1], np.zeros(1, np.int64), np.zeros(probes))


@inlined
def push(sweep: Sweep, queue: PrefetchQueue, probe: int, position: int) -> None:
    """Add a survivor, or with probe -1 nothing, and measure the oldest."""
    if probe >= 0:
        row = sweep.cases.features[position]
        for i in range(
            0, min(len(row), _PREFETCHED_BYTES // row.itemsize), ALIGNMENT // row.itemsize
        ):
            prefetch(row, i)
        prefetch(sweep.cases.norms, position)
    place = queue.turn[0]
    queue.turn[0] = (place + 1) % _DEPTH
    oldest, oldest_position = queue.probes[place], queue.positions[place]
    queue.probes[place], queue.positions[place] = probe, position
    if oldest >= 0:
        queue.misses[oldest] += not measure(sweep, oldest, oldest_position)


@inlined
def drain(sweep: Sweep, queue: PrefetchQueue) -> None:
    for _ in range(_DEPTH):
        push(sweep, queue, -1, 0)


@called
def measure(sweep: Sweep, probe: int, position: int) -> bool:
    """False if an estimate was enough to rule the case out."""
    sweep.work[ESTIMATED] += 1
    if not top_k.may_improve(sweep, probe, position):
        return False
    sweep.work[EXACT] += 1
    top_k.admit(sweep, probe, top_k.appraise(sweep, probe, position), position)
    return True
