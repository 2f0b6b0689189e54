"""Comparing, testing and choosing, element by element."""

import math
import operator
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from plax._core.array import Array, ArrayLike, from_literal
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.dtypes import of_kind
from plax._core.half_precision import widened
from plax._core.operation import operation
from plax._core.promotion import align, broadcast, cast, common_shape, converted, promote
from plax._sharding.keywords import refuse_out
from plax.errors import ShapeError
from plax.numpy._builtin_ufuncs import as_ufunc
from plax.numpy._elementwise import as_floats, named
from txpr.types import BITS, BOOL, INTEGER, bounds

__all__ = [
    "equal", "greater", "greater_equal", "isclose", "iscomplex", "isfinite", "isinf", "isnan",
    "isneginf", "isposinf", "isreal", "less", "less_equal", "logical_and", "logical_not",
    "logical_or", "logical_xor", "not_equal", "where",
]  # fmt: skip


def _is_integral(value: Any) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    return type(value) is int or (kind != "" and kind in BITS)


def _compare_integers(name: str, primitive: str, x1: Any, x2: Any) -> Array:
    """Compare by value, where promotion alone would wrap or refuse."""
    compare = getattr(operator, primitive)
    if type(x1) is int and type(x2) is int:
        return as_array(compare(x1, x2), name)
    operands: list[Any] = [v if type(v) is int else as_array(v, name, INTEGER) for v in (x1, x2)]
    x, y = operands
    if not (isinstance(x, Array) and isinstance(y, Array)):
        array, number = (x, y) if isinstance(x, Array) else (y, x)
        least, greatest = bounds(array.dtype)
        if least <= number <= greatest:
            return apply(primitive, *align(name, (x, y)))
        # Every element compares as zero does.
        answer = compare(0, number) if array is x else compare(number, 0)
        return from_literal(array.type.with_dtype(BOOL), answer)
    if {x.type.kind, y.type.kind} != {"i", "u"}:
        dtype = np.promote_types(x.dtype, y.dtype)
        return apply(primitive, *align(name, (cast(x, dtype), cast(y, dtype))))
    unsigned = of_kind("u", 8 in (x.itemsize, y.itemsize))
    as_unsigned = apply(primitive, *align(name, (cast(x, unsigned), cast(y, unsigned))))
    signed, if_negative = (x, compare(-1, 0)) if x.type.kind == "i" else (y, compare(0, -1))
    return where(signed < 0, if_negative, as_unsigned)


def _comparison(name: str, primitive: str, symbol: str) -> Callable[[Any, Any], Array]:
    def compare(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        if _is_integral(x1) and _is_integral(x2):
            return _compare_integers(name, primitive, x1, x2)
        return apply(primitive, *align(name, (x1, x2)))

    return named(
        compare, name, f"`x1 {symbol} x2`. Integers compare by value, whatever their dtypes."
    )


equal = _comparison("equal", "eq", "==")
not_equal = _comparison("not_equal", "ne", "!=")
less = _comparison("less", "lt", "<")
less_equal = _comparison("less_equal", "le", "<=")
greater = _comparison("greater", "gt", ">")
greater_equal = _comparison("greater_equal", "ge", ">=")


def _logical(name: str, primitive: str) -> Callable[..., Array]:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        return apply(primitive, *align(name, [converted(x, BOOL, name) for x in (x1, x2)]))

    return named(function, name, f"`{primitive}` of the truth of each pair of elements.")


logical_and = as_ufunc(_logical("logical_and", "and"))
logical_or = as_ufunc(_logical("logical_or", "or"))
logical_xor = as_ufunc(_logical("logical_xor", "xor"))


@operation
def logical_not(x: ArrayLike, /) -> Array:
    """Whether each element is false."""
    return apply("not", converted(x, BOOL, "logical_not"))


@operation
def isnan(x: ArrayLike, /) -> Array:
    """Whether each element is NaN."""
    array = as_array(x, "isnan")
    return array != array


@operation
def isinf(x: ArrayLike, /) -> Array:
    """Whether each element is infinite."""
    (array,) = promote("isinf", (x,), "f")
    if array.type.kind == "c":
        return isinf(apply("real", array)) | isinf(apply("imag", array))
    return abs(array) == math.inf


@operation
def isfinite(x: ArrayLike, /) -> Array:
    """Whether each element is neither infinite nor NaN."""
    (array,) = promote("isfinite", (x,), "f")
    if array.type.kind == "c":
        return isfinite(array.real) & isfinite(array.imag)
    return apply("is_finite", array)


@operation
def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is positive infinity."""
    refuse_out("isposinf", out)
    return as_floats("isposinf", x)[0] == math.inf


@operation
def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is negative infinity."""
    refuse_out("isneginf", out)
    return as_floats("isneginf", x)[0] == -math.inf


@operation
def isreal(x: ArrayLike) -> Array:
    """Whether each imaginary part is zero."""
    return equal(as_array(x, "isreal").imag, 0)


@operation
def iscomplex(x: ArrayLike) -> Array:
    """Whether each imaginary part is other than zero."""
    return not_equal(as_array(x, "iscomplex").imag, 0)


@operation
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Whether `|a - b| <= atol + rtol * |b|`, or the two are the same infinity."""
    x, y = align("isclose", (a, b), "i")
    if x.type.kind == "k":
        return x == y
    if x.type.kind in INTEGER:  # which floats may not tell apart
        gap = cast(apply("max", x, y) - apply("min", x, y), np.dtype(f"u{x.itemsize}"))
        return gap <= abs(y * 1.0) * rtol + atol
    x, y = widened(x), widened(y)
    close = (x == y) | ((abs(x - y) <= abs(y) * rtol + atol) & isfinite(y))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@overload
def where(condition: ArrayLike, x: ArrayLike, y: ArrayLike, /) -> Array: ...
@overload
def where(
    condition: ArrayLike, /, *, size: int | None = None, fill_value: Any = None
) -> tuple[Array, ...]: ...
@operation
def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """`x` where `condition` holds, else `y`. Without the two, `nonzero(condition)`.

    The branch that is not taken adds nothing to a gradient, even where it is NaN:

    >>> import plax, plax.numpy as np
    >>> print(plax.grad(lambda x: np.where(x > 0, np.sqrt(x), 2 * x))(-4.0))
    2.0
    """
    if x is None and y is None:
        return as_array(condition, "where").nonzero(size=size, fill_value=fill_value)
    if x is None or y is None or size is not None or fill_value is not None:
        raise ShapeError(
            "where: give both branches, or neither.\nsize and fill_value go with neither."
        )
    operands = [converted(condition, BOOL, "where"), *promote("where", (x, y))]
    shape = common_shape("where", [operand.shape for operand in operands])
    return apply("select", *(broadcast(operand, shape) for operand in operands))
