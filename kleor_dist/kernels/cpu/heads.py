"""The first screen: the leading coordinates, on one grid for each cell so that it needs no floats.

It rules out most of the tiles that boxes leave. A process makes the heads from a partition's codes.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from kleor_dist.arrays import ALIGNMENT, aligned_empty
from kleor_dist.kernels import bounds
from kleor_dist.kernels.compiling import inlined, kernel
from kleor_dist.kernels.cpu.simd import INSTRUCTIONS
from kleor_dist.kernels.cpu.slots import screening_side, tile_span
from kleor_dist.kernels.cpu.vectors import F32, I8, I32, I64, Vectors, prefetch_far, unpack
from kleor_dist.kernels.partition import HEAD_WIDTH, TILE_ROWS, Cells, Codes
from kleor_dist.kernels.sweeps import Probes

# A probe's grid spans twice the cell. The cases' is finer, as far as their bytes allow.
_CASE_LEVELS, _PROBE_LEVELS = INSTRUCTIONS.signed_levels, 127
_FINER = (_CASE_LEVELS + 1) // 64
_MANY_VISITORS, _LINES_AHEAD = 16, 8
_PAIR = 2  # Probes that share each load of a tile.


class Heads(NamedTuple):
    tiles: np.ndarray  # (tiles, HEAD_WIDTH / 4, TILE_ROWS, 4) int8
    offsets: np.ndarray  # (tiles, TILE_ROWS) int32, which each case's product starts from
    steps: np.ndarray  # (cells,) float32, of the cases' grid
    errors: np.ndarray  # at least the distance of any of a cell's ideal heads from its grid point


class HeadSlots(NamedTuple):
    """For each visitor of a cell, and a spare that completes the last pair."""

    integers: np.ndarray  # (n + 1, HEAD_WIDTH) uint8, plus 128
    thresholds: np.ndarray  # int32

    @classmethod
    def for_probes(cls, count: int) -> "HeadSlots":
        return cls(np.zeros((count + 1, HEAD_WIDTH), np.uint8), np.zeros(count + 1, np.int32))


def heads_of(cells: Cells, codes: Codes) -> Heads:
    heads = _new_heads(len(codes.tiles), len(cells.classes))
    _fill_heads(cells, codes, heads)
    return heads


def _new_heads(tiles: int, cells: int) -> Heads:
    heads = Heads(
        aligned_empty((tiles, HEAD_WIDTH // 4, TILE_ROWS, 4), np.int8),
        aligned_empty((tiles, TILE_ROWS), np.int32),
        *np.empty((2, cells), np.float32),
    )
    heads.tiles[-1:] = heads.offsets[-1:] = 0
    return heads


NO_HEADS = _new_heads(0, 0)


@kernel
def _fill_heads(cells: Cells, codes: Codes, heads: Heads) -> None:
    for cell in range(len(cells.classes)):
        start, stop, coarsest = cells.starts[cell], cells.starts[cell + 1], np.float32(0)
        for position in range(start, stop):
            coarsest = max(coarsest, codes.steps[position])
        heads.steps[cell], most_missed = coarsest * 127 / _CASE_LEVELS, 0.0
        for position in range(start, stop):
            tile, lane = position // TILE_ROWS, position % TILE_ROWS
            ratio = codes.steps[position] / heads.steps[cell]
            offset, missed = _regrid(codes.tiles[tile], lane, ratio, heads.tiles[tile])
            heads.offsets[tile, lane], most_missed = offset, max(most_missed, missed)
        heads.errors[cell] = bounds.head_error(
            most_missed, heads.steps[cell], cells.max_errors[cell]
        )


@inlined
def screen_heads(
    heads: Heads,
    cells: Cells,
    codes: Codes,
    cell: int,
    probes: Probes,
    visitors: np.ndarray,
    slots: HeadSlots,
    wanted: np.ndarray,
) -> None:
    """Give each visitor a bit in `wanted` for each tile in which some case passes."""
    (first, tiles), centre = tile_span(cells, cell), cells.centres[cell]
    inverse, error = 1 / (_FINER * np.float64(heads.steps[cell])), heads.errors[cell]
    integers = slots.integers
    thresholds = slots.thresholds
    points = probes.points
    reaches = probes.reaches
    for slot in range(np.uint64(len(visitors))):
        probe = np.uint64(visitors[slot])
        side = np.uint64(screening_side(probes, visitors[slot]))
        square, missed = _code_probe(points[side, probe], centre, inverse, integers[slot])
        thresholds[slot] = bounds.head_threshold(
            (reaches[side, probe] + error) * inverse, square, missed, _FINER
        )
    own_tiles, offsets = heads.tiles[first : first + tiles], heads.offsets[first:]
    coming = codes.tiles[first : first + tiles]
    if len(visitors) > _MANY_VISITORS:
        for case in range(first * TILE_ROWS, (first + tiles) * TILE_ROWS, ALIGNMENT // 4):
            for terms in (codes.steps, codes.squares, codes.lengths, codes.errors):
                prefetch_far(terms, case)
    fetched, size = 0, coming.size
    for slot in range(0, len(visitors), _PAIR):
        # The next screen would wait for memory, where this one leaves it idle.
        for _ in range(_LINES_AHEAD if fetched < size else 0):
            prefetch_far(coming, fetched)
            fetched += ALIGNMENT
        wanted[slot], wanted[slot + 1] = _passing(
            own_tiles, offsets, integers[slot:], thresholds[slot:]
        )


def _clipped(v: Vectors, values: ir.Value, levels: int) -> ir.Value:
    return v.each("minnum", v.each("maxnum", values, values.type(-levels)), values.type(levels))


@intrinsic
def _regrid(typing: Any, codes: Any, lane: Any, ratio: Any, heads: Any) -> Any:
    """One case of a tile. Gives its offset, and its squared error in steps."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        codes, lane, ratio, heads = unpack(context, b, signature, arguments)
        v, words = Vectors(b, HEAD_WIDTH), ir.VectorType(I32, HEAD_WIDTH // 4)(ir.Undefined)
        places = [b.mul(b.add(lane, I64(n * TILE_ROWS)), I64(4)) for n in range(HEAD_WIDTH // 4)]
        for number, place in enumerate(places):
            words = b.insert_element(words, v.load(codes.data, place, I32), I32(number))
        coded = b.fsub(b.uitofp(b.bitcast(words, v.of(I8)), v.of(F32)), v.of(F32)(128))
        values = b.fmul(coded, v.splat(ratio))
        rounded = v.each("rint", _clipped(v, values, _CASE_LEVELS))
        words = b.bitcast(b.trunc(b.fptosi(rounded, v.of(I32)), v.of(I8)), words.type)
        for number, place in enumerate(places):
            v.store(b.extract_element(words, I32(number)), heads.data, place)
        # Less its square over 2 * _FINER, and what a probe's 128 adds. Whole and small, so exact.
        whole = v.total(b.fmul(rounded, b.fadd(rounded, v.of(F32)(256 * _FINER))))
        offset = b.neg(b.ashr(b.fptosi(whole, I32), I32(_FINER.bit_length())))
        missed = b.fsub(values, rounded)
        return context.make_tuple(
            b, signature.return_type, [offset, v.total(b.fmul(missed, missed))]
        )

    return types.Tuple([types.int32, types.float32])(
        codes, types.int64, types.float32, heads
    ), generate


@intrinsic
def _code_probe(typing: Any, point: Any, centre: Any, inverse: Any, integers: Any) -> Any:
    """Write the nearest point of the grid, and give its squared length and error, in steps."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        point, centre, inverse, integers = unpack(context, b, signature, arguments)
        v = Vectors(b, HEAD_WIDTH)
        offsets = b.fsub(*(v.load(each.data, 0, v.of(F32)) for each in (point, centre)))
        clipped = _clipped(v, b.fmul(offsets, v.splat(inverse)), _PROBE_LEVELS)
        rounded = v.each("rint", clipped)
        whole = b.trunc(b.fptosi(rounded, v.of(I32)), v.of(I8))
        v.store(b.xor(whole, whole.type(-128)), integers.data, 0)
        squares = [v.total(b.fmul(each, each)) for each in (rounded, b.fsub(clipped, rounded))]
        return context.make_tuple(b, signature.return_type, squares)

    return types.UniTuple(types.float32, 2)(point, centre, types.float32, integers), generate


@intrinsic
def _passing(typing: Any, tiles: Any, offsets: Any, integers: Any, thresholds: Any) -> Any:
    """For each of a pair of probes, a bit for each tile in which a total reaches its threshold."""

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        tiles, offsets, integers, thresholds = unpack(context, b, signature, arguments)
        v, axes = Vectors(b, INSTRUCTIONS.lanes), range(0, HEAD_WIDTH, 4)
        probes = [
            [v.splat_bytes(integers.data, n * HEAD_WIDTH + a) for a in axes] for n in range(_PAIR)
        ]
        least = [v.splat(v.load(thresholds.data, n, I32)) for n in range(_PAIR)]
        found = [cgutils.alloca_once_value(b, I64(0)) for _ in probes]
        with cgutils.for_range(b, b.extract_value(tiles.shape, 0)) as loop:
            tile = b.gep(tiles.data, [b.mul(loop.index, I64(HEAD_WIDTH * TILE_ROWS))])
            starts, totals = b.gep(offsets.data, [b.mul(loop.index, I64(TILE_ROWS))]), []
            for case in range(0, TILE_ROWS, v.lanes):
                sums = [v.load(starts, case, v.of(I32))] * _PAIR
                for word, axis in enumerate(axes):
                    cases = v.load(tile, axis * TILE_ROWS + 4 * case, v.of(I8, 4))
                    pairs = zip(sums, probes, strict=True)
                    sums = [
                        INSTRUCTIONS.dot(v, total, probe[word], cases) for total, probe in pairs
                    ]
                totals.append(sums)
            for own, threshold, bits in zip(zip(*totals, strict=True), least, found, strict=True):
                highest = reduce(partial(v.call, f"smax.v{v.lanes}i32", v.of(I32)), own)
                passes = b.icmp_unsigned(
                    "!=", v.bits(b.icmp_signed(">=", highest, threshold)), I64(0)
                )
                v.update(bits, partial(b.or_, b.shl(b.zext(passes, I64), loop.index)))
        return context.make_tuple(b, signature.return_type, list(map(b.load, found)))

    return types.UniTuple(types.int64, _PAIR)(tiles, offsets, integers, thresholds), generate
