"""Passing a named tuple between compiled functions by its address.

Numba passes each word of each array separately. For a search's state that is over a thousand words
a call, which is slow to run, and slower to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from kleor_dist.arrays import digest

Values = TypeVar("Values", bound=tuple[Any, ...])


class _Reference(types.Type):  # type: ignore[misc]
    """It has the tuple's fields, but cannot be indexed or unpacked."""

    def __init__(self, target: Any) -> None:
        self.target = target
        # The name goes into symbols, which all kernels of a process share; so it tells types apart.
        super().__init__(f"&{target.instance_class.__name__}{digest(target.name)}")


def _passed_as(kind: Any) -> Any:
    return _Reference(kind) if isinstance(kind, types.BaseNamedTuple) else kind


@register_model(_Reference)
class _Pointer(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:
        return _passed_as(kind.target[kind.target.fields.index(name)])


@lower_getattr_generic(_Reference)
def _field(context: Any, builder: Any, kind: _Reference, address: Any, name: str) -> Any:
    number = kind.target.fields.index(name)
    field = cgutils.gep_inbounds(builder, address, 0, number)
    return field if isinstance(kind.target[number], types.BaseNamedTuple) else builder.load(field)


@intrinsic
def _by_reference(typing: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        passed = [
            cgutils.alloca_once_value(builder, value) if isinstance(kind, _Reference) else value
            for kind, value in zip(result, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
        ]
        return context.make_tuple(builder, result, passed)

    result = types.Tuple([_passed_as(kind) for kind in values])
    return result(values), generate


# Call it first in a kernel. Of some values, it gives a reference in place of each named tuple.
by_reference = cast(Callable[[Values], Values], _by_reference)
