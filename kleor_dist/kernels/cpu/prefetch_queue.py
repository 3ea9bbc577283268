"""Measuring survivors in batches, so that each row is on its way from memory before its turn."""

from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import ALIGNMENT
from kleor_dist.kernels import top_k
from kleor_dist.kernels.compiling import called, inlined
from kleor_dist.kernels.cpu.vectors import prefetch
from kleor_dist.kernels.sweeps import ESTIMATED, EXACT, SCREENED, Sweep

_CAPACITY = 1024
_AHEAD = 4  # rows
_PREFETCHED_BYTES = 4096  # The processor follows a longer row by itself.
# A kernel returns after about this many products, so that Ctrl-C is heard.
_STINT_PRODUCTS, _ESTIMATE_COST = 2**31, 32


class PrefetchQueue(NamedTuple):
    probes: np.ndarray
    positions: np.ndarray
    length: np.ndarray  # (1,)
    misses: np.ndarray  # (n,) each probe's survivors that an estimate ruled out


def new_queue(probes: int) -> PrefetchQueue:
    entries = np.empty((2, _CAPACITY), np.int64)
    return PrefetchQueue(entries[0], entries[1], np.zeros(1, np.int64), np.zeros(probes))


@inlined
def push(sweep: Sweep, queue: PrefetchQueue, probe: int, position: int) -> None:
    place = queue.length[0]
    queue.probes[place], queue.positions[place], queue.length[0] = probe, position, place + 1
    if place + 1 == _CAPACITY:
        drain(sweep, queue)


@called
def drain(sweep: Sweep, queue: PrefetchQueue) -> None:
    length, queue.length[0] = queue.length[0], 0
    for place in range(-_AHEAD, length):
        if place + _AHEAD < length:
            _prefetch_case(sweep, queue.positions[place + _AHEAD])
        if place < 0:
            continue
        probe, position = queue.probes[place], queue.positions[place]
        if top_k.may_improve(sweep, probe, position):
            sweep.work[EXACT] += 1
            top_k.admit(sweep, probe, top_k.appraise(sweep, probe, position), position)
        else:
            queue.misses[probe] += 1
    sweep.work[ESTIMATED] += length


@inlined
def stints_worked(sweep: Sweep) -> float:
    """A kernel returns once this has grown by 1."""
    pairs = sweep.work[SCREENED] + _ESTIMATE_COST * sweep.work[ESTIMATED]
    return float(pairs * max(16, sweep.cases.features.shape[1]) / _STINT_PRODUCTS)


@inlined
def _prefetch_case(sweep: Sweep, position: int) -> None:
    cases, row = sweep.cases, sweep.cases.features[position]
    for i in range(0, min(len(row), _PREFETCHED_BYTES // row.itemsize), ALIGNMENT // row.itemsize):
        prefetch(row, i)
    prefetch(cases.norms, position)
    prefetch(cases.shards, position)
    prefetch(cases.offsets, position)
