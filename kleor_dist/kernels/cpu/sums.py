"""The inner loop of the direct scan: a few cases against a probe in each lane of a vector."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kleor_dist.kernels.cpu.simd import INSTRUCTIONS
from kleor_dist.kernels.cpu.vectors import I64, Vectors, unpack

LANES = INSTRUCTIONS.lanes
ROWS = 8

# Each adds one feature to a total, given the case's value and the probes' one or two.
Term = Callable[[Vectors, ir.Value, ir.Value, ir.Value, ir.Value], ir.Value]


def _square(v: Vectors, total: ir.Value, case: ir.Value, probe: ir.Value, _: ir.Value) -> ir.Value:
    difference = v.builder.fsub(probe, case)
    return v.each("fmuladd", difference, difference, total)


def _gap(v: Vectors, total: ir.Value, case: ir.Value, probe: ir.Value, _: ir.Value) -> ir.Value:
    return v.builder.fadd(total, v.each("fabs", v.builder.fsub(probe, case)))


def _peak(v: Vectors, total: ir.Value, case: ir.Value, probe: ir.Value, _: ir.Value) -> ir.Value:
    return v.each("maxnum", total, v.each("fabs", v.builder.fsub(probe, case)))


def _hit(v: Vectors, total: ir.Value, case: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
    b = v.builder
    inside = b.and_(b.fcmp_ordered("<", low, case), b.fcmp_ordered(">", high, case))
    return b.select(inside, b.fsub(total, total.type(1.0)), total)


def _block_of(term: Term) -> Any:
    @intrinsic
    def block(typing: Any, cases: Any, first: Any, stop: Any, probes: Any, limits: Any) -> Any:
        """For ROWS cases from `first`, a bit for each lane whose total is within its limit.

        `probes` is (features, 2, LANES). Cases from `stop` on are read as the one before it.
        """

        def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            cases, first, stop, probes, limits = unpack(context, b, signature, arguments)
            v, element = Vectors(b, LANES), context.get_value_type(signature.args[3].dtype)
            floats, last = v.of(element), b.sub(stop, I64(1))
            numbers = [v.call("smin.i64", I64, b.add(first, I64(i)), last) for i in range(ROWS)]
            rows = [b.gep(cases.data, [b.mul(n, b.extract_value(cases.shape, 1))]) for n in numbers]
            totals = [cgutils.alloca_once_value(b, floats(None)) for _ in rows]
            with cgutils.for_range(b, b.extract_value(probes.shape, 0)) as loop:
                values = b.gep(probes.data, [b.mul(loop.index, I64(2 * LANES))])
                pair = v.load(values, 0, floats), v.load(values, LANES, floats)
                for row, total in zip(rows, totals, strict=True):
                    case = v.splat(b.fpext(b.load(b.gep(row, [loop.index])), element))
                    b.store(term(v, b.load(total), case, *pair), total)
            limit = v.load(limits.data, 0, floats)
            within = [b.fcmp_ordered("<=", b.load(total), limit) for total in totals]
            masks = [b.zext(b.bitcast(each, ir.IntType(LANES)), I64) for each in within]
            return context.make_tuple(b, signature.return_type, masks)

        masks = types.UniTuple(types.uint64, ROWS)
        return masks(cases, types.int64, types.int64, probes, limits), generate

    return block


sum_squares, sum_gaps, peak_gaps, minus_hits = map(_block_of, (_square, _gap, _peak, _hit))
