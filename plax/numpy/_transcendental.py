"""The less common smooth functions."""

import math
from collections.abc import Callable

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply
from plax._core.half_precision import rounding_once
from plax._core.operation import operation
from plax._core.promotion import promote
from plax.numpy._arithmetic import arctan2, log, round, sin
from plax.numpy._elementwise import as_floats, by_parts, named, unary
from plax.numpy._logic import where

__all__ = [
    "acos",
    "acosh",
    "angle",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cbrt",
    "cosh",
    "deg2rad",
    "degrees",
    "exp2",
    "hypot",
    "log2",
    "log10",
    "rad2deg",
    "radians",
    "sinc",
    "sinh",
]  # fmt: skip

arcsin = unary("arcsin", "asin", "The inverse sine.")
arccos = unary("arccos", "acos", "The inverse cosine.")
arctan = unary("arctan", "atan", "The inverse tangent.")
sinh = unary("sinh", "sinh", "The hyperbolic sine.")
cosh = unary("cosh", "cosh", "The hyperbolic cosine.")
arcsinh = unary("arcsinh", "asinh", "The inverse hyperbolic sine.")
arccosh = unary("arccosh", "acosh", "The inverse hyperbolic cosine.")
arctanh = unary("arctanh", "atanh", "The inverse hyperbolic tangent.")
cbrt = unary("cbrt", "cbrt", "The real cube root.")


def _logarithm(base: int) -> Callable[..., Array]:
    name = f"log{base}"

    def function(x: ArrayLike, /) -> Array:
        (array,) = promote(name, (x,), "f")
        if array.type.kind == "c":
            return by_parts(lambda part: part / math.log(base), log(array))
        return apply(name, array)

    return named(function, name, f"The logarithm to base {base}, exact for its powers.")


log2, log10 = _logarithm(2), _logarithm(10)


@operation
def exp2(x: ArrayLike, /) -> Array:
    """`2**x`, exact for a whole number."""
    return lax.exp2(*promote("exp2", (x,), "f"))


@operation
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow. Its gradient at the origin is zero."""
    return apply("hypot", *as_floats("hypot", x1, x2))


def _sinc(x: Array) -> Array:
    angle = x * math.pi
    # Near zero the derivatives of the quotient cancel to nothing, and those of the series do not.
    square = angle * angle
    series = 1 - square / (14 * 15)
    for n in range(12, 0, -2):
        series = 1 - square * series / (n * (n + 1))
    # Whole turns are taken off first, since rounding a large angle would lose its sine.
    turns = round(x.real)
    sine = sin((x - turns) * math.pi)
    return where(abs(angle) < 0.5, series, where(turns % 2 == 0, sine, -sine) / angle)


@operation
def sinc(x: ArrayLike, /) -> Array:
    """`sin(pi * x) / (pi * x)`, which is 1 at 0."""
    return rounding_once(_sinc, *promote("sinc", (x,), "f"))


@operation
def deg2rad(x: ArrayLike, /) -> Array:
    """Degrees as radians."""
    return rounding_once(lambda v: v * (math.pi / 180), *promote("deg2rad", (x,), "f"))


@operation
def rad2deg(x: ArrayLike, /) -> Array:
    """Radians as degrees."""
    return rounding_once(lambda v: v * (180 / math.pi), *promote("rad2deg", (x,), "f"))


@operation
def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The angle from the positive real axis, from -pi to pi, or in degrees."""
    (x,) = promote("angle", (z,), "f")
    turned = arctan2(x.imag, x.real)
    return rad2deg(turned) if deg else turned


asin, acos, atan, asinh, acosh, atanh = arcsin, arccos, arctan, arcsinh, arccosh, arctanh
radians, degrees = deg2rad, rad2deg
