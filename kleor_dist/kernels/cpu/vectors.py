"""Writing vector instructions in Numba intrinsics. LLVM fits them to the processor."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32 = ir.FloatType()


class Vectors:
    """Emits operations on vectors of `lanes` elements."""

    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    def of(self, element: ir.Type, per_lane: int = 1) -> ir.VectorType:
        return ir.VectorType(element, self.lanes * per_lane)

    def at(self, pointer: ir.Value, index: ir.Value | int, kind: ir.Type) -> ir.Value:
        element = self.builder.gep(pointer, [I64(index) if isinstance(index, int) else index])
        return self.builder.bitcast(element, kind.as_pointer())

    def load(self, pointer: ir.Value, index: ir.Value | int, kind: ir.Type) -> ir.Value:
        return self.builder.load(self.at(pointer, index, kind), align=1)

    def store(self, value: ir.Value, pointer: ir.Value, index: ir.Value | int) -> None:
        self.builder.store(value, self.at(pointer, index, value.type), align=1)

    def splat(self, scalar: ir.Value) -> ir.Value:
        first = self.builder.insert_element(self.of(scalar.type)(ir.Undefined), scalar, I32(0))
        return self.builder.shuffle_vector(first, first, self.of(I32)(None))

    def splat_bytes(self, pointer: ir.Value, index: ir.Value | int) -> ir.Value:
        """The same four in every lane."""
        return self.builder.bitcast(self.splat(self.load(pointer, index, I32)), self.of(I8, 4))

    def call(self, name: str, result: ir.Type, *arguments: ir.Value, flags: Any = ()) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments, fastmath=flags)

    def each(self, name: str, *arguments: ir.Value, flags: Any = ("nnan",)) -> ir.Value:
        kind = arguments[0].type
        name = f"{name}.v{self.lanes}{kind.element.intrinsic_name}"
        return self.call(name, kind, *arguments, flags=flags)

    def total(self, vector: ir.Value) -> ir.Value:
        name = f"vector.reduce.fadd.v{self.lanes}f32"
        return self.call(name, F32, F32(0), vector, flags=("reassoc", "nsz"))

    def bits(self, flags: ir.Value) -> ir.Value:
        """One for each lane, in an int64."""
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(self.lanes)), I64)

    def update(self, variable: ir.Value, change: Callable[[ir.Value], ir.Value]) -> None:
        self.builder.store(change(self.builder.load(variable)), variable)


def unpack(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return b.cttz(arguments[0], cgutils.true_bit)

    return types.int64(mask), generate


@intrinsic
def highest_bit(typing: Any, mask: Any) -> Any:
    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return b.sub(I64(63), b.ctlz(arguments[0], cgutils.true_bit))

    return types.int64(mask), generate


@intrinsic
def count_bits(typing: Any, mask: Any) -> Any:
    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return b.ctpop(arguments[0])

    return types.int64(mask), generate


def _prefetch(locality: int) -> Any:
    @intrinsic
    def prefetch(typing: Any, array: Any, index: Any) -> Any:
        def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> None:
            array, index = unpack(context, b, signature, arguments)
            v, to_read, as_data = Vectors(b, 1), I32(0), I32(1)
            address = v.at(array.data, index, I8)
            v.call("prefetch.p0", ir.VoidType(), address, to_read, I32(locality), as_data)

        return types.void(array, types.int64), generate

    return prefetch


prefetch, prefetch_far = _prefetch(3), _prefetch(2)  # Into the first cache, and only the second.
