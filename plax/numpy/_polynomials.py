"""Polynomials, each a vector of coefficients with the highest power first."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from plax import lax
from plax._array import Array, ArrayLike
from plax._concrete import value_of
from plax._dtypes import is_wide, of_kind
from plax._entry import as_array, as_int
from plax._operation import operation
from plax._promotion import broadcast, cast, common_shape, promote
from plax._widening import promote_widened, rounded, widened
from plax.errors import ArgumentError, ShapeError
from plax.numpy._along import check_vector, laid_along, unlisted
from plax.numpy._arithmetic import real, sqrt
from plax.numpy._convolve import convolve
from plax.numpy._filled import ones, zeros
from plax.numpy._logic import where
from plax.numpy._reductions import sum
from plax.numpy._shapes import atleast_1d, ravel
from plax.numpy._triangles import eye
from plax.numpy.linalg._decompositions import eigvals
from plax.numpy.linalg._rank import lstsq
from plax.numpy.linalg._solving import inv

__all__ = [
    "poly",
    "polyadd",
    "polyder",
    "polydiv",
    "polyfit",
    "polyint",
    "polymul",
    "polysub",
    "polyval",
    "roots",
    "vander",
]

# Horner's rule is written out up to this many coefficients, and is a loop beyond.
_MAX_UNROLLED = 64


def _vectors(name: str, given: Sequence[Any], at_least: str = "f") -> list[Array]:
    vectors = [atleast_1d(x) for x in promote(name, [*map(unlisted, given)], at_least)]
    for x in vectors:
        check_vector(x, name, "a polynomial")
    return vectors


def _count(value: Any, name: str, role: str) -> int:
    count = as_int(value, name)
    if count < 0:
        raise ArgumentError(f"{name}: {role} must not be negative, got {count}.")
    return count


def _padded(p: Array, before: int, after: int = 0) -> Array:
    return lax.pad(p, False, [(before, after, 0)])


def _trimmed(p: Array, name: str, option: str, tolerance: float = 0) -> Array:
    """`p` without its leading zeros, but with at least one coefficient."""
    remedy = f"The size of the result depends on it: pass {option}=False"
    is_leading = value_of(abs(p[:-1]) <= tolerance, name, remedy=remedy)
    return p[int(is_leading.cumprod().sum()) :]


def _of_one_size(name: str, a1: ArrayLike, a2: ArrayLike) -> list[Array]:
    pair = _vectors(name, (a1, a2), "b")
    return [_padded(p, max(map(len, pair)) - len(p)) for p in pair]


@operation
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum of two polynomials."""
    p, q = _of_one_size("polyadd", a1, a2)
    return p + q


@operation
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference of two polynomials."""
    p, q = _of_one_size("polysub", a1, a2)
    return p - q


@operation
def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product of two polynomials."""
    pair = [p if p.size else _padded(p, 1) for p in _vectors("polymul", (a1, a2))]
    if trim_leading_zeros:
        pair = [_trimmed(p, "polymul", "trim_leading_zeros") for p in pair]
    return convolve(pair[0], pair[1])


@operation
def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient and the remainder, which is as long as `u` unless it is trimmed."""
    given = _vectors("polydiv", (u, v))
    (left, divisor), dtype = map(widened, given), given[0].dtype
    if divisor.size == 0:
        raise ShapeError("polydiv: the divisor has no coefficients.")
    digits = []
    while len(left) >= len(divisor):
        digits.append(left[:1] / divisor[0])
        left = left[1:] - _padded(digits[-1] * divisor[1:], 0, len(left) - len(divisor))
    quotient = lax.concatenate(digits or [zeros(1, left.dtype)], 0)
    left = _padded(left, len(digits))
    if trim_leading_zeros:
        rounding = math.sqrt(ml_dtypes.finfo(dtype).eps)
        left = _trimmed(left, "polydiv", "trim_leading_zeros", rounding)
    return rounded(quotient, dtype), rounded(left, dtype)


@operation
def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The `m`th derivative of a polynomial."""
    (given,) = _vectors("polyder", [p])
    result = widened(given)
    for _ in range(min(_count(m, "polyder", "m"), result.size)):
        result = result[:-1] * lax.iota(result.dtype, result.size)[:0:-1]
    return rounded(result, given.dtype)


