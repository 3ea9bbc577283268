"""The arrays that a search reads: cases sorted by class into cells, with int8 codes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CELL_ROWS = 512
TILE_ROWS = 64
CELL_TILES = CELL_ROWS // TILE_ROWS + 1  # A cell need not start where a tile does.
BOX_WIDTH = 16
GUESSING_WIDTH = 8  # The coordinates by which a probe guesses which cell to visit first.
HEAD_WIDTH = 32


class Basis(NamedTuple):
    """Turns features into sketches: coordinates along `axes`, then the length of the rest."""

    origin: np.ndarray  # (features,) float64
    axes: np.ndarray  # (axes, features) float64, nearly orthonormal; with none, the features
    scale: np.ndarray  # () a power of two that brings a typical sketch near length 1
    error: np.ndarray  # () see `bounds.sketch_error`


class Cells(NamedTuple):
    """Runs of nearby cases of one class, each with bounds on all its sketches."""

    starts: np.ndarray  # (cells + 1,) int64
    classes: np.ndarray  # (cells,) int64, into `Partition.class_keys`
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
    head_squares: np.ndarray  # the same for its first HEAD_WIDTH coordinates
    lengths: np.ndarray  # at least its length
    errors: np.ndarray  # at least its distance from the ideal sketch


class Cases(NamedTuple):
    """The exact rows, in cell order."""

    features: np.ndarray  # (cases, features) float32 or float64
    norms: np.ndarray  # (cases,) see `sketches.norms_for`
    shards: np.ndarray  # (cases,) int32, into the partition's list of shards
    offsets: np.ndarray  # (cases,) int32, within the shard


class Partition(NamedTuple):
    basis: Basis
    cells: Cells
    codes: Codes
    cases: Cases
    class_keys: np.ndarray  # sorted class ids or names
    # Call before reading these cells' exact rows. None if all have passed their checksums.
    check_cells: Callable[[np.ndarray], None] | None = None

    @property
    def cell_count(self) -> int:
        return len(self.cells.classes)


class Layout(NamedTuple):
    """A partition, but for its exact rows, which are the input's taken in `order`."""

    order: np.ndarray
    norms: np.ndarray
    basis: Basis
    cells: Cells
    codes: Codes
    class_keys: np.ndarray
