"""Constraints as a search takes them: for each probe, intervals of whole numbers."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.compiling import inlined


class Listing(NamedTuple):
    """What the probes of a question share, about one partition. All are int32."""

    ranks: np.ndarray  # (cases, columns) each value's place in its column's order
    cell_ranks: np.ndarray  # (cells, columns, 2) the lowest and highest in each cell
    # The cases again, ordered so that all which a probe may take lie in one run.
    positions: np.ndarray
    listed_cells: np.ndarray
    listed_ranks: np.ndarray

    @classmethod
    def of(cls, ranks: np.ndarray, starts: np.ndarray, positions: np.ndarray) -> "Listing":
        """A case with a negative rank is one that no probe may take. `starts` are the cells'."""
        banned = (ranks < 0).any(axis=1, keepdims=True)
        lowest = np.minimum.reduceat(np.where(banned, np.iinfo(np.int32).max, ranks), starts[:-1])
        highest = np.maximum.reduceat(np.where(banned, -1, ranks), starts[:-1])
        cells = np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
        return cls(
            ranks,
            np.stack([lowest, highest], axis=2),
            positions.astype(np.int32),
            cells[positions],
            ranks[positions],
        )


class Permits(NamedTuple):
    """A probe may take a case if each of the case's ranks lies in the probe's closed interval."""

    listing: Listing
    lows: np.ndarray  # (columns, probes) int32
    highs: np.ndarray
    runs: np.ndarray  # (2, probes) int32; where each probe's run of the listing starts and stops

    def about(self, span: slice) -> "Permits":
        return Permits(self.listing, *(np.ascontiguousarray(each[:, span]) for each in self[1:]))


def _nothing(axes: int) -> np.ndarray:
    return np.empty((0,) * axes, np.int32)


# With no columns, every case passes.
UNCONSTRAINED = Permits(Listing(*map(_nothing, (2, 3, 1, 1, 2))), *map(_nothing, (2, 2, 2)))


@inlined
def may_take(permits: Permits, probe: int, ranks: np.ndarray, case: int) -> bool:
    """`ranks` are the listing's, in either of its orders."""
    allowed = True
    for column in range(len(permits.lows)):
        rank = ranks[case, column]
        allowed &= (permits.lows[column, probe] <= rank) & (rank <= permits.highs[column, probe])
    return allowed


@inlined
def may_visit(permits: Permits, probe: int, cell: int) -> bool:
    allowed, ends = True, permits.listing.cell_ranks
    for column in range(len(permits.lows)):
        lowest = max(permits.lows[column, probe], ends[cell, column, 0])
        allowed &= lowest <= min(permits.highs[column, probe], ends[cell, column, 1])
    return allowed
