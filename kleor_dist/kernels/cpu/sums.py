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
SLOTS, TABLE_SLOTS = 2, 4  # How many values each lane holds for each feature.

Values = list[ir.Value]
# Each takes a total, a case's value and the lanes' values, and adds one feature to the total.
Term = Callable[[Vectors, ir.Value, ir.Value, Values], ir.Value]
Difference = Callable[[Vectors, ir.Value, Values], ir.Value]


def _difference(v: Vectors, case: ir.Value, lanes: Values) -> ir.Value:
    return v.builder.fsub(lanes[0], case)


def _table_gap(v: Vectors, case: ir.Value, lanes: Values) -> ir.Value:
    """One form for numbers, categories and missing values; `direct.py` fills the lanes for it."""
    b, (probe, factor, most, gap_if_missing) = v.builder, lanes
    gap = b.fmul(v.each("fabs", b.fsub(probe, case), flags=()), factor)
    capped = b.select(b.fcmp_ordered("<", gap, most), gap, most)
    return b.select(b.fcmp_unordered("uno", case, case), gap_if_missing, capped)


def _sums_of(difference: Difference) -> tuple[Term, Term, Term]:
    def square(v: Vectors, total: ir.Value, case: ir.Value, lanes: Values) -> ir.Value:
        gap = difference(v, case, lanes)
        return v.each("fmuladd", gap, gap, total)

    def gap(v: Vectors, total: ir.Value, case: ir.Value, lanes: Values) -> ir.Value:
        return v.builder.fadd(total, v.each("fabs", difference(v, case, lanes)))

    def peak(v: Vectors, total: ir.Value, case: ir.Value, lanes: Values) -> ir.Value:
        return v.each("maxnum", total, v.each("fabs", difference(v, case, lanes)))

    return square, gap, peak


def _hit(v: Vectors, total: ir.Value, case: ir.Value, lanes: Values) -> ir.Value:
    b, (low, high, *_) = v.builder, lanes
    inside = b.and_(b.fcmp_ordered("<", low, case), b.fcmp_ordered(">", high, case))
    return b.select(inside, b.fsub(total, total.type(1.0)), total)


def _table_hit(v: Vectors, total: ir.Value, case: ir.Value, lanes: Values) -> ir.Value:
    b, hit_if_missing = v.builder, lanes[2]
    missing = b.fcmp_unordered("uno", case, case)
    return b.select(missing, b.fsub(total, hit_if_missing), _hit(v, total, case, lanes))


def _block_of(term: Term, slots: int) -> Any:
    @intrinsic
    def block(typing: Any, cases: Any, first: Any, stop: Any, probes: Any, limits: Any) -> Any:
        """For ROWS cases from `first`, a bit for each lane whose total is within its limit.

        `probes` is (features, slots, LANES). Cases from `stop` on are read as the one before it.
        """

        def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            cases, first, stop, probes, limits = unpack(context, b, signature, arguments)
            v, element = Vectors(b, LANES), context.get_value_type(signature.args[3].dtype)
            floats, last = v.of(element), b.sub(stop, I64(1))
            numbers = [v.call("smin.i64", I64, b.add(first, I64(i)), last) for i in range(ROWS)]
            rows = [b.gep(cases.data, [b.mul(n, b.extract_value(cases.shape, 1))]) for n in numbers]
            totals = [cgutils.alloca_once_value(b, floats(None)) for _ in rows]
            with cgutils.for_range(b, b.extract_value(probes.shape, 0)) as loop:
                values = b.gep(probes.data, [b.mul(loop.index, I64(slots * LANES))])
                lanes = [v.load(values, slot * LANES, floats) for slot in range(slots)]
                for row, total in zip(rows, totals, strict=True):
                    case = v.splat(b.fpext(b.load(b.gep(row, [loop.index])), element))
                    b.store(term(v, b.load(total), case, lanes), total)
            limit = v.load(limits.data, 0, floats)
            masks = [v.bits(b.fcmp_ordered("<=", b.load(total), limit)) for total in totals]
            return context.make_tuple(b, signature.return_type, masks)

        masks = types.UniTuple(types.uint64, ROWS)
        return masks(cases, types.int64, types.int64, probes, limits), generate

    return block


sum_squares, sum_gaps, peak_gaps, minus_hits = (
    _block_of(term, SLOTS) for term in (*_sums_of(_difference), _hit)
)
table_sum_squares, table_sum_gaps, table_peak_gaps, table_minus_hits = (
    _block_of(term, TABLE_SLOTS) for term in (*_sums_of(_table_gap), _table_hit)
)
