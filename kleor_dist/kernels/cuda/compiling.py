"""Turning steps into CUDA kernels, and the instructions that they need by name."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import cuda, types
from numba.cuda import libdevice
from numba.cuda.extending import intrinsic
from numba.extending import overload

from kleor_dist.kernels.cuda.steps import mma
from kleor_dist.kernels.distances import product, raised

_MMA = (
    "mma.sync.aligned.m16n8k16.row.col.s32.u8.s8.s32 "
    "{$0, $1, $2, $3}, {$4, $5}, {$6}, {$7, $8, $9, $10};"
)


def thread_per_step(step: Callable[..., None]) -> Callable[..., None]:
    def entry(count: int, arguments: tuple[Any, ...]) -> None:
        thread = cuda.grid(1)
        if thread < count:
            step(thread, *arguments)

    entry.__qualname__ = step.__name__
    return entry


@overload(product, target="cuda", strict=False)
def _unfused_product(*arguments: Any) -> Any:
    def unfused(a: float, b: float) -> Any:
        return libdevice.dmul_rn(a, b)

    return unfused


@overload(raised, target="cuda", strict=False)
def _exact_whole_power(*arguments: Any) -> Any:
    def power_of(value: float, power: float) -> float:
        if power > 64 or power != int(power):
            return math.pow(value, power)
        result = value
        for _ in range(int(power) - 1):
            result = libdevice.dmul_rn(result, value)
        return result

    return power_of


@intrinsic
def _mma_instruction(typing: Any, upper: Any, lower: Any, probe: Any, sums: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.LiteralStructType([word] * 4), [word] * 7)
        operands = [*arguments[:3], *(builder.extract_value(arguments[3], i) for i in range(4))]
        instruction = ir.InlineAsm(kind, _MMA, ",".join(["=r"] * 4 + ["r"] * 7), side_effect=True)
        result = builder.call(instruction, operands, attrs=("convergent",))
        values = [builder.extract_value(result, i) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, values)

    four = types.UniTuple(types.int32, 4)
    return four(types.int32, types.int32, types.int32, four), generate


@overload(mma, target="cuda", strict=False, jit_options={"forceinline": True})
def _tensor_core_mma(*arguments: Any) -> Any:
    def call(upper: Any, lower: Any, probe: Any, sums: Any) -> Any:
        return _mma_instruction(upper, lower, probe, sums)

    return call
