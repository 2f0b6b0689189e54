"""Elementwise arithmetic, which promotes and broadcasts."""

import builtins
import math
from collections.abc import Callable
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike, from_literal, with_weakness
from plax._core.coercion import as_array, as_int
from plax._core.dispatch import apply
from plax._core.half_precision import rounding_once
from plax._core.operation import operation
from plax._core.promotion import align, promote
from plax._core.replay import replayed
from plax._sharding.keywords import refuse_out
from plax._transforms.custom.jvp import custom_jvp
from plax.numpy._builtin_ufuncs import as_ufunc
from plax.numpy._elementwise import binary, by_parts, named, unary, unless
from plax.numpy._logic import isfinite, isnan, where
from txpr.primitives.checks import check_kind
from txpr.types import BITS, FLOAT, INTEGER, ORDERED, REAL, bounds

__all__ = [
    "abs", "absolute", "add", "arctan2", "around", "atan2", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil",
    "clip", "conj", "conjugate", "cos", "divide", "divmod", "exp", "expm1", "float_power", "floor",
    "floor_divide", "fmod", "imag", "invert", "left_shift", "log", "log1p", "logaddexp",
    "logaddexp2", "maximum", "minimum", "mod", "multiply", "negative", "positive", "pow", "power",
    "real", "reciprocal", "remainder", "right_shift", "round", "sign", "sin", "sqrt", "square",
    "subtract", "tan", "tanh", "true_divide",
]  # fmt: skip


negative = as_ufunc(unary("negative", "neg", "`-x`.", "b"))
exp = unary("exp", "exp", "`e**x`.")
expm1 = unary("expm1", "expm1", "`e**x - 1`, accurate near 0.")
log = unary("log", "log", "The natural logarithm.")
log1p = unary("log1p", "log1p", "`log(1 + x)`, accurate near 0.")
sqrt = unary("sqrt", "sqrt", "The square root.")
sin = unary("sin", "sin", "The sine.")
cos = unary("cos", "cos", "The cosine.")
tan = unary("tan", "tan", "The tangent.")
tanh = unary("tanh", "tanh", "The hyperbolic tangent.")

absolute = unless("bu", "absolute", "abs", "The absolute value.")
floor = unless(BITS, "floor", "floor", "Round down.")
ceil = unless(BITS, "ceil", "ceil", "Round up.")
real = unless("biuf", "real", "real", "The real part.")
conjugate = unless("biuf", "conjugate", "conj", "The complex conjugate.")
sign = unary("sign", "sign", "`x / abs(x)`, or `x` itself if it is zero.", "b")

add = as_ufunc(binary("add", "add", "`x1 + x2`.", on_bool="or"))
subtract = as_ufunc(binary("subtract", "sub", "`x1 - x2`."))
multiply = as_ufunc(binary("multiply", "mul", "`x1 * x2`.", on_bool="and"))
divide = binary("divide", "div", "`x1 / x2`.", "f")
remainder = binary("remainder", "mod", "`x1 % x2`, which has the sign of `x2`.", "i")
float_power = binary("float_power", "pow", "`x1 ** x2`, in floats even for integers.", "f")
maximum = as_ufunc(binary("maximum", "max", "The greater, or NaN if either is."))
minimum = as_ufunc(binary("minimum", "min", "The lesser, or NaN if either is."))
arctan2 = binary("arctan2", "atan2", "The angle of the point `(x2, x1)`.", "f")
bitwise_and = as_ufunc(binary("bitwise_and", "and", "`x1 & x2`."))
bitwise_or = as_ufunc(binary("bitwise_or", "or", "`x1 | x2`."))
bitwise_xor = as_ufunc(binary("bitwise_xor", "xor", "`x1 ^ x2`."))
left_shift = binary("left_shift", "shift_left", "`x1 << x2`.", "i")
invert = unary("invert", "not", "`~x`.", "b")


