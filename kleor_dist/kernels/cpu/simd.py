"""Coding vectors as bytes, and multiplying those, as intrinsics: LLVM would not find them itself.

Arrays must be C-contiguous, and sketch widths multiples of 16.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from kleor_dist.kernels.bounds import FLOAT32_UNDERFLOW
from kleor_dist.kernels.cpu.vectors import F32, I8, I16, I32, I64, Vectors, unpack

# Each adds, to each int32 lane of `sums`, the dot product of four uint8 with four int8.


def _dot_vnni(v: Vectors, sums: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    return v.call("x86.avx512.vpdpbusd.512", sums.type, sums, unsigned, signed)


def _dot_avx2(v: Vectors, sums: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    pairs = v.call("x86.avx2.pmadd.ub.sw", v.of(I16, 2), unsigned, signed)
    return v.builder.add(sums, v.call("x86.avx2.pmadd.wd", sums.type, pairs, pairs.type(1)))


def _dot_portable(v: Vectors, sums: ir.Value, unsigned: ir.Value, signed: ir.Value) -> ir.Value:
    b = v.builder
    products = b.mul(b.zext(unsigned, v.of(I16, 4)), b.sext(signed, v.of(I16, 4)))
    for first in range(4):
        picks = v.of(I32)(list(range(first, 4 * v.lanes, 4)))
        sums = b.add(sums, b.sext(b.shuffle_vector(products, products, picks), sums.type))
    return sums


class Instructions(NamedTuple):
    name: str
    dot: Callable[[Vectors, ir.Value, ir.Value, ir.Value], ir.Value]
    lanes: int
    vectors: int  # of cases at once; with four probes, their sums must fit the registers
    signed_levels: int  # AVX2 saturates a pair of products at 32,767, so there they stop at 63


def _best_instructions() -> Instructions:
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten() if config.ENABLE_AVX else ""
    if "+avx512vnni" in features.split(","):
        return Instructions("avx512-vnni", _dot_vnni, 16, 4, 127)
    if "+avx2" in features.split(","):
        return Instructions("avx2", _dot_avx2, 8, 2, 63)
    return Instructions("portable", _dot_portable, 4, 2, 127)


INSTRUCTIONS = _best_instructions()


@intrinsic
def quantise(typing: Any, point: Any, centre: Any, levels: Any, integers: Any) -> Any:
    """Write `point - centre` as a step times `integers` of at most `levels`.

    Returns the step, the vector's squared length, the squared error, and the integers' sum.
    """

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        point, centre, levels, integers = unpack(context, b, signature, arguments)
        v = Vectors(b, 16)
        floats, loop = v.of(F32), (b, I64(0), point.nitems, I64(16))
        peak, square, error = (cgutils.alloca_once_value(b, floats(None)) for _ in range(3))
        total = cgutils.alloca_once_value(b, v.of(I32)(None))

        def offsets(at: ir.Value) -> ir.Value:
            return b.fsub(v.load(point.data, at, floats), v.load(centre.data, at, floats))

        with cgutils.for_range_slice(*loop) as (at, _):
            offset = offsets(at)
            v.update(peak, lambda old: v.each("maxnum", old, v.each("fabs", offset)))
            v.update(square, lambda old: v.each("fmuladd", offset, offset, old))
        largest = v.call("vector.reduce.fmax.v16f32", F32, b.load(peak), flags=("nnan",))
        largest = b.fadd(largest, F32(FLOAT32_UNDERFLOW))
        step, inverse = b.fdiv(largest, levels), b.fdiv(levels, largest)

        with cgutils.for_range_slice(*loop) as (at, _):
            offset = offsets(at)
            rounded = v.each("rint", b.fmul(offset, v.splat(inverse)))
            missed = v.each("fmuladd", rounded, v.splat(b.fneg(step)), offset)
            whole = b.fptosi(rounded, v.of(I32))
            v.store(b.trunc(whole, v.of(I8)), integers.data, at)
            v.update(error, lambda old: v.each("fmuladd", missed, missed, old))
            v.update(total, lambda old: b.add(old, whole))
        results = [step, v.total(b.load(square)), v.total(b.load(error))]
        results.append(v.call("vector.reduce.add.v16i32", I32, b.load(total)))
        return context.make_tuple(b, signature.return_type, results)

    results = types.Tuple([types.float32] * 3 + [types.int32])
    return results(point, centre, types.float32, integers), generate


@intrinsic
def quantise_in_box(typing: Any, point: Any, low: Any, high: Any, step: Any, integers: Any) -> Any:
    """Write the box's nearest point, less `low`, as `step` times unsigned `integers`.

    Returns the integers' sum; and as sums of gaps, the distance to the box and the error.
    """

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        point, low, high, step, integers = unpack(context, b, signature, arguments)
        v = Vectors(b, 16)
        floats, inverse = v.of(F32), v.splat(b.fdiv(F32(1), step))
        outside, error = (cgutils.alloca_once_value(b, floats(None)) for _ in range(2))
        total = cgutils.alloca_once_value(b, v.of(I32)(None))
        with cgutils.for_range_slice(b, I64(0), point.nitems, I64(16)) as (at, _):
            value, lowest, highest = (v.load(each.data, at, floats) for each in (point, low, high))
            inside = v.each("minnum", v.each("maxnum", value, lowest), highest)
            offset = b.fsub(inside, lowest)
            rounded = v.each("rint", b.fmul(offset, inverse))
            missed = v.each("fmuladd", rounded, v.splat(b.fneg(step)), offset)
            whole = b.fptosi(rounded, v.of(I32))
            v.store(b.trunc(whole, v.of(I8)), integers.data, at)
            v.update(total, lambda old: b.add(old, whole))
            v.update(outside, lambda old: b.fadd(old, v.each("fabs", b.fsub(value, inside))))
            v.update(error, lambda old: b.fadd(old, v.each("fabs", missed)))
        results = [v.call("vector.reduce.add.v16i32", I32, b.load(total))]
        results += [v.total(b.load(outside)), v.total(b.load(error))]
        return context.make_tuple(b, signature.return_type, results)

    results = types.Tuple([types.int32, types.float32, types.float32])
    return results(point, low, high, types.float32, integers), generate
