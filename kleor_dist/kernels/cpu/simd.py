"""The inner loops of the int8 screen, as intrinsics: LLVM would not find them by itself.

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
from kleor_dist.kernels.partition import TILE_ROWS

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
    probe_levels: int  # AVX2 saturates a pair of products at 32,767, so probes stop at 63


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


def _tile_products(
    v: Vectors, tile: Any, first_case: int, integers: Any, sums: Any, probes: int
) -> list[list[ir.Value]]:
    """The dot products of each probe with `INSTRUCTIONS.vectors` vectors of a tile's cases."""
    b, vectors = v.builder, range(INSTRUCTIONS.vectors)
    # Cases are stored plus 128, which adds 128 times the sum of the probe's integers.
    starts = [v.splat(b.mul(v.load(sums.data, probe, I32), I32(-128))) for probe in range(probes)]
    products = [[cgutils.alloca_once_value(b, start) for _ in vectors] for start in starts]
    width = b.extract_value(integers.shape, 1)
    with cgutils.for_range_slice(b, I64(0), width, I64(4)) as (axis, _):
        block = b.gep(tile.data, [b.mul(axis, I64(TILE_ROWS))])
        cases = [v.load(block, 4 * (first_case + i * v.lanes), v.of(I8, 4)) for i in vectors]
        for probe in range(probes):
            four = v.load(integers.data, b.add(axis, b.mul(width, I64(probe))), I32)
            repeated = b.bitcast(v.splat(four), v.of(I8, 4))
            for product, case in zip(products[probe], cases, strict=True):
                b.store(INSTRUCTIONS.dot(v, b.load(product), case, repeated), product)
    return [[b.load(product) for product in row] for row in products]


def tile_screen(probes: int) -> Any:
    """Make the fused product and comparison of one tile with this many probes."""

    @intrinsic
    def screen(
        typing: Any,
        tile: Any,
        case_steps: Any,
        case_squares: Any,
        integers: Any,
        sums: Any,
        steps: Any,
        limits: Any,
        scores: Any,
    ) -> Any:
        """Fill `scores` (probes, TILE_ROWS); return, per probe, a bit per case within its limit."""

        def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
            tile, case_steps, case_squares, integers, sums, steps, limits, scores = unpack(
                context, b, signature, arguments
            )
            v = Vectors(b, INSTRUCTIONS.lanes)
            floats, masks = v.of(F32), [I64(0)] * probes
            for first in range(0, TILE_ROWS, v.lanes * INSTRUCTIONS.vectors):
                for probe, row in enumerate(_tile_products(v, tile, first, integers, sums, probes)):
                    factor = v.splat(b.fmul(v.load(steps.data, probe, F32), F32(-2)))
                    limit = v.splat(v.load(limits.data, probe, F32))
                    for i, product in enumerate(row):
                        case = first + i * v.lanes
                        dot = b.fmul(
                            b.sitofp(product, floats), v.load(case_steps.data, case, floats)
                        )
                        score = v.each(
                            "fmuladd", dot, factor, v.load(case_squares.data, case, floats)
                        )
                        v.store(score, scores.data, probe * TILE_ROWS + case)
                        within = b.bitcast(b.fcmp_ordered("<=", score, limit), ir.IntType(v.lanes))
                        masks[probe] = b.or_(masks[probe], b.shl(b.zext(within, I64), I64(case)))
            return context.make_tuple(b, signature.return_type, masks)

        arrays = tile, case_steps, case_squares, integers, sums, steps, limits, scores
        return types.UniTuple(types.uint64, probes)(*arrays), generate

    return screen
