"""Step 3: testing a probe against the boxes of 16 cells at once, or of 16 blocks of cells."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kleor_dist.kernels.cpu.vectors import F32, I32, I64, Vectors, unpack
from kleor_dist.kernels.partition import BOX_WIDTH, GUESSING_WIDTH, Partition

BLOCK = 16
_NEVER = np.iinfo(np.int32).max


class Boxes(NamedTuple):
    """In blocks, with a box in each lane of a vector. The last block is padded."""

    edges: np.ndarray  # (blocks, axes, 2, BLOCK) float32, low and high
    labels: np.ndarray  # (blocks, 3, BLOCK) int32: lowest and highest class, and fewest repeats


class BoxTree(NamedTuple):
    """Neighbouring cells lie near each other, so the box around a block of them is still small."""

    of_cells: Boxes
    of_blocks: Boxes
    centres: np.ndarray  # (blocks, axes, BLOCK) float32, of the cells

    @classmethod
    def of(cls, partition: Partition) -> "BoxTree":
        cells, axes = partition.cells, min(BOX_WIDTH, len(partition.basis.origin))
        own = [cells.lows[:, :axes], cells.highs[:, :axes], cells.classes, cells.classes]
        own.append(partition.tags.cell_repeats)
        firsts = np.arange(0, partition.cell_count, BLOCK)
        ends = np.minimum, np.maximum, np.minimum, np.maximum, np.minimum
        around = [end.reduceat(each, firsts) for end, each in zip(ends, own, strict=True)]
        centres = _in_blocks(cells.centres[:, : min(axes, GUESSING_WIDTH)], 0)
        return cls(_boxes(*own), _boxes(*around), centres)


def _boxes(lows: np.ndarray, highs: np.ndarray, *labels: np.ndarray) -> Boxes:
    edges = _in_blocks(np.stack([lows, highs], axis=2), 0)
    return Boxes(edges, _in_blocks(np.stack(labels, axis=1, dtype=np.int32), _NEVER))


def _in_blocks(values: np.ndarray, padding: int) -> np.ndarray:
    spare = np.full((-len(values) % BLOCK, *values.shape[1:]), padding, values.dtype)
    blocks = np.concatenate([values, spare]).reshape(-1, BLOCK, *values.shape[1:])
    return np.ascontiguousarray(np.moveaxis(blocks, 1, -1))


@intrinsic
def may_hold(typing: Any, labels: Any, own_class: Any, same_class: Any, surplus: Any) -> Any:
    """A bit for each box of a block that may hold a case of a wanted class, and not only copies."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        labels, own_class, same_class, surplus = unpack(context, b, signature, arguments)
        v = Vectors(b, BLOCK)
        lowest, highest, repeats = (v.load(labels.data, n * BLOCK, v.of(I32)) for n in range(3))
        own = v.splat(own_class)
        alike = b.and_(b.icmp_signed("<=", lowest, own), b.icmp_signed(">=", highest, own))
        unlike = b.or_(b.icmp_signed("!=", lowest, own), b.icmp_signed("!=", highest, own))
        is_needed = b.icmp_signed("<", repeats, v.splat(surplus))
        return v.bits(b.and_(b.select(same_class, alike, unlike), is_needed))

    return types.int64(labels, types.int32, types.boolean, types.int32), generate


def _squared_gaps(v: Vectors, rows: Any, point: Any, *, are_edges: bool) -> ir.Value:
    """To each lane's box, or else to its centre."""
    b, floats = v.builder, v.of(F32)
    total = cgutils.alloca_once_value(b, floats(None))
    with cgutils.for_range(b, b.extract_value(rows.shape, 0)) as axis:
        value = v.splat(v.load(point.data, axis.index, F32))
        row = b.gep(rows.data, [b.mul(axis.index, I64(BLOCK * (1 + are_edges)))])
        nearest = v.load(row, 0, floats)
        if are_edges:
            nearest = v.each("minnum", v.each("maxnum", value, nearest), v.load(row, BLOCK, floats))
        gap = b.fsub(value, nearest)
        square = b.fmul(gap, gap, flags=("contract",))
        b.store(b.fadd(b.load(total), square, flags=("contract", "reassoc")), total)
    return b.load(total)


@intrinsic
def within_reach(typing: Any, edges: Any, point: Any, limit: Any) -> Any:
    """A bit for each box of a block whose squared distance from the point is within the limit."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        edges, point, limit = unpack(context, b, signature, arguments)
        v = Vectors(b, BLOCK)
        floors = _squared_gaps(v, edges, point, are_edges=True)
        return v.bits(b.fcmp_ordered("<=", floors, v.splat(limit)))

    return types.int64(edges, point, types.float32), generate


@intrinsic
def nearer_centres(typing: Any, centres: Any, point: Any, least: Any, squares: Any) -> Any:
    """Fill the squared distances to a block's centres, and give a bit for each under `least`."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        centres, point, least, squares = unpack(context, b, signature, arguments)
        v = Vectors(b, BLOCK)
        v.store(found := _squared_gaps(v, centres, point, are_edges=False), squares.data, 0)
        return v.bits(b.fcmp_ordered("<", found, v.splat(least)))

    return types.int64(centres, point, types.float32, squares), generate
