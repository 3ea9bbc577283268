"""The operations in which devices differ, and the state that they share with the search."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from kleor_dist.kernels.metrics import Metric
from kleor_dist.kernels.partition import Cases, Cells, Codes, Partition

ANCHOR, QUERY = range(2)  # The sides of a probe.
SCREENED, ESTIMATED, EXACT = range(3)


class Probes(NamedTuple):
    """The points that cases are measured from. The query's side has a limit only with a ball."""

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


class Boxing(NamedTuple):
    """What rules whole cells in or out."""

    cells: Cells
    leading: np.ndarray  # (sides with limits, BOX_WIDTH, n) the first coordinates of the sketches
    limits: np.ndarray  # (sides with limits, n) float32, the reaches squared
    classes: np.ndarray  # (n,) see `Question.class_numbers`
    same_class: bool


class Visits(NamedTuple):
    """Which probes visit which cells."""

    starts: np.ndarray  # (cells + 1,) each cell's run of `pairs`
    pairs: np.ndarray  # ascending; cell * n + probe
    floors: np.ndarray  # (cells * n,) see `Device.fill_floors`


class Opened(Protocol):
    """A partition in the host's memory."""

    @property
    def partition(self) -> Partition: ...

    def check_cells(self, cells: np.ndarray) -> None:
        """Call before reading these cells' exact rows."""


class Holding(NamedTuple):
    """A partition, as one version of an index sees it."""

    key: str
    open: Callable[[], Opened]
    first_rows: np.ndarray


class Loaded(NamedTuple):
    """A partition on a device."""

    partition: Partition
    first_rows: np.ndarray
    check_cells: Callable[[np.ndarray], None] | None = None  # unless all are checked


class Device(Protocol):
    name: str
    xp: Any  # NumPy or CuPy
    sweep_probes: int  # the most that meet a partition at once
    sweep_floors: int  # the most pairs of a cell and a probe, since classes can make cells many
    batch_values: int  # in a temporary array

    def upload(self, array: np.ndarray) -> np.ndarray: ...

    def download(self, array: np.ndarray) -> np.ndarray: ...

    def load(self, holdings: Sequence[Holding]) -> Iterator[Loaded]:
        """The partitions, in any order. Each stays valid until the next is asked for."""

    def make_room(self) -> bool:
        """Give up memory after running out of it; false if there is none to give."""

    def for_each(self, step: Callable[..., None], count: int, *arguments: Any) -> None:
        """Call `step(i, *arguments)` for each i below `count`, in any order or all at once."""

    def fill_floors(self, boxing: Boxing, floors: np.ndarray) -> np.ndarray:
        """(cells, n) squared distances from anchor to box, or inf for a cell that is ruled out.

        Returns a cell near each anchor, not one that is ruled out unless all are.
        """

    def scan(self, sweep: Sweep, visits: Visits) -> None:
        """Screen the visited cells, and offer each survivor to `sweep.best`."""
