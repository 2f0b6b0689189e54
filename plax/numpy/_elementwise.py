"""What the elementwise functions share in handling real and complex operands."""

from collections.abc import Callable

from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply
from plax._core.promotion import align, cast
from txpr.primitives.checks import check_kind
from txpr.types import FLOAT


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
