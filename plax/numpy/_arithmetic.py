"""Elementwise arithmetic, which promotes and broadcasts."""

import math
from collections.abc import Callable
from typing import Any

from plax import lax
from plax._array import Array, ArrayLike, from_literal
from plax._boundary import public, published
from plax._dispatch import apply
from plax._entry import as_array, as_int
from plax._promotion import align, cast, promote
from plax._transforms.custom import custom_jvp
from plax.numpy._logic import isfinite, where
from txpr.types import BITS, BOOL, INTEGER, accumulator

__all__ = [
    "abs",
    "absolute",
    "add",
    "arctan2",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "clip",
    "cos",
    "divide",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "imag",
    "invert",
    "left_shift",
    "log",
    "log1p",
    "logaddexp",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "power",
    "real",
    "remainder",
    "right_shift",
    "round",
    "sign",
    "sin",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
]


def _unary(name: str, primitive: str, summary: str, at_least: str = "f") -> Callable[..., Array]:
    def function(x: ArrayLike, /) -> Array:
        return apply(primitive, *promote(name, (x,), at_least))

    return published(function, name, summary)


def _unless(kinds: str, name: str, primitive: str, summary: str) -> Callable[..., Array]:
    """A function that leaves arrays of some kinds as they are."""

    def function(x: ArrayLike, /) -> Array:
        array = as_array(x, name)
        return array if array._type.kind in kinds else apply(primitive, array)

    return published(function, name, summary)


def _binary(
    name: str, primitive: str, summary: str, at_least: str = "b", on_bool: str = ""
) -> Callable[..., Array]:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        x, y = align(name, (x1, x2), at_least)
        return apply(on_bool if on_bool and x._type.dtype is BOOL else primitive, x, y)

    return published(function, name, summary)


negative = _unary("negative", "neg", "`-x`.", "b")
exp = _unary("exp", "exp", "`e**x`.")
expm1 = _unary("expm1", "expm1", "`e**x - 1`, accurate near 0.")
log = _unary("log", "log", "The natural logarithm.")
log1p = _unary("log1p", "log1p", "`log(1 + x)`, accurate near 0.")
sqrt = _unary("sqrt", "sqrt", "The square root.")
sin = _unary("sin", "sin", "The sine.")
cos = _unary("cos", "cos", "The cosine.")
tan = _unary("tan", "tan", "The tangent.")
tanh = _unary("tanh", "tanh", "The hyperbolic tangent.")

absolute = _unless("bu", "absolute", "abs", "The absolute value.")
floor = _unless(BITS, "floor", "floor", "Round down.")
ceil = _unless(BITS, "ceil", "ceil", "Round up.")
real = _unless("biuf", "real", "real", "The real part.")

add = _binary("add", "add", "`x1 + x2`.", on_bool="or")
subtract = _binary("subtract", "sub", "`x1 - x2`.")
multiply = _binary("multiply", "mul", "`x1 * x2`.", on_bool="and")
divide = _binary("divide", "div", "`x1 / x2`.", "f")
maximum = _binary("maximum", "max", "The greater, or NaN if either is.")
minimum = _binary("minimum", "min", "The lesser, or NaN if either is.")
arctan2 = _binary("arctan2", "atan2", "The angle of the point `(x2, x1)`.", "f")
bitwise_and = _binary("bitwise_and", "and", "`x1 & x2`.")
bitwise_or = _binary("bitwise_or", "or", "`x1 | x2`.")
bitwise_xor = _binary("bitwise_xor", "xor", "`x1 ^ x2`.")
left_shift = _binary("left_shift", "shift_left", "`x1 << x2`.", "i")
invert = _unary("invert", "not", "`~x`.", "b")


