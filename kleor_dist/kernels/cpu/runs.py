"""Under strict constraints, measuring a probe's own run of cases beats screening whole cells."""

import numpy as np

from kleor_dist.kernels.compiling import inlined, kernel
from kleor_dist.kernels.cpu.prefetch_queue import PrefetchQueue, drain, push
from kleor_dist.kernels.permits import Permits, may_take
from kleor_dist.kernels.sweeps import ANCHOR, SCREENED, Sweep

_SAMPLE = 64  # entries of a run, to tell how many of them would be measured
# In estimates: of passing over an entry, and of a cell's screen and its direct scan.
_ENTRY_COST, SCREEN_COST, DIRECT_COST = 0.05, 3.0, 16.0


@kernel
def scan_runs(
    sweep: Sweep,
    permits: Permits,
    floors: np.ndarray,
    cell_cost: float,
    queue: PrefetchQueue,
    own: np.ndarray,
) -> None:
    """Serve the probes for which that is cheaper, and give all their cells infinite floors.

    `own` has room for one probe's floors.
    """
    listing, reaches = permits.listing, sweep.probes.reaches
    for probe in range(floors.shape[1]):
        start, stop = permits.runs[0, probe], permits.runs[1, probe]
        if (stop - start) * _ENTRY_COST > len(floors) * cell_cost:
            continue
        limit, cells = reaches[ANCHOR, probe] ** 2, 0
        for cell in range(len(floors)):
            own[cell] = floors[cell, probe]
            cells += own[cell] <= limit
        step, cost = max(1, (stop - start) // _SAMPLE), (stop - start) * _ENTRY_COST
        for entry in range(start, stop, step):
            cost += step * _is_wanted(permits, probe, entry, own, limit)
        if cost >= cells * cell_cost:
            continue
        for entry in range(start, stop):
            if _is_wanted(permits, probe, entry, own, limit):
                push(sweep, queue, probe, int(listing.positions[entry]))
                limit = reaches[ANCHOR, probe] ** 2
        sweep.work[SCREENED] += stop - start
        floors[:, probe] = np.inf
    drain(sweep, queue)


@inlined
def _is_wanted(permits: Permits, probe: int, entry: int, floors: np.ndarray, limit: float) -> bool:
    """A cell of the wrong class, or one that has been visited, has an infinite floor."""
    listing = permits.listing
    is_near: bool = floors[listing.listed_cells[entry]] <= limit
    return is_near & may_take(permits, probe, listing.listed_ranks, entry)
