"""Bounding each cell's sketches by a box, and coding them as int8."""

import numpy as np

from kleor_dist.arrays import aligned_empty
from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import kernel
from kleor_dist.kernels.cpu.simd import quantise, quantise_in_box
from kleor_dist.kernels.partition import BOX_WIDTH, TILE_ROWS, Cells, Codes
from kleor_dist.kernels.sketches import Sketches

_PLUS_128 = 0x80808080  # Flipping its top bit adds 128 to a signed byte.


def boxed_cells(
    sketches: Sketches, order: np.ndarray, starts: np.ndarray, classes: np.ndarray
) -> tuple[Cells, Codes]:
    """With their boxes and centres, and room for their codes."""
    width = sketches.points.shape[1]
    count, tiles = len(classes), -(-len(order) // TILE_ROWS)
    cells = Cells(
        starts,
        classes,
        lows=np.full((count, BOX_WIDTH), np.inf, np.float32),
        highs=np.full((count, BOX_WIDTH), -np.inf, np.float32),
        centres=np.zeros((count, width), np.float32),
        max_lengths=np.zeros(count, np.float32),
        max_errors=np.zeros(count, np.float32),
    )
    codes = Codes(
        aligned_empty((tiles, width // 4, TILE_ROWS, 4), np.uint8),
        *np.zeros((4, tiles * TILE_ROWS), np.float32),
    )
    codes.tiles[-1] = 0
    _fill_boxes(sketches, order, cells)
    return cells, codes


def fill_codes(sketches: Sketches, order: np.ndarray, cells: Cells, codes: Codes) -> None:
    integers = np.empty(cells.centres.shape[1], np.int8)
    _fill_codes(sketches, order, cells, codes, integers, integers.view(np.uint32))


def fill_manhattan_codes(sketches: Sketches, cells: Cells, codes: Codes) -> Cells:
    """Step 13, for cases in their order. Gives cells whose boxes are as wide as the codes."""
    lows, highs = (
        each.reduceat(sketches.points, cells.starts[:-1]) for each in (np.minimum, np.maximum)
    )
    steps = ((highs - lows).max(axis=1) + np.float32(bounds.FLOAT32_UNDERFLOW)) / 255
    codes.steps[: cells.starts[-1]] = np.repeat(steps, np.diff(cells.starts))
    cells, integers = cells._replace(lows=lows, highs=highs), np.empty(lows.shape[1], np.int8)
    _fill_manhattan_codes(sketches, cells, codes, integers, integers.view(np.uint32))
    return cells


@kernel
def _fill_boxes(sketches: Sketches, order: np.ndarray, cells: Cells) -> None:
    for cell in range(len(cells.classes)):
        members = order[cells.starts[cell] : cells.starts[cell + 1]]
        centre, low, high = cells.centres[cell], cells.lows[cell], cells.highs[cell]
        share = np.float32(1 / len(members))
        for case in members:
            point = sketches.points[case]
            for axis in range(len(point)):
                centre[axis] += point[axis] * share
            slack = 2 * sketches.slacks[case]  # Twice, to cover rounding the edges to float32.
            for axis in range(BOX_WIDTH):
                low[axis] = min(low[axis], point[axis] - slack)
                high[axis] = max(high[axis], point[axis] + slack)


@kernel
def _fill_codes(
    sketches: Sketches,
    order: np.ndarray,
    cells: Cells,
    codes: Codes,
    integers: np.ndarray,
    words: np.ndarray,
) -> None:
    """`words` are the `integers`, four at a time."""
    tiles = codes.tiles.view(np.uint32)
    for cell in range(len(cells.classes)):
        for position in range(cells.starts[cell], cells.starts[cell + 1]):
            case = order[position]
            step, square, error_square, _ = quantise(
                sketches.points[case], cells.centres[cell], 127, integers
            )
            for word in range(len(words)):
                tiles[position // TILE_ROWS, word, position % TILE_ROWS, 0] = (
                    words[word] ^ _PLUS_128
                )
            total = np.int64(0)
            for axis in range(len(integers)):
                total += integers[axis] * integers[axis]
            coded_square = np.float64(step) ** 2 * total
            error = bounds.rounding_error(square, error_square) + sketches.slacks[case]
            codes.steps[position] = step
            codes.squares[position] = coded_square * (1 - bounds.FLOAT32_MARGIN)
            codes.lengths[position] = np.sqrt(coded_square) * (1 + bounds.FLOAT32_MARGIN)
            codes.errors[position] = error * (1 + bounds.FLOAT32_MARGIN)
            cells.max_lengths[cell] = max(cells.max_lengths[cell], codes.lengths[position])
            cells.max_errors[cell] = max(cells.max_errors[cell], codes.errors[position])


@kernel
def _fill_manhattan_codes(
    sketches: Sketches, cells: Cells, codes: Codes, integers: np.ndarray, words: np.ndarray
) -> None:
    tiles = codes.tiles.view(np.uint32)
    for cell in range(len(cells.classes)):
        for case in range(cells.starts[cell], cells.starts[cell + 1]):
            step = codes.steps[case]
            total, _, missed = quantise_in_box(
                sketches.points[case], cells.lows[cell], cells.highs[cell], step, integers
            )
            for word in range(len(words)):
                tiles[case // TILE_ROWS, word, case % TILE_ROWS, 0] = words[word]
            error = bounds.manhattan_error(missed, step, len(integers)) + sketches.slacks[case]
            codes.squares[case] = np.float64(step) * total * (1 - bounds.FLOAT32_MARGIN)
            codes.errors[case] = error * (1 + bounds.FLOAT32_MARGIN)
            cells.max_lengths[cell] = max(cells.max_lengths[cell], codes.squares[case])
            cells.max_errors[cell] = max(cells.max_errors[cell], codes.errors[case])
