"""Comparing, testing and choosing, element by element."""

from __future__ import annotations

import math
import operator
from typing import Any, overload

import numpy as np

from plax._base.options import options, watching
from plax._core.array import Array, ArrayLike, from_literal
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.dtypes import kind_of, of_kind
from plax._core.half_precision import widened
from plax._core.operation import operation
from plax._core.promotion import (
    align,
    broadcast,
    cast,
    check_mixing,
    common_shape,
    converted,
    promote,
    promotion_of,
)
from plax._core.strict_promotion import check_strictly
from plax._sharding.keywords import refuse_out
from plax.errors import ShapeError
from plax.numpy._builtin_ufuncs import as_ufunc
from plax.numpy._elementwise import as_floats
from txpr.types import BITS, BOOL, INTEGER, accumulator, bounds

__all__ = [
    "equal", "greater", "greater_equal", "isclose", "iscomplex", "isfinite", "isinf", "isnan",
    "isneginf", "isposinf", "isreal", "less", "less_equal", "logical_and", "logical_not",
    "logical_or", "logical_xor", "not_equal", "where",
]  # fmt: skip


def _is_integral(value: object) -> bool:
    """Whether `value` is a Python int, or an array of integers or bools."""
    dtype = getattr(value, "dtype", None)
    return type(value) is int or (isinstance(dtype, np.dtype) and kind_of(dtype) in BITS)


def _compare_integers(name: str, primitive: str, x1: Any, x2: Any) -> Array:
    """Compare integers by value, even where promoting them would wrap or raise."""
    compare = getattr(operator, primitive)
    if type(x1) is int and type(x2) is int:
        return as_array(compare(x1, x2), name)
    operands: list[Any] = [v if type(v) is int else as_array(v, name, INTEGER) for v in (x1, x2)]
    x, y = operands
    if watching.is_on and options.strict_operation == name:
        check_strictly(name, [promotion_of([x]), promotion_of([y])])
    if not (isinstance(x, Array) and isinstance(y, Array)):
        array, number = (x, y) if isinstance(x, Array) else (y, x)
        least, greatest = bounds(array.dtype)
        if least <= number <= greatest:
            return apply(primitive, *align(name, (x, y)))
        # The number is out of the dtype's range, so every element compares with it as 0 does.
        answer = compare(0, number) if array is x else compare(number, 0)
        return from_literal(array.type.with_dtype(BOOL), answer)
    if {x.type.kind, y.type.kind} != {"i", "u"}:
        dtype = np.promote_types(accumulator(x.dtype), accumulator(y.dtype))
        return apply(primitive, *align(name, (cast(x, dtype), cast(y, dtype))))
    unsigned = of_kind("u", 8 in (x.itemsize, y.itemsize))
    as_unsigned = apply(primitive, *align(name, (cast(x, unsigned), cast(y, unsigned))))
    signed, if_negative = (x, compare(-1, 0)) if x.type.kind == "i" else (y, compare(0, -1))
    return where(signed < 0, if_negative, as_unsigned)


@operation
def equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether each pair of elements is equal, as `x1 == x2` gives.

    Args:
        x1, x2: The values to compare, which are broadcast together. Integers compare by value,
            whatever their dtypes.

    Returns:
        A bool array of the broadcast shape. NaN equals nothing, not even itself.
    """
    if _is_integral(x1) and _is_integral(x2):
        return _compare_integers("equal", "eq", x1, x2)
    return apply("eq", *align("equal", (x1, x2)))


@operation
def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether each pair of elements differs, as `x1 != x2` gives.

    Args:
        x1, x2: The values to compare, which are broadcast together. Integers compare by value,
            whatever their dtypes.

    Returns:
        A bool array of the broadcast shape, which is true where either is NaN.
    """
    if _is_integral(x1) and _is_integral(x2):
        return _compare_integers("not_equal", "ne", x1, x2)
    return apply("ne", *align("not_equal", (x1, x2)))


