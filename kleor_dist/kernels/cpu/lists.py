"""Cases that are looked up rather than screened: those of a small class, or a rare category."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.compiling import kernel
from kleor_dist.kernels.cpu.eligibility import Eligibility, is_eligible
from kleor_dist.kernels.cpu.prefetch_queue import PrefetchQueue, drain, push, stints_worked
from kleor_dist.kernels.partition import MIXED, Partition
from kleor_dist.kernels.references import by_reference
from kleor_dist.kernels.sweeps import SCREENED, Sweep


class CaseList(NamedTuple):
    """Cases in the order of some key."""

    keys: np.ndarray
    positions: np.ndarray
    case_classes: np.ndarray  # by position

    @classmethod
    def of_pooled_classes(cls, partition: Partition) -> "CaseList":
        cells, classes = partition.cells, partition.case_classes()
        pooled = np.flatnonzero(np.repeat(cells.classes == MIXED, np.diff(cells.starts)))
        positions = pooled[np.argsort(classes[pooled])]
        return cls(classes[positions], positions, classes)

    @classmethod
    def of_categories(cls, partition: Partition, column: int) -> "CaseList":
        partition.check_all()
        codes = partition.cases.features[:, column].copy()
        positions = np.argsort(codes, kind="stable")
        return cls(codes[positions], positions, partition.case_classes())

    def runs_of(self, keys: np.ndarray) -> np.ndarray:
        """(2, n) where the cases with each key start and stop. NaN is a key like any other."""
        return np.array([self.keys.searchsorted(keys, side) for side in ("left", "right")])

    def within(self, runs: np.ndarray) -> np.ndarray:
        """The positions in all these runs."""
        edges = np.subtract(*(np.bincount(each, minlength=len(self.keys) + 1) for each in runs))
        return np.asarray(self.positions[np.cumsum(edges)[:-1] > 0])


@kernel
def measure_runs(
    start: int,
    sweep: Sweep,
    eligibility: Eligibility,
    queue: PrefetchQueue,
    positions: np.ndarray,
    runs: np.ndarray,
) -> int:
    """For a stint; gives the probe to go on from. Every case must have a tag for its class."""
    sweep, eligibility, queue = by_reference((sweep, eligibility, queue))
    probe, until = start, stints_worked(sweep) + 1
    while probe < runs.shape[1] and stints_worked(sweep) < until:
        for position in positions[runs[0, probe] : runs[1, probe]]:
            if is_eligible(eligibility, probe, position):
                push(sweep, queue, probe, position)
        sweep.work[SCREENED] += runs[1, probe] - runs[0, probe]
        probe += 1
    drain(sweep, queue)
    return probe
