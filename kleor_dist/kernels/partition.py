"""The arrays that a search reads: cases sorted by class into cells, with int8 codes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kleor_dist.arrays import read_only

CELL_ROWS = 512
TILE_ROWS = 64
CELL_TILES = CELL_ROWS // TILE_ROWS + 1  # A cell need not start where a tile does.
BOX_WIDTH = 16
HEAD_WIDTH = 24
GUESSING_WIDTH = 8  # The coordinates by which a probe guesses which cell to visit first.
MIXED = -2  # The class of a cell that pools small classes.


class Basis(NamedTuple):
    """Turns features into sketches: coordinates along `axes`, then the length of the rest."""

    origin: np.ndarray  # (features,) float64
    axes: np.ndarray  # (axes, features) float64, nearly orthonormal; with none, the features
    scale: np.ndarray  # () a power of two that brings a typical sketch near length 1
    error: np.ndarray  # () see `bounds.sketch_error`
    factors: np.ndarray  # (features,) from 0 to 1, before the axes; empty if all are 1


class Cells(NamedTuple):
    """Runs of nearby cases of one class or many small ones, with bounds on all their sketches."""

    starts: np.ndarray  # (cells + 1,) int64
    classes: np.ndarray  # (cells,) int64, into `Partition.class_keys`; or MIXED
    lows: np.ndarray  # (cells, BOX_WIDTH) float32
    highs: np.ndarray
    centres: np.ndarray  # (cells, sketch width) float32
    max_lengths: np.ndarray  # (cells,) float32, the largest of `Codes.lengths`
    max_errors: np.ndarray


class Codes(NamedTuple):
    """Each case's sketch, less its cell's centre, as a step times small integers."""

    tiles: np.ndarray  # (tiles, sketch width / 4, TILE_ROWS, 4) uint8, the integers plus 128
    steps: np.ndarray  # (tiles * TILE_ROWS,) float32
    squares: np.ndarray  # at most the squared length of the coded vector
    lengths: np.ndarray  # at least its length
    errors: np.ndarray  # at least its distance from the ideal sketch


class Cases(NamedTuple):
    """The exact rows, in cell order."""

    features: np.ndarray  # (cases, features) float32 or float64
    norms: np.ndarray  # (cases,) see `sketches.norms_for`
    shards: np.ndarray  # (cases,) int32, into the partition's list of shards
    offsets: np.ndarray  # (cases,) int32, within the shard


class Tags(NamedTuple):
    """What rules a case out without measuring it. All are int32, and a case's are often empty."""

    classes: np.ndarray  # (cases,) into `Partition.class_keys`; empty unless a cell is MIXED
    repeats: np.ndarray  # (cases,) earlier cases with its features and class; empty if all are few
    cell_repeats: np.ndarray  # (cells,) the fewest that any of its cases has


def untagged(cells: int) -> Tags:
    return Tags(*(read_only(np.zeros(count, np.int32)) for count in (0, 0, cells)))


class Partition(NamedTuple):
    basis: Basis
    cells: Cells
    codes: Codes
    cases: Cases
    tags: Tags
    class_keys: np.ndarray  # sorted class ids or names
    unchecked: np.ndarray  # (cells,) true until a cell's exact rows have passed their checksum
    check_cells: Callable[[np.ndarray], None]  # Call it before reading these cells' exact rows.

    @property
    def cell_count(self) -> int:
        return len(self.cells.classes)

    def check_all(self) -> None:
        self.check_cells(np.flatnonzero(self.unchecked))

    def cells_at(self, positions: np.ndarray) -> np.ndarray:
        return self.cells.starts.searchsorted(positions, "right") - 1

    def case_classes(self) -> np.ndarray:
        """Into `class_keys`."""
        if len(self.tags.classes):
            return self.tags.classes
        return np.repeat(self.cells.classes.astype(np.int32), np.diff(self.cells.starts))


class Layout(NamedTuple):
    """A partition, but for its exact rows, which are the input's taken in `order`."""

    order: np.ndarray
    norms: np.ndarray
    basis: Basis
    cells: Cells
    codes: Codes
    tags: Tags
    class_keys: np.ndarray
