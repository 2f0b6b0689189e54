"""Polynomials, each a vector of coefficients with the highest power first."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_int
from plax._core.concrete import value_of
from plax._core.half_precision import promote_widened, rounded, widened
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, common_shape, promote
from plax.errors import ArgumentError, ShapeError
from plax.numpy._along import check_vector, unlisted
from plax.numpy._convolve import convolve
from plax.numpy._filled import zeros
from plax.numpy._logic import where
from plax.numpy._shapes import atleast_1d

__all__ = [
    "polyadd",
    "polyder",
    "polydiv",
    "polyint",
    "polymul",
    "polysub",
    "polyval",
    "vander",
]

# Horner's rule is written out up to this many coefficients, and is a loop beyond.
_MAX_UNROLLED = 64


def as_polynomials(name: str, given: Sequence[Any], at_least: str = "f") -> list[Array]:
    vectors = [atleast_1d(x) for x in promote(name, [*map(unlisted, given)], at_least)]
    for x in vectors:
        check_vector(x, name, "a polynomial")
    return vectors


def as_count(value: Any, name: str, role: str) -> int:
    count = as_int(value, name)
    if count < 0:
        raise ArgumentError(f"{name}: {role} must not be negative, got {count}.")
    return count


def zero_padded(p: Array, before: int, after: int = 0) -> Array:
    return lax.pad(p, False, [(before, after, 0)])


def without_leading_zeros(p: Array, name: str, option: str, tolerance: float = 0) -> Array:
    """`p` without its leading zeros, but with at least one coefficient."""
    remedy = f"The size of the result depends on it: pass {option}=False"
    is_leading = value_of(abs(p[:-1]) <= tolerance, name, remedy=remedy)
    return p[int(is_leading.cumprod().sum()) :]


def _padded_alike(name: str, a1: ArrayLike, a2: ArrayLike) -> list[Array]:
    pair = as_polynomials(name, (a1, a2), "b")
    return [zero_padded(p, max(map(len, pair)) - len(p)) for p in pair]


@operation
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials."""
    p, q = _padded_alike("polyadd", a1, a2)
    return p + q


@operation
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference of two polynomials."""
    p, q = _padded_alike("polysub", a1, a2)
    return p - q


@operation
def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials."""
    pair = [p if p.size else zero_padded(p, 1) for p in as_polynomials("polymul", (a1, a2))]
    if trim_leading_zeros:
        pair = [without_leading_zeros(p, "polymul", "trim_leading_zeros") for p in pair]
    return convolve(pair[0], pair[1])


@operation
def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient and the remainder, which is as long as `u` unless it is trimmed."""
    given = as_polynomials("polydiv", (u, v))
    (remainder, divisor), dtype = map(widened, given), given[0].dtype
    if divisor.size == 0:
        raise ShapeError("polydiv: the divisor has no coefficients.")
    terms = []
    while len(remainder) >= len(divisor):
        terms.append(remainder[:1] / divisor[0])
        remainder = remainder[1:] - zero_padded(
            terms[-1] * divisor[1:], 0, len(remainder) - len(divisor)
        )
    quotient = lax.concatenate(terms or [zeros(1, remainder.dtype)], 0)
    remainder = zero_padded(remainder, len(terms))
    if trim_leading_zeros:
        rounding = math.sqrt(ml_dtypes.finfo(dtype).eps)
        remainder = without_leading_zeros(remainder, "polydiv", "trim_leading_zeros", rounding)
    return rounded(quotient, dtype), rounded(remainder, dtype)


@operation
def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The `m`th derivative of a polynomial."""
    (given,) = as_polynomials("polyder", [p])
    result = widened(given)
    for _ in range(min(as_count(m, "polyder", "m"), result.size)):
        result = result[:-1] * lax.iota(result.dtype, result.size)[:0:-1]
    return rounded(result, given.dtype)


@operation
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The `m`th antiderivative of a polynomial, with one constant `k` or one for each turn."""
    given = as_polynomials("polyint", [p, 0 if k is None else k])
    result, constants = map(widened, given)
    count = as_count(m, "polyint", "m")
    if constants.size not in (1, count):
        raise ShapeError(f"polyint: k must have 1 or {count} elements, got {constants.type}.")
    for i in range(count):
        powers = result.size - lax.iota(result.dtype, result.size)
        result = lax.concatenate([result / powers, constants[i % constants.size, None]], 0)
    return rounded(result, given[0].dtype)


@operation
def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    """The polynomial at `x`. Further axes of `p` broadcast with `x`.

    >>> import plax.numpy as np
    >>> print(np.polyval(np.array([1, 0, -2]), np.arange(3)))
    [-2 -1  2]
    """
    (coefficients, at), dtype = promote_widened("polyval", (unlisted(p), x), "b")
    shape = common_shape("polyval", [coefficients.shape[1:], at.shape])
    if len(coefficients) == 0:
        return zeros(shape, dtype)
    value = cast(broadcast(coefficients[0], shape), at.dtype)
    if len(coefficients) > _MAX_UNROLLED:
        value, _ = lax.scan(lambda y, c: (y * at + c, None), value, coefficients[1:], unroll=unroll)
    else:
        for coefficient in coefficients[1:]:
            value = value * at + coefficient
    return rounded(value, dtype)


@operation
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:  # noqa: N803
    """A row for each element, with its first `N` powers: the highest first unless `increasing`."""
    (points,) = promote("vander", [x], "i")
    check_vector(points, "vander", "x")
    count = points.size if N is None else as_count(N, "vander", "N")
    factors = where(lax.iota("int32", count) == 0, 1, cast(points, points.dtype)[:, None])
    rising = lax.cumprod(factors, 1)
    return rising if increasing else lax.rev(rising, [1])
