"""Which probes visit which cells: by class, copies, constraints and boxes."""

from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.compiling import called, inlined, kernel
from kleor_dist.kernels.cpu.boxes import (
    BLOCK,
    Boxes,
    BoxTree,
    may_hold,
    nearer_centres,
    within_reach,
)
from kleor_dist.kernels.cpu.eligibility import Eligibility
from kleor_dist.kernels.cpu.vectors import lowest_bit
from kleor_dist.kernels.permits import may_visit
from kleor_dist.kernels.references import by_reference
from kleor_dist.kernels.sweeps import ANCHOR


class Visits(NamedTuple):
    """One pass over a partition's cells. Each probe has a range of them, and may skip one."""

    tree: BoxTree
    eligibility: Eligibility
    leading: np.ndarray  # (sides with limits, n, BOX_WIDTH) the first coordinates of the sketches
    box_limits: np.ndarray  # the probes' own array, so it falls as they find cases
    firsts: np.ndarray  # (n,) int32
    stops: np.ndarray
    skipped: np.ndarray
    # Room to work in.
    blocks: np.ndarray  # (n,) int64; of BLOCK blocks, a bit for each that a probe may enter
    visitors: np.ndarray  # (BLOCK, n) int32, for the cells of one block
    counts: np.ndarray  # (BLOCK,) int64


@kernel
def find_nearest_cells(visits: Visits, nearest: np.ndarray, squares: np.ndarray) -> None:
    """Guess each anchor's by its centre. Boxes hardly help, unless a ball rules some out."""
    (visits,) = by_reference((visits,))
    tree, first_side = visits.tree, ANCHOR + 1
    for probe in range(len(nearest)):
        point, least = visits.leading[ANCHOR, probe], np.float32(np.inf)
        for group in range(len(tree.of_blocks.labels)):
            blocks = _passing(visits, tree.of_blocks, group, probe, first_side)
            while blocks:
                block, blocks = group * BLOCK + lowest_bit(blocks), blocks & blocks - 1
                cells = nearer_centres(tree.centres[block], point, least, squares)
                cells &= cells and _passing(visits, tree.of_cells, block, probe, first_side)
                while cells:
                    lane, cells = lowest_bit(cells), cells & cells - 1
                    cell = block * BLOCK + lane
                    if squares[lane] < least and may_visit(visits.eligibility.permits, probe, cell):
                        nearest[probe], least = cell, squares[lane]


@kernel
def mark_visits(visits: Visits, marks: np.ndarray) -> int:
    """Flag and count those that the present limits leave: (n, cells), or for all (1, cells)."""
    (visits,) = by_reference((visits,))
    count = 0
    for cell in range(marks.shape[1]):
        for probe in visits.visitors[cell % BLOCK, : count_visitors(visits, cell, 0)]:
            marks[min(probe, len(marks) - 1), cell] = True
            count += 1
    return count


@inlined
def count_visitors(visits: Visits, cell: int, start: int) -> int:
    """They are then first in the cell's row of `visitors`. Call it for each cell from `start`."""
    if cell == start or cell % BLOCK == 0:
        _list_block(visits, cell // BLOCK, cell == start or cell % BLOCK**2 == 0)
    return int(visits.counts[cell % BLOCK])


@called
def _list_block(visits: Visits, block: int, is_new_group: bool) -> None:
    firsts, stops, blocks = visits.firsts, visits.stops, visits.blocks
    visitors, counts, permits = visits.visitors, visits.counts, visits.eligibility.permits
    if is_new_group:
        for probe in range(len(blocks)):
            blocks[probe] = _bits(firsts[probe] // BLOCK, -(-stops[probe] // BLOCK), block // BLOCK)
            if blocks[probe]:
                blocks[probe] &= _passing(
                    visits, visits.tree.of_blocks, block // BLOCK, probe, ANCHOR
                )
    counts[:] = 0
    for probe in range(len(blocks)):
        if blocks[probe] >> block % BLOCK & 1:
            cells = _bits(firsts[probe], stops[probe], block)
            cells &= ~_bits(visits.skipped[probe], visits.skipped[probe] + 1, block)
            cells &= _passing(visits, visits.tree.of_cells, block, probe, ANCHOR)
            while cells:
                lane, cells = lowest_bit(cells), cells & cells - 1
                visitors[lane, counts[lane]] = probe
                counts[lane] += may_visit(permits, probe, block * BLOCK + lane)


@inlined
def _bits(first: int, stop: int, block: int) -> int:
    """Of a block's members, those whose numbers lie in a range."""
    below, up_to = first - block * BLOCK, stop - block * BLOCK
    return (1 << min(max(up_to, 0), BLOCK)) - 1 & -1 << min(max(below, 0), BLOCK)


@inlined
def _passing(visits: Visits, boxes: Boxes, block: int, probe: int, first_side: int) -> int:
    rules = visits.eligibility
    found: int = may_hold(
        boxes.labels[block], rules.classes[probe], rules.same_class, rules.surplus_repeats
    )
    for side in range(first_side, len(visits.leading)):
        if found:
            point, limit = visits.leading[side, probe], visits.box_limits[side, probe]
            found &= within_reach(boxes.edges[block], point, limit)
    return found
