"""The state of a search on the host, as its compiled kernels take it."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import Cases, Cells, Codes

ANCHOR, QUERY = range(2)  # The sides of a probe.
SCREENED, ESTIMATED, EXACT = range(3)


class Probes(NamedTuple):
    """What cases are measured from: each query's anchor, and the query itself.

    The query's side has a limit only when cases must lie within a ball around it.
    """

    features: tuple[np.ndarray, np.ndarray]  # by side, (n, features)
    norms: tuple[np.ndarray, np.ndarray]
    points: np.ndarray  # (sides with limits, n, sketch width)
    slacks: np.ndarray  # (sides with limits, n)
    limits: np.ndarray  # distances; the anchor's fall as cases are found
    known_gaps: np.ndarray  # see `bounds.reach`
    reaches: np.ndarray  # the limits, between sketches
    box_limits: np.ndarray  # float32; the reaches squared, keeping their sign


class Best(NamedTuple):
    """The best k so far for each probe, over all partitions: (n, k) heaps, worst first."""

    rows: np.ndarray
    distances: np.ndarray
    counts: np.ndarray
    query_distances: np.ndarray
    positions: np.ndarray  # in the partition being swept, or -1 if from an earlier one


class Sweep(NamedTuple):
    """One question put to one partition."""

    metric: Metric
    scale: float  # from the metric's distances to the most that they can be between sketches
    counting: bool
    cells: Cells
    codes: Codes
    cases: Cases
    first_rows: np.ndarray  # (shards,) negative for a shard that has left
    excluded: np.ndarray
    probes: Probes
    best: Best
    work: np.ndarray  # counters: SCREENED, ESTIMATED, EXACT