@operation
def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 >> x2`."""
    x, y = align("right_shift", (x1, x2), "i")
    return apply("shift_right_arithmetic" if x.type.kind == "i" else "shift_right_logical", x, y)


@operation
def positive(x: ArrayLike, /) -> Array:
    """`+x`."""
    return as_array(x, "positive")


@operation
def imag(val: ArrayLike, /) -> Array:
    """The imaginary part."""
    x = as_array(val, "imag")
    if x.type.kind != "c":
        return from_literal(x.type, 0, x.weak_type)
    return with_weakness(apply("imag", x), x.weak_type)


@operation
def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Round to a number of decimal places. A half goes to the even neighbour."""
    refuse_out("round", out)
    x, decimals = as_array(a, "round"), as_int(decimals, "round")
    if x.type.kind in BITS:
        return x if decimals >= 0 else _nearest_multiple(x, 10**-decimals)
    if decimals == 0:
        return by_parts(lambda part: apply("round", part, ties="even"), x)
    return by_parts(lambda part: rounding_once(lambda v: _to_places(v, decimals), part), x)


def _to_places(x: Array, decimals: int) -> Array:
    scale = float(f"1e{builtins.abs(decimals)}")
    if decimals < 0:
        whole = round(x / scale)
        return where(whole == 0, whole, where(isfinite(x), whole * scale, x))
    # A number too large to scale has no such decimal places.
    return where(isfinite(x * scale), round(x * scale) / scale, x)


def _nearest_multiple(x: Array, step: int) -> Array:
    below, past = x // step, x % step
    is_nearer_above = (past > step - past) | ((past == step - past) & (below % 2 == 1))
    return (below + is_nearer_above) * step


@operation
def square(x: ArrayLike, /) -> Array:
    """`x * x`."""
    return lax.square(*promote("square", (x,), "i"))


@operation
def reciprocal(x: ArrayLike, /) -> Array:
    """`1 / x`."""
    return apply("div", *align("reciprocal", (True, x), "f"))


@operation
def power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`."""
    if type(x2) is int and -(2**31) < x2 < 2**31:
        return lax.integer_pow(promote("power", (x1,), "i")[0], x2)
    return apply("pow", *align("power", (x1, x2), "i"))


@operation
def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The remainder that has the sign of `x1`. An integer's remainder by zero is zero."""
    x, y = align("fmod", (x1, x2), "i")
    return apply("rem", x, where(y == 0, 1, y) if y.type.kind in INTEGER else y)


def _is_across(left: Array, y: Array) -> Array:
    """From the truncated remainder by `y`: whether flooring differs from truncating."""
    return (left != 0) & ((left < 0) != (y < 0))


def _floor_divide_floats(x: Array, y: Array) -> Array:
    left, rough = apply("rem", x, y), floor(x / y)
    whole = round((x - left) / y)
    quotient = where(_is_across(left, y), whole - 1, whole)
    # The rough one knows the infinities, and the sign of a zero.
    return where(isnan(left) | (x == 0), rough, where(quotient == 0, 0, quotient))


@operation
def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 // x2`. It is built from the remainder, since `floor(x1 / x2)` rounds twice."""
    x, y = align("floor_divide", (x1, x2), "i")
    check_kind("floor_divide", x.type, REAL, "operands")
    if x.type.kind == FLOAT:
        return rounding_once(_floor_divide_floats, x, y)
    quotient = apply("div", x, y)
    return where(_is_across(apply("rem", x, y), y), quotient - 1, quotient)


@operation
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`x1 // x2` and `x1 % x2`."""
    x, y = align("divmod", (x1, x2), "i")
    return floor_divide(x, y), remainder(x, y)


@operation
@replayed
def clip(arr: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """Limit to the range from `min` to `max`, either of which may be None."""
    if type(arr) is Array and arr.type.kind in INTEGER:
        # A limit beyond the dtype's own is no limit, and need not fit.
        least, greatest = bounds(arr.dtype)
        min = least if type(min) is int and min < least else min
        max = greatest if type(max) is int and max > greatest else max
    steps = [(f, limit) for f, limit in ((maximum, min), (minimum, max)) if limit is not None]
    x, *limits = promote("clip", [arr, *(limit for _, limit in steps)])
    check_kind("clip", x.type, ORDERED, "operands")
    for (function, _), limit in zip(steps, limits, strict=True):
        x = function(x, limit)
    return x


def _gap(x: Array, y: Array) -> Array:
    """`x - y`, taken as 0 between equal infinities."""
    return where((x == y) & (absolute(x) == math.inf), 0, x - y)


def _log_of_sum(name: str, base: float, summary: str) -> Callable[..., Array]:
    def in_nats(x: Array) -> Array:
        return x if base == math.e else x * math.log(base)

    def from_nats(x: Array) -> Array:
        return x if base == math.e else x / math.log(base)

    @custom_jvp
    def log_of_sum(x: Array, y: Array) -> Array:
        larger = maximum(x, y)
        if x.type.kind == FLOAT:
            return larger + from_nats(log1p(exp(in_nats(-absolute(_gap(x, y))))))
        total = in_nats(larger) + log1p(exp(in_nats(_gap(minimum(x, y), larger))))
        return from_nats(total - round(total.imag / math.tau) * (math.tau * 1j))

    @log_of_sum.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
        # The formula has a kink where x == y, and the function does not.
        gap, (dx, dy) = in_nats(_gap(*primals)), tangents
        return log_of_sum(*primals), dx * lax.logistic(gap) + dy * lax.logistic(-gap)

    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        return rounding_once(log_of_sum, *align(name, (x1, x2), "f"))

    return named(function, name, f"{summary}, without overflow.")


logaddexp = as_ufunc(_log_of_sum("logaddexp", math.e, "`log(exp(x1) + exp(x2))`"))
logaddexp2 = as_ufunc(_log_of_sum("logaddexp2", 2, "`log2(2**x1 + 2**x2)`"))

abs, around, atan2, conj, mod, pow = absolute, round, arctan2, conjugate, remainder, power
bitwise_invert = bitwise_not = invert
bitwise_left_shift, bitwise_right_shift, true_divide = left_shift, right_shift, divide
