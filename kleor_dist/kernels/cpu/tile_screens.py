"""The inner loop of the int8 screen: one tile's scores for four probes, and who survives."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kleor_dist.kernels.cpu.simd import INSTRUCTIONS
from kleor_dist.kernels.cpu.vectors import F32, I8, I32, I64, Vectors, unpack
from kleor_dist.kernels.partition import TILE_ROWS

# Each lane has a total, and four bytes each of a case and of the probe.
Term = Callable[[Vectors, ir.Value, ir.Value, ir.Value], ir.Value]


def _add_overlap(v: Vectors, sums: ir.Value, case: ir.Value, probe: ir.Value) -> ir.Value:
    """As abs(a - b) = a + b - 2 min(a, b), a minimum is to gaps what a product is to squares."""
    lesser = v.builder.select(v.builder.icmp_unsigned("<", case, probe), case, probe)
    return INSTRUCTIONS.dot(v, sums, lesser, lesser.type(1))


def _products(
    v: Vectors,
    term: Term,
    tile: Any,
    first_case: int,
    group: list[ir.Value],
    integers: Any,
    sums: Any,
) -> list[list[ir.Value]]:
    """Of each probe with `INSTRUCTIONS.vectors` vectors of a tile's cases."""
    b, vectors = v.builder, range(INSTRUCTIONS.vectors)
    # Cases are stored plus 128, which adds 128 times the sum of the probe's integers.
    starts = [v.splat(b.mul(v.load(sums.data, slot, I32), I32(-128))) for slot in group]
    products = [[cgutils.alloca_once_value(b, start) for _ in vectors] for start in starts]
    width = b.extract_value(integers.shape, 1)
    probes = [b.gep(integers.data, [b.mul(width, slot)]) for slot in group]
    with cgutils.for_range_slice(b, I64(0), width, I64(16)) as (first_axis, _):
        for axis in (b.add(first_axis, I64(offset)) for offset in range(0, 16, 4)):
            block = b.gep(tile.data, [b.mul(axis, I64(TILE_ROWS))])
            cases = [v.load(block, 4 * (first_case + i * v.lanes), v.of(I8, 4)) for i in vectors]
            for probe, row in zip(probes, products, strict=True):
                repeated = v.splat_bytes(probe, axis)
                for product, case in zip(row, cases, strict=True):
                    b.store(term(v, b.load(product), case, repeated), product)
    return [[b.load(product) for product in row] for row in products]


def _keep(
    v: Vectors, scores: list[ir.Value], limit: ir.Value, out: ir.Value, first: int
) -> ir.Value:
    """Store the scores of the cases from `first`, and give a bit for each within the limit."""
    b, mask = v.builder, I64(0)
    for case, score in zip(range(first, TILE_ROWS, v.lanes), scores, strict=False):
        v.store(score, out, case)
        mask = b.or_(mask, b.shl(v.bits(b.fcmp_ordered("<=", score, limit)), I64(case)))
    return mask


def _tile_screen(term: Term) -> Any:
    @intrinsic
    def screen(
        typing: Any,
        group: Any,
        tile: Any,
        case_steps: Any,
        case_squares: Any,
        integers: Any,
        sums: Any,
        steps: Any,
        limits: Any,
        scores: Any,
        masks: Any,
    ) -> Any:
        """Give the set of slots that have survivors, and fill their scores and masks."""

        def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            group, tile, case_steps, case_squares, integers, sums, steps, limits, scores, masks = (
                unpack(context, b, signature, arguments)
            )
            v, group = Vectors(b, INSTRUCTIONS.lanes), cgutils.unpack_tuple(b, group)
            floats = v.of(F32)
            found = [cgutils.alloca_once_value(b, I64(0)) for _ in group]
            hits = cgutils.alloca_once_value(b, I64(0))
            for first in range(0, TILE_ROWS, v.lanes * INSTRUCTIONS.vectors):
                cases = range(first, first + v.lanes * INSTRUCTIONS.vectors, v.lanes)
                own_steps = [v.load(case_steps.data, case, floats) for case in cases]
                squares = [v.load(case_squares.data, case, floats) for case in cases]
                products = _products(v, term, tile, first, group, integers, sums)
                for slot, row, mask in zip(group, products, found, strict=True):
                    factor = v.splat(b.fmul(v.load(steps.data, slot, F32), F32(-2)))
                    own = [
                        v.each("fmuladd", b.fmul(b.sitofp(product, floats), step), factor, square)
                        for product, step, square in zip(row, own_steps, squares, strict=True)
                    ]
                    limit = v.splat(v.load(limits.data, slot, F32))
                    within = b.fcmp_ordered("<=", reduce(partial(v.each, "minnum"), own), limit)
                    with b.if_then(b.icmp_unsigned("!=", v.bits(within), I64(0)), likely=False):
                        out = b.gep(scores.data, [b.mul(slot, I64(TILE_ROWS))])
                        v.update(mask, partial(b.or_, _keep(v, own, limit, out, first)))
                        v.store(b.load(mask), masks.data, slot)
                        v.update(hits, partial(b.or_, b.shl(I64(1), slot)))
            return b.load(hits)

        arrays = tile, case_steps, case_squares, integers, sums, steps, limits, scores, masks
        return types.int64(group, *arrays), generate

    return screen


screen_squares, screen_gaps = _tile_screen(INSTRUCTIONS.dot), _tile_screen(_add_overlap)


@intrinsic
def at_most(typing: Any, scores: Any, limit: Any) -> Any:
    """A bit for each of a tile's scores that is within the limit."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        scores, limit = unpack(context, b, signature, arguments)
        v = Vectors(b, TILE_ROWS)
        return v.bits(b.fcmp_ordered("<=", v.load(scores.data, 0, v.of(F32)), v.splat(limit)))

    return types.uint64(scores, types.float32), generate
