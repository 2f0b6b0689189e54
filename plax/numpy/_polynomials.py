"""Polynomials, each a vector of coefficients with the highest power first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from plax import lax
from plax._base.options import options
from plax._core.array import Array, ArrayLike
from plax._core.concrete import value_of
from plax._core.half_precision import promote_widened, rounded, widened
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, common_shape, promote
from plax._core.static_arguments import as_int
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
    """Vectors of coefficients in one dtype, whose kind is `at_least` or higher."""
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
    """Two polynomials in one dtype, with leading zeros added to the shorter."""
    pair = as_polynomials(name, (a1, a2), "b")
    return [zero_padded(p, max(map(len, pair)) - len(p)) for p in pair]


@operation
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Add two polynomials.

    Args:
        a1, a2: Vectors of coefficients, highest power first. Their lengths may differ.

    Returns:
        The coefficients of the sum, as many as the longer has. Leading zeros are kept.
    """
    p, q = _padded_alike("polyadd", a1, a2)
    return p + q


@operation
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Subtract one polynomial from another.

    Args:
        a1, a2: Vectors of coefficients, highest power first. Their lengths may differ.

    Returns:
        The coefficients of `a1 - a2`, as many as the longer has. Leading zeros are kept.
    """
    p, q = _padded_alike("polysub", a1, a2)
    return p - q


@operation
def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """Multiply two polynomials.

    Args:
        a1, a2: Vectors of coefficients, highest power first.
        trim_leading_zeros: Whether to drop the leading zeros of both first, as NumPy does. The
            coefficients must then be static under `jit`.

    Returns:
        The `len(a1) + len(a2) - 1` coefficients of the product, as floats.

    Examples:
        >>> import plax.numpy as np
        >>> np.polymul(np.array([1, 1]), np.array([1, -1]))
        Array([ 1.,  0., -1.], dtype=float32)
    """
    pair = [p if p.size else zero_padded(p, 1) for p in as_polynomials("polymul", (a1, a2))]
    if trim_leading_zeros:
        pair = [without_leading_zeros(p, "polymul", "trim_leading_zeros") for p in pair]
    return convolve(pair[0], pair[1])


@operation
def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """Divide one polynomial by another, with a remainder.

    Args:
        u: The dividend: a vector of coefficients, highest power first.
        v: The divisor, whose first coefficient must not be zero.
        trim_leading_zeros: Whether to drop those leading coefficients of the remainder that are
            near zero, up to the square root of the dtype's epsilon. The coefficients must then be
            static under `jit`.

    Returns:
        The quotient and the remainder, as floats. Unless it is trimmed, the remainder is as long as
        `u`.

    Examples:
        >>> import plax.numpy as np
        >>> print(*np.polydiv(np.array([1, 0, 1]), np.array([1, -1])))
        [1. 1.] [0. 0. 2.]
    """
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
    """Differentiate a polynomial.

    Args:
        p: A vector of coefficients, highest power first.
        m: The order of the derivative, 0 or more. Static under `jit`.

    Returns:
        The coefficients of the derivative, as floats: `m` fewer than `p` has, or none.
    """
    (given,) = as_polynomials("polyder", [p])
    result = widened(given)
    for _ in range(min(as_count(m, "polyder", "m"), result.size)):
        result = result[:-1] * lax.iota(result.dtype, result.size)[:0:-1]
    return rounded(result, given.dtype)


@operation
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """Integrate a polynomial.

    Args:
        p: A vector of coefficients, highest power first.
        m: How many times to integrate, 0 or more. Static under `jit`.
        k: The constant of integration: one for every time, or `m` of them in the order in which
            they are used. By default 0.

    Returns:
        The coefficients of the antiderivative, as floats: `m` more than `p` has.
    """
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
    """Evaluate a polynomial, by Horner's rule.

    Args:
        p: The coefficients, highest power first, along the first axis. Any further axes hold
            several polynomials, and broadcast with `x`.
        x: The points at which to evaluate it.
        unroll: How many steps each iteration of the loop takes, for more than 64 coefficients. With
            fewer there is no loop. It affects only speed.

    Returns:
        An array in the common dtype of `p` and `x`, and in the shape to which `p[0]` and `x`
        broadcast.

    Examples:
        >>> import plax.numpy as np
        >>> np.polyval(np.array([1, 0, -2]), np.arange(3))
        Array([-2, -1,  2], dtype=int32)
    """
    (coefficients, at), dtype = promote_widened("polyval", (unlisted(p), x), "b")
    shape = common_shape("polyval", [coefficients.shape[1:], at.shape])
    if len(coefficients) == 0:
        return zeros(shape, dtype)
    value = cast(broadcast(coefficients[0], shape), at.dtype)
    if len(coefficients) > _MAX_UNROLLED or options.has_varying_sizes:
        value, _ = lax.scan(lambda y, c: (y * at + c, None), value, coefficients[1:], unroll=unroll)
    else:
        for coefficient in coefficients[1:]:
            value = value * at + coefficient
    return rounded(value, dtype)


@operation
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:  # noqa: N803
    """The Vandermonde matrix, in which each row has the powers of one number.

    Args:
        x: A vector of those numbers.
        N: How many powers, from the 0th; by default `len(x)`. Static under `jit`.
        increasing: Whether the 0th power comes first. By default it comes last.

    Returns:
        A matrix of shape `(len(x), N)`. Integers stay integers.

    Examples:
        >>> import plax.numpy as np
        >>> np.vander(np.array([2, 3]), 3)
        Array([[4, 2, 1],
               [9, 3, 1]], dtype=int32)
    """
    (points,) = promote("vander", [x], "i")
    check_vector(points, "vander", "x")
    count = points.size if N is None else as_count(N, "vander", "N")
    factors = where(lax.iota("int32", count) == 0, 1, cast(points, points.dtype)[:, None])
    rising = lax.cumprod(factors, 1)
    return rising if increasing else lax.rev(rising, [1])