@operation
def less(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether `x1 < x2`, element by element.

    Args:
        x1, x2: The values to compare, which are broadcast together. Integers compare by value,
            whatever their dtypes, and complex numbers by their real parts first.

    Returns:
        A bool array of the broadcast shape, which is false where either is NaN.

    Examples:
        >>> import plax.numpy as np
        >>> np.less(np.array([-1, 1], np.int32), np.array(0, np.uint32))
        Array([ True, False], dtype=bool)
    """
    if _is_integral(x1) and _is_integral(x2):
        return _compare_integers("less", "lt", x1, x2)
    return apply("lt", *align("less", (x1, x2)))


@operation
def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether `x1 <= x2`, element by element.

    Args:
        x1, x2: The values to compare, which are broadcast together. Integers compare by value,
            whatever their dtypes, and complex numbers by their real parts first.

    Returns:
        A bool array of the broadcast shape, which is false where either is NaN.
    """
    if _is_integral(x1) and _is_integral(x2):
        return _compare_integers("less_equal", "le", x1, x2)
    return apply("le", *align("less_equal", (x1, x2)))


@operation
def greater(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether `x1 > x2`, element by element.

    Args:
        x1, x2: The values to compare, which are broadcast together. Integers compare by value,
            whatever their dtypes, and complex numbers by their real parts first.

    Returns:
        A bool array of the broadcast shape, which is false where either is NaN.
    """
    if _is_integral(x1) and _is_integral(x2):
        return _compare_integers("greater", "gt", x1, x2)
    return apply("gt", *align("greater", (x1, x2)))


@operation
def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether `x1 >= x2`, element by element.

    Args:
        x1, x2: The values to compare, which are broadcast together. Integers compare by value,
            whatever their dtypes, and complex numbers by their real parts first.

    Returns:
        A bool array of the broadcast shape, which is false where either is NaN.
    """
    if _is_integral(x1) and _is_integral(x2):
        return _compare_integers("greater_equal", "ge", x1, x2)
    return apply("ge", *align("greater_equal", (x1, x2)))


def _truths(name: str, x1: ArrayLike, x2: ArrayLike) -> list[Array]:
    """Whether each element of two operands is nonzero, as arrays of one shape."""
    check_mixing(name, (x1, x2))
    return align(name, (converted(x1, BOOL, name), converted(x2, BOOL, name)))


@as_ufunc
def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether both elements of each pair are true. It is a `ufunc`.

    Use it, or `&` on bools, where Python's `and` would need the truth of a whole array.

    Args:
        x1, x2: Arrays of any dtype, which are broadcast together. Whatever is not zero is true.

    Returns:
        A bool array of the broadcast shape.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.arange(5)
        >>> np.logical_and(x > 0, x < 3)
        Array([False,  True,  True, False, False], dtype=bool)
    """
    return apply("and", *_truths("logical_and", x1, x2))


@as_ufunc
def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether at least one element of each pair is true. It is a `ufunc`.

    Args:
        x1, x2: Arrays of any dtype, which are broadcast together. Whatever is not zero is true.

    Returns:
        A bool array of the broadcast shape.
    """
    return apply("or", *_truths("logical_or", x1, x2))


@as_ufunc
def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Whether exactly one element of each pair is true. It is a `ufunc`.

    Args:
        x1, x2: Arrays of any dtype, which are broadcast together. Whatever is not zero is true.

    Returns:
        A bool array of the broadcast shape.
    """
    return apply("xor", *_truths("logical_xor", x1, x2))


@operation
def logical_not(x: ArrayLike, /) -> Array:
    """Whether each element is false.

    Args:
        x: An array of any dtype. Whatever is not zero is true, NaN included.

    Returns:
        A bool array with the shape of `x`.

    Examples:
        >>> import plax.numpy as np
        >>> np.logical_not(np.array([0, 1, 2]))
        Array([ True, False, False], dtype=bool)
    """
    return apply("not", converted(x, BOOL, "logical_not"))


@operation
def isnan(x: ArrayLike, /) -> Array:
    """Whether each element is NaN, which `x == nan` cannot tell.

    Args:
        x: Numbers of any dtype. A complex one is NaN if either part is.

    Returns:
        A bool array with the shape of `x`.

    Examples:
        >>> import plax.numpy as np
        >>> np.isnan(np.array([1.0, np.nan, np.inf]))
        Array([False,  True, False], dtype=bool)
    """
    array = as_array(x, "isnan")
    return array != array


@operation
def isinf(x: ArrayLike, /) -> Array:
    """Whether each element is infinite, of either sign.

    Args:
        x: Numbers of any dtype. A complex one is infinite if either part is.

    Returns:
        A bool array with the shape of `x`.

    Examples:
        >>> import plax.numpy as np
        >>> np.isinf(np.array([1.0, np.nan, -np.inf]))
        Array([False, False,  True], dtype=bool)
    """
    (array,) = promote("isinf", (x,), "f")
    if array.type.kind == "c":
        return isinf(apply("real", array)) | isinf(apply("imag", array))
    return abs(array) == math.inf


@operation
def isfinite(x: ArrayLike, /) -> Array:
    """Whether each element is neither infinite nor NaN.

    Args:
        x: Numbers of any dtype. A complex one is finite if both parts are.

    Returns:
        A bool array with the shape of `x`.

    Examples:
        >>> import plax.numpy as np
        >>> np.isfinite(np.array([1.0, np.nan, np.inf]))
        Array([ True, False, False], dtype=bool)
    """
    (array,) = promote("isfinite", (x,), "f")
    if array.type.kind == "c":
        return isfinite(array.real) & isfinite(array.imag)
    return apply("is_finite", array)


@operation
def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is positive infinity.

    Args:
        x: Real numbers. Complex ones are refused.
        out: Must be None. plax does not write results into existing arrays.

    Returns:
        A bool array with the shape of `x`.
    """
    refuse_out("isposinf", out)
    return as_floats("isposinf", x)[0] == math.inf


@operation
def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is negative infinity.

    Args:
        x: Real numbers. Complex ones are refused.
        out: Must be None. plax does not write results into existing arrays.

    Returns:
        A bool array with the shape of `x`.
    """
    refuse_out("isneginf", out)
    return as_floats("isneginf", x)[0] == -math.inf


@operation
def isreal(x: ArrayLike) -> Array:
    """Whether the imaginary part of each element is zero. To ask about the dtype, use `isrealobj`.

    Args:
        x: Numbers of any dtype.

    Returns:
        A bool array with the shape of `x`.
    """
    return equal(as_array(x, "isreal").imag, 0)


@operation
def iscomplex(x: ArrayLike) -> Array:
    """Whether each element has an imaginary part other than zero. To ask about the dtype, use
    `iscomplexobj`.

    Args:
        x: Numbers of any dtype.

    Returns:
        A bool array with the shape of `x`.
    """
    return not_equal(as_array(x, "iscomplex").imag, 0)


@operation
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Whether each pair of elements is equal within a tolerance: `|a - b| <= atol + rtol * |b|`.

    Args:
        a: The values to check.
        b: The values to check against. The two are broadcast together.
        rtol: The tolerance as a fraction of `|b|`.
        atol: The absolute tolerance, which decides near zero.
        equal_nan: Whether NaN is close to NaN.

    Returns:
        A bool array of the broadcast shape. An infinity is close only to itself.

    Examples:
        >>> import plax.numpy as np
        >>> np.isclose(np.array([1000.001, 0.001]), np.array([1000.0, 0.0]))
        Array([ True, False], dtype=bool)
    """
    x, y = align("isclose", (a, b), "i")
    if x.type.kind == "k":
        return x == y
    if x.type.kind in INTEGER:  # which floats may not tell apart
        x, y = widened(x), widened(y)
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
    """Choose each element from `x` where `condition` is true, and from `y` where it is false.

    This is the elementwise `if`, and works on traced values. Both `x` and `y` are computed in full.
    The one that is not chosen adds nothing to the gradient, even where it is NaN, unless the NaN
    has come through a matrix product, an index array or a dynamic slice.

    With `condition` alone, it is `nonzero(condition)`.

    Args:
        condition: An array of any dtype. Whatever is not zero is true.
        x, y: The values to choose between. They are promoted to one dtype, and broadcast together
            with `condition`. Give both or neither.
        size: Only without `x` and `y`: how many indices to give. `jit` needs it, as the count would
            otherwise depend on the values.
        fill_value: Only with `size`: the index that pads the result if too few are true. It is 0 by
            default.

    Returns:
        An array of the broadcast shape. Without `x` and `y`, a tuple with the indices of the true
        elements along each axis.

    Examples:
        >>> import plax, plax.numpy as np
        >>> x = np.array([-2, 0, 3])
        >>> np.where(x > 0, x, 10 * x)
        Array([-20,   0,   3], dtype=int32)
        >>> np.where(x != 0)
        (Array([0, 2], dtype=int32),)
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
