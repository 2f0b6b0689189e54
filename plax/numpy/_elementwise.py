"""How the elementwise functions are made from primitives."""

from collections.abc import Callable

from plax._core.array import Array, ArrayLike, with_weakness
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.operation import named_operation
from plax._core.promotion import align, cast, promote
from txpr.primitives.checks import check_kind
from txpr.types import BOOL, FLOAT


def named(function: Callable[..., Array], name: str, summary: str) -> Callable[..., Array]:
    function.__module__ = "plax.numpy"  # where pickle is to look for it
    return named_operation(function, name, summary)


def unary(name: str, primitive: str, summary: str, at_least: str = "f") -> Callable[..., Array]:
    def function(x: ArrayLike, /) -> Array:
        return apply(primitive, *promote(name, (x,), at_least))

    return named(function, name, summary)


def unless(kinds: str, name: str, primitive: str, summary: str) -> Callable[..., Array]:
    """A function that leaves arrays of some kinds as they are."""

    def function(x: ArrayLike, /) -> Array:
        array = as_array(x, name)
        if array.type.kind in kinds:
            return array
        return with_weakness(apply(primitive, array), array.weak_type)

    return named(function, name, summary)


def binary(
    name: str, primitive: str, summary: str, at_least: str = "b", on_bool: str = ""
) -> Callable[..., Array]:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        x, y = align(name, (x1, x2), at_least)
        return apply(on_bool if on_bool and x.type.dtype is BOOL else primitive, x, y)

    return named(function, name, summary)


def as_floats(name: str, *operands: ArrayLike) -> list[Array]:
    """The operands in one real floating dtype and one shape."""
    arrays = align(name, operands, "f")
    check_kind(name, arrays[0].type, FLOAT, "each operand")
    return arrays


def by_parts(function: Callable[[Array], Array], x: Array) -> Array:
    """`function` of a real array, or of each part of a complex one."""
    if x.type.kind != "c":
        return function(x)
    return cast(apply("complex", function(x.real), function(x.imag)), x.dtype, x.weak_type)
