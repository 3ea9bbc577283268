"""The state of a search on the host, as its compiled kernels take it."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import Cases, Cells, Codes
from kleor_dist.kernels.permits import Permits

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
    reaches: np.ndarray  # the limits, between sketches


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


class BoxFilter(NamedTuple):
    """What rules whole cells in or out."""

    cells: Cells
    leading: np.ndarray  # (sides with limits, BOX_WIDTH, n) the first coordinates of the sketches
    limits: np.ndarray  # (sides with limits, n) float32, the reaches squared
    classes: np.ndarray  # (n,) see `Question.class_numbers`
    same_class: bool
    permits: Permits


class Visits(NamedTuple):
    """Which probes visit which cells."""

    starts: np.ndarray  # (cells + 1,) each cell's run of `pairs`
    pairs: np.ndarray  # ascending; cell * n + probe
    floors: np.ndarray  # (cells * n,) squared distances from anchor to box; inf if ruled out
