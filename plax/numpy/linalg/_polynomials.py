"""The polynomial functions of `plax.numpy` that need eigenvalues or least squares."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import is_wide, of_kind
from plax._core.half_precision import promote_widened, rounded, widened
from plax._core.operation import operation
from plax._core.promotion import promote
from plax.errors import ShapeError
from plax.numpy._along import laid_along, unlisted
from plax.numpy._arithmetic import real, sqrt
from plax.numpy._filled import ones, zeros
from plax.numpy._logic import where
from plax.numpy._polynomials import (
    as_count,
    as_polynomials,
    vander,
    without_leading_zeros,
    zero_padded,
)
from plax.numpy._reductions import sum
from plax.numpy._shapes import ravel
from plax.numpy._triangles import eye
from plax.numpy.linalg._decompositions import eigvals
from plax.numpy.linalg._rank import lstsq
from plax.numpy.linalg._solving import inv

__all__ = ["poly", "polyfit", "roots"]


@operation
def poly(seq_of_zeros: ArrayLike) -> Array:
    """The polynomial with given roots, or the characteristic polynomial of a matrix.

    Args:
        seq_of_zeros: A vector of roots, or a square matrix whose eigenvalues are the roots. A
            matrix does not work on a TPU.

    Returns:
        The coefficients, highest power first, of which the first is 1. They are complex for complex
        roots and for a matrix, even where NumPy would find them to be real.

    Examples:
        >>> import plax.numpy as np
        >>> np.poly(np.array([1, 2]))
        Array([ 1., -3.,  2.], dtype=float32)
    """
    (given,) = promote("poly", [unlisted(seq_of_zeros)], "f")
    is_matrix = given.ndim == 2 and given.shape[0] == given.shape[1] != 0
    if given.ndim > 1 and not is_matrix:
        raise ShapeError(f"poly: takes a vector or a square matrix, got {given.type}.")
    points = eigvals(given) if is_matrix else widened(ravel(given))
    result = ones(1 if points.size else (), points.dtype)
    for root in points:
        result = zero_padded(result, 0, 1) - zero_padded(root * result, 1)
    return result if is_matrix else rounded(result, given.dtype)


@operation
def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The roots of a polynomial, as the eigenvalues of its companion matrix. Only on the CPU.

    Args:
        p: A vector of coefficients, highest power first.
        strip_zeros: Whether to drop leading zeros, which cannot be done to traced coefficients. If
            False, as `jit` needs, each leading zero gives a NaN at the end of the result.

    Returns:
        A complex vector with each root as often as its multiplicity, in no particular order.

    Examples:
        >>> import plax.numpy as np
        >>> np.sort(np.roots(np.array([1, -3, 2])).real).round(3)
        Array([1., 2.], dtype=float32)
    """
    (coefficients,) = map(widened, as_polynomials("roots", [p]))
    if strip_zeros:
        coefficients = without_leading_zeros(coefficients, "roots", "strip_zeros")
    degree = coefficients.size - 1
    if degree < 1:
        return zeros(0, of_kind("c", is_wide(coefficients.dtype)))
    # Moving the leading zeros to the end adds a root at exactly 0 for each.
    positions = lax.iota("int32", degree + 1)
    leading_zeros = sum(lax.cummin(coefficients[:-1] == 0))
    shifted = coefficients[(positions + leading_zeros) % (degree + 1)]
    first_row = where(leading_zeros == degree, 0, -shifted[1:] / shifted[0])
    found = eigvals(eye(degree, k=-1, dtype=shifted.dtype).at[0].set(first_row))
    found = lax.sort((found == 0, found))[1]
    return where(positions[:-1] < degree - leading_zeros, found, complex(math.nan, math.nan))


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
    """Fit a polynomial to points by least squares.

    Args:
        x: A vector of the points' coordinates.
        y: The value at each point: a vector, or a matrix whose columns are fitted separately.
        deg: The degree of the polynomial. Static under `jit`.
        rcond: Singular values up to this fraction of the largest count as zero. By default it is
            `len(x)` times the epsilon of the dtype.
        full: Whether to give also the details of the least-squares problem.
        w: A weight for each point, which multiplies its residual before that is squared: so 1 /
            sigma for errors with a standard deviation of sigma.
        cov: Whether to give also the covariance of the coefficients. True scales it by the variance
            that the residuals suggest, and "unscaled" does not. It is ignored with `full`.

    Returns:
        The `deg + 1` coefficients, highest power first, with a column for each of `y`. With `full`,
        a tuple of those, the sums of squared residuals, the rank and the singular values of the
        scaled Vandermonde matrix, and `rcond`. With `cov`, a tuple of the coefficients and their
        covariance.

    Examples:
        >>> import plax.numpy as np
        >>> np.polyfit(np.array([0, 1, 2]), np.array([1, 3, 5]), deg=1).round(3)
        Array([2., 1.], dtype=float32)
    """
    (points, targets, weights), dtype = promote_widened("polyfit", (x, y, 1 if w is None else w))
    count, order = points.size, as_count(deg, "polyfit", "deg") + 1
    fits = points.shape == targets.shape[:1] == (count,) and weights.shape in ((), (count,))
    if not fits or count == 0 or targets.ndim > 2:
        raise ShapeError(
            f"polyfit: cannot fit {targets.type} at the points {points.type}.\n"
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
