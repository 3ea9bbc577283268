"""Under strict constraints, measuring a probe's own run of cases beats screening whole cells."""

import numpy as np

from kleor_dist.kernels.compiling import inlined, kernel
from kleor_dist.kernels.cpu.eligibility import tags_allow
from kleor_dist.kernels.cpu.prefetch_queue import PrefetchQueue, drain, push, stints_worked
from kleor_dist.kernels.cpu.visits import Visits
from kleor_dist.kernels.permits import Permits, may_take
from kleor_dist.kernels.references import by_reference
from kleor_dist.kernels.sweeps import SCREENED, Sweep

_SAMPLE = 64  # entries of a run, to tell how many of them would be measured
# In estimates: of passing over an entry, and of a cell's screen and its direct scan.
_ENTRY_COST, SCREEN_COST, DIRECT_COST = 0.05, 3.0, 16.0


@kernel
def scan_runs(
    start: int,
    sweep: Sweep,
    visits: Visits,
    queue: PrefetchQueue,
    marks: np.ndarray,
    cell_cost: float,
) -> int:
    """Serve the probes for which that is cheaper, and end their visits. `marks` is (n, cells).

    For a stint; gives the probe to go on from.
    """
    sweep, visits, queue = by_reference((sweep, visits, queue))
    eligibility, probe, until = visits.eligibility, start, stints_worked(sweep) + 1
    listing, runs = eligibility.permits.listing, eligibility.permits.runs
    while probe < len(marks) and stints_worked(sweep) < until:
        first, stop, own = runs[0, probe], runs[1, probe], marks[probe]
        cost, step, cells = (stop - first) * _ENTRY_COST, max(1, (stop - first) // _SAMPLE), 0
        for cell in range(len(own)):
            cells += own[cell]
        for entry in range(first, stop if cost < cells * cell_cost else first, step):
            cost += step * _is_wanted(eligibility.permits, probe, entry, own)
        if cost < cells * cell_cost:
            for entry in range(first, stop):
                position = listing.positions[entry]
                if _is_wanted(eligibility.permits, probe, entry, own) and tags_allow(
                    eligibility, probe, position
                ):
                    push(sweep, queue, probe, position)
            sweep.work[SCREENED] += stop - first
            visits.stops[probe] = 0
        probe += 1
    drain(sweep, queue)
    return probe


@inlined
def _is_wanted(permits: Permits, probe: int, entry: int, marks: np.ndarray) -> bool:
    listing = permits.listing
    is_marked: bool = marks[listing.listed_cells[entry]]
    return is_marked & may_take(permits, probe, listing.listed_ranks, entry)
