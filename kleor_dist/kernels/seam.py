"""The operations in which devices differ, and the state that they share with the search."""

from typing import NamedTuple, Protocol

import numpy as np

from kleor_dist.kernels.partition import Cases, Cells, Codes

ANCHOR, BALL = range(2)


class Probes(NamedTuple):
    """The points that cases are measured from: anchors, and queries if there is a ball."""

    features: tuple[np.ndarray, np.ndarray]  # (n, features); the anchors twice without a ball
    norms: np.ndarray  # (sides, n), where a side is ANCHOR or BALL
    points: np.ndarray  # (sides, n, sketch width)
    slacks: np.ndarray  # (sides, n)
    limits: np.ndarray  # (sides, n) distances; the anchor's fall as cases are found
    reaches: np.ndarray  # (sides, n) the limits, between sketches


class Best(NamedTuple):
    """The best k so far for each probe, as (n, k) max-heaps."""

    distances: np.ndarray
    rows: np.ndarray
    positions: np.ndarray  # in the partition


class Sweep(NamedTuple):
    """One question put to one partition."""

    metric: int
    scale: float
    cells: Cells
    codes: Codes
    cases: Cases
    first_rows: np.ndarray  # (shards,) negative for a shard that has left
    excluded: np.ndarray
    probes: Probes
    best: Best
    work: np.ndarray  # counters, in the order of `Work`


class Visits(NamedTuple):
    """Which probes visit which cells."""

    starts: np.ndarray  # (cells + 1,) each cell's run of `pairs`
    pairs: np.ndarray  # ascending; cell * n + probe
    floors: np.ndarray  # (cells * n,) see `Device.cell_floors`


class Device(Protocol):
    def cell_floors(self, sweep: Sweep, classes: np.ndarray, same_class: bool) -> np.ndarray:
        """(cells, n) squared distances from anchor to box; inf for a cell that is ruled out."""

    def scan(self, sweep: Sweep, visits: Visits) -> None:
        """Screen the visited cells, and offer each survivor to `sweep.best`."""