@operation
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The `m`th antiderivative of a polynomial, with one constant `k` or one for each turn."""
    given = _vectors("polyint", [p, 0 if k is None else k])
    result, constants = map(widened, given)
    turns = _count(m, "polyint", "m")
    if constants.size not in (1, turns):
        raise ShapeError(f"polyint: k must have 1 or {turns} elements, got {constants._type}.")
    for turn in range(turns):
        powers = result.size - lax.iota(result.dtype, result.size)
        result = lax.concatenate([result / powers, constants[turn % constants.size, None]], 0)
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
    count = points.size if N is None else _count(N, "vander", "N")
    factors = where(lax.iota("int32", count) == 0, 1, cast(points, points.dtype)[:, None])
    rising = lax.cumprod(factors, 1)
    return rising if increasing else lax.rev(rising, [1])


@operation
def poly(seq_of_zeros: ArrayLike) -> Array:
    """The polynomial that has the given roots, or the characteristic one of a square matrix."""
    (given,) = promote("poly", [unlisted(seq_of_zeros)], "f")
    is_matrix = given.ndim == 2 and given.shape[0] == given.shape[1] != 0
    if given.ndim > 1 and not is_matrix:
        raise ShapeError(f"poly: takes a vector or a square matrix, got {given._type}.")
    points = eigvals(given) if is_matrix else widened(ravel(given))
    result = ones(1 if points.size else (), points.dtype)
    for root in points:
        result = _padded(result, 0, 1) - _padded(root * result, 1)
    return result if is_matrix else rounded(result, given.dtype)


@operation
def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The complex roots of a polynomial: the eigenvalues of its companion matrix.

    `jit` needs `strip_zeros=False`, with which each leading zero gives a NaN at the end.
    """
    (coefficients,) = map(widened, _vectors("roots", [p]))
    if strip_zeros:
        coefficients = _trimmed(coefficients, "roots", "strip_zeros")
    degree = coefficients.size - 1
    if degree < 1:
        return zeros(0, of_kind("c", is_wide(coefficients.dtype)))
    # Moving the leading zeros to the end adds a root at exactly 0 for each.
    places = lax.iota("int32", degree + 1)
    lacking = sum(lax.cummin(coefficients[:-1] == 0))
    moved = coefficients[(places + lacking) % (degree + 1)]
    first_row = where(lacking == degree, 0, -moved[1:] / moved[0])
    found = eigvals(eye(degree, k=-1, dtype=moved.dtype).at[0].set(first_row))
    found = lax.sort((found == 0, found))[1]
    return where(places[:-1] < degree - lacking, found, complex(math.nan, math.nan))


@operation
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial that fits the points best, with errors weighted by `w`; one for each column.

    With `full`, also the squared error, the rank, the singular values and `rcond`. Otherwise, with
    `cov`, also the covariance of the coefficients, scaled by the error unless it is "unscaled".
    """
    (points, targets, weights), dtype = promote_widened("polyfit", (x, y, 1 if w is None else w))
    count, order = points.size, _count(deg, "polyfit", "deg") + 1
    fits = points.shape == targets.shape[:1] == (count,) and weights.shape in ((), (count,))
    if not fits or count == 0 or targets.ndim > 2:
        raise ShapeError(
            f"polyfit: cannot fit {targets._type} at the points {points._type}.\n"
            "x and w are vectors, not empty, and y has an element or a row for each point."
        )
    design = vander(points, order) * laid_along(weights, 0, 2)
    # Columns of one length make the problem far better conditioned.
    lengths = sqrt(sum(real(design * design.conj()), 0))
    lengths = where(lengths == 0, 1, lengths)
    design /= lengths
    cutoff = count * float(ml_dtypes.finfo(points.dtype).eps) if rcond is None else rcond
    targets *= laid_along(weights, 0, targets.ndim)
    scaled, errors, rank, singular = lstsq(design, targets, cutoff)
    coefficients = rounded(scaled / laid_along(lengths, 0, scaled.ndim), dtype)
    if full:
        errors, singular = rounded(errors, dtype), rounded(singular, dtype)
        return coefficients, errors, rank, singular, as_array(cutoff, "polyfit")
    if not cov:
        return coefficients
    covariance = inv(design.T.conj() @ design) / lengths / lengths[:, None]
    if targets.ndim == 2:
        covariance = covariance[..., None]
    if cov == "unscaled":
        return coefficients, rounded(covariance, dtype)
    if count <= order:
        raise ShapeError(f"polyfit: scaling the covariance takes over {order} points, got {count}.")
    return coefficients, rounded(covariance * errors / (count - order), dtype)