@public
def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >> x2`."""
    x, y = align("right_shift", (x1, x2), "i")
    return apply("shift_right_arithmetic" if x._type.kind == "i" else "shift_right_logical", x, y)


@public
def imag(x: ArrayLike, /) -> Array:
    """The imaginary part."""
    array = as_array(x, "imag")
    return (
        apply("imag", array)
        if array._type.kind == "c"
        else from_literal(array._type, 0, array._weak)
    )


@public
def sign(x: ArrayLike, /) -> Array:
    """-1, 1, or `x` itself if it is zero or NaN."""
    array = as_array(x, "sign")
    return minimum(array, 1) if array._type.kind == "u" else apply("sign", array)


@public
def round(a: ArrayLike, decimals: int = 0) -> Array:
    """Round to a number of decimal places. A half goes to the even neighbour."""
    x, decimals = as_array(a, "round"), as_int(decimals, "round")
    if x._type.kind in BITS:
        return x if decimals >= 0 else _nearest_multiple(x, 10**-decimals)
    if decimals == 0:
        return apply("round", x, ties="even")
    wide, scale = cast(x, accumulator(x.dtype)), 10.0 ** abs(decimals)
    if decimals < 0:
        return cast(where(abs(wide) < scale / 2, 0, round(wide / scale) * scale), x.dtype, x._weak)
    # A number too large to scale has no such decimal places.
    rounded = where(isfinite(wide * scale), round(wide * scale) / scale, wide)
    return cast(rounded, x.dtype, x._weak)


def _nearest_multiple(x: Array, step: int) -> Array:
    below, past = x // step, x % step
    is_nearer_above = (past > step - past) | ((past == step - past) & (below % 2 == 1))
    return (below + is_nearer_above) * step


@public
def square(x: ArrayLike, /) -> Array:
    """`x * x`."""
    return power(x, 2)


@public
def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`."""
    if type(x2) is int and abs(x2) < 2**31:
        return lax.integer_pow(promote("power", (x1,), "i")[0], x2)
    return apply("pow", *align("power", (x1, x2), "i"))


def _floored(name: str, x1: ArrayLike, x2: ArrayLike) -> tuple[Array, Array, Array, Array]:
    """The operands, their truncated remainder, and where flooring differs from truncating."""
    x, y = align(name, (x1, x2), "i")
    left = apply("rem", x, y)
    return x, y, left, (left != 0) & ((left < 0) != (y < 0))


@public
def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 % x2`, which has the sign of `x2`. An integer's remainder by zero is zero."""
    _, y, left, is_across = _floored("remainder", x1, x2)
    result = where(is_across, left + y, left)
    return where(y == 0, 0, result) if y._type.kind in INTEGER else result


@public
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 // x2`. It is built from the remainder, since `floor(x1 / x2)` rounds twice."""
    x, y, left, is_across = _floored("floor_divide", x1, x2)
    if x._type.kind in INTEGER:
        quotient = apply("div", x, y)
    else:
        quotient = where(y == 0, floor(x / y), round((x - left) / y))
        is_across &= y != 0
    return where(is_across, quotient - 1, quotient)


@public
def clip(arr: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Limit to the range from `min` to `max`, either of which may be None."""
    limits = [(f, limit) for f, limit in ((maximum, min), (minimum, max)) if limit is not None]
    x, *bounds = promote("clip", [arr, *(limit for _, limit in limits)])
    for (function, _), bound in zip(limits, bounds, strict=True):
        x = function(x, bound)
    return x


def _gap(x: Array, y: Array) -> Array:
    """`x - y`, taken as 0 between equal infinities."""
    return where((x == y) & (absolute(x) == math.inf), 0, x - y)


@custom_jvp
def _logaddexp(x: Array, y: Array) -> Array:
    return maximum(x, y) + log1p(exp(-absolute(_gap(x, y))))


@_logaddexp.defjvp
def _logaddexp_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The formula has a kink where x == y, and the function does not.
    gap = _gap(*primals)
    return _logaddexp(*primals), tangents[0] * lax.logistic(gap) + tangents[1] * lax.logistic(-gap)


@public
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    result: Array = _logaddexp(*align("logaddexp", (x1, x2), "f"))
    return result


abs, mod, true_divide = absolute, remainder, divide
