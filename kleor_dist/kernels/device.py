"""What the search needs of a device. It only discards cases; `Ranking` decides among the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from kleor_dist.kernels.partition import Partition
from kleor_dist.kernels.permits import Permits
from kleor_dist.kernels.ranking import Ranking


class QuestionTooLarge(Exception):
    """A device has no room for the candidates of so many probes at once."""


class PartitionRef(Protocol):
    """A partition as one version of an index sees it. It is opened only when its turn comes."""

    @property
    def key(self) -> str: ...

    @property
    def first_rows(self) -> np.ndarray:
        """The row at which each of its shards starts; negative for a shard that has left."""

    def open(self) -> Partition: ...

    def derived[Made](self, key: object, make: Callable[[], Made]) -> Made:
        """What `make` gives, which is kept for as long as the partition is open."""


class LoadedPartition(Protocol):
    """In a device's own form."""

    @property
    def class_keys(self) -> np.ndarray: ...

    @property
    def cell_count(self) -> int: ...


class Sweeper(Protocol):
    """One question on a device. Each sweep puts a span of its probes to one partition."""

    def start(
        self,
        partition: Any,
        first_rows: np.ndarray,
        span: slice,
        classes: np.ndarray,
        permits: Permits,
    ) -> None:
        """Sketch the probes, and find a cell near each. See `Question.class_numbers`."""

    def visit_nearest_cells(self) -> None: ...

    def visit_other_cells(self) -> None:
        """Those that the probes' present limits do not rule out."""

    def finish(self) -> None:
        """Take what is still wanted of the partition, before it goes."""


class Device(Protocol):
    name: str
    sweep_probes: int  # the most that meet a partition at once
    sweep_pairs: int  # the most pairs of a cell and a probe, since classes can make cells many

    def sweeper(self, ranking: Ranking) -> AbstractContextManager[Sweeper]:
        """By the time that it ends, the ranking has seen every case that may be among the best."""

    def load(self, refs: Sequence[PartitionRef]) -> Iterator[tuple[PartitionRef, LoadedPartition]]:
        """The partitions on this device, in any order. Each is valid until the next is taken."""

    def make_room(self) -> bool:
        """Give up memory after running out of it; false if there is none to give."""

    def own_memory(self) -> int | None:
        """The bytes of partitions that it can keep, if it does not keep them in the host's."""
