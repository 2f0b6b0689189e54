"""Rank, pseudo-inverse, least squares and condition number, all from singular values."""

from __future__ import annotations

import math
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import default
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, converted
from plax._linalg.matrices import adjoint, as_matrix, product, symmetrized, widened
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ArgumentError, ShapeError
from plax.numpy.linalg._decompositions import svd, svdvals
from plax.numpy.linalg._norms import matrix_norm
from plax.numpy.linalg._solving import inv
from txpr.types import real_dtype

__all__ = ["cond", "lstsq", "matrix_rank", "pinv"]


def _tolerance(name: str, a: Array, given: ArrayLike | None, roundings: int = 1) -> Array:
    """`given` as an array, or else `roundings` epsilons for each row or column of `a`."""
    if given is None:
        given = roundings * max(a.shape[-2:]) * float(xp.finfo(a.dtype).eps)
    return converted(given, real_dtype(a.dtype), name)


def _is_above_cutoff(s: Array, rtol: Array) -> Array:
    """Which of the descending singular values `s` exceed `rtol` times the largest."""
    return s > rtol[..., None] * s[..., :1]


@operation
def matrix_rank(
    M: ArrayLike,  # noqa: N803
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
) -> Array:
    """The numerical rank of a matrix: how many of its singular values are above a tolerance.

    Args:
        M: A matrix, or a stack of them, of shape `(..., m, n)`. A vector or a scalar has a rank of
            1 unless it is all zero.
        rtol: The tolerance, as a fraction of the largest singular value: one for all the matrices,
            or one for each. By default it is `max(m, n)` times the epsilon of the dtype.
        hermitian: A promise that `M` is symmetric or Hermitian, so that `eigvalsh` can be used.
        tol: An absolute tolerance, in place of `rtol`.

    Returns:
        An array of integers, with a rank for each matrix.

    Examples:
        >>> import plax.numpy as np
        >>> print(np.linalg.matrix_rank(np.array([[1, 2], [2, 4]])))
        1
    """
    (a,), _ = widened("matrix_rank", M)
    if rtol is not None and tol is not None:
        raise ArgumentError("matrix_rank: got both rtol and tol.\nLeave one out.")
    if a.ndim < 2:
        return cast(xp.any(a != 0), default("i"))
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        return xp.sum(_is_above_cutoff(s, _tolerance("matrix_rank", a, rtol)), -1)
    return xp.sum(s > _tolerance("matrix_rank", a, tol)[..., None], -1)


def _pinv(a: Array, rtol: Array) -> tuple[Array, Array]:
    """The pseudo-inverse, and the singular values."""
    u, s, vh = svd(a, full_matrices=False)
    inverse = product(
        adjoint(vh) * xp.where(_is_above_cutoff(s, rtol), 1 / s, 0)[..., None, :], adjoint(u)
    )
    return _with_pinv_derivative(broadcast(a, inverse.mT.shape), lax.stop_gradient(inverse)), s


@custom_jvp
def _with_pinv_derivative(a: Array, inverse: Array) -> Array:
    """`inverse`, with the derivative of the pseudo-inverse of `a`.

    Differentiating through the SVD would give NaN at equal singular values.
    """
    return inverse


@_with_pinv_derivative.defjvp
def _pinv_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Golub and Pereyra's formula, which holds while the rank is constant.
    inverse = _with_pinv_derivative(*primals)
    # It is worked out at a scale at which the square of the inverse stays in range.
    scale = xp.max(abs(lax.stop_gradient(inverse)), (-2, -1), keepdims=True, initial=0)
    scale = xp.where(scale > 0, scale, 1)
    a, da, p = primals[0] * scale, tangents[0] * scale, inverse / scale
    is_wide = a.shape[-2] < a.shape[-1]
    if is_wide:  # so that every square below has the shorter side
        a, da, p = a.mT, da.mT, p.mT
    off_range = adjoint(da) - product(adjoint(da), a, p)
    across = product(adjoint(da), adjoint(p))
    within = across - product(p, a, across) - product(p, da)
    dp = product(within, p) + product(p, adjoint(p), off_range)
    return inverse, (dp.mT if is_wide else dp) * scale


@operation
def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
) -> Array:
    """The Moore-Penrose pseudo-inverse of a matrix.

    Its derivative is that at constant rank, and is finite at equal singular values too.

    Args:
        a: A matrix, or a stack of them, of shape `(..., m, n)`.
        rtol: Singular values up to this fraction of the largest count as zero: one for all the
            matrices, or one for each. By default it is `10 * max(m, n)` times the epsilon of the
            dtype.
        hermitian: Whether to use the mean of `a`, which must then be square, and its conjugate
            transpose.
        rcond: Another name for `rtol`. Give only one of them.

    Returns:
        An array of shape `(..., n, m)`, which is the inverse if `a` has one and no singular value
        is cut off.
    """
    a, rounded = as_matrix("pinv", a, square=hermitian)
    if rtol is not None and rcond is not None:
        raise ArgumentError("pinv: got both rtol and rcond, which mean the same.\nLeave one out.")
    cutoff = _tolerance("pinv", a, rcond if rtol is None else rtol, roundings=10)
    return rounded(_pinv(symmetrized(a) if hermitian else a, cutoff)[0])


@operation
def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """Solve `a @ x = b` by least squares. Of several best solutions, the shortest is given.

    Args:
        a: A matrix, or a stack of them, of shape `(..., m, n)`. It may be of any rank.
        b: One vector of shape `(m,)`, or right-hand sides as columns, of shape `(..., m, k)`.
        rcond: Singular values up to this fraction of the largest count as zero. By default it is
            `max(m, n)` times the epsilon of the dtype, and a negative one means that epsilon.
        numpy_resid: Whether the residuals are empty unless `a` is tall and of full rank, as in
            NumPy. That depends on values, so it cannot be used for a tall `a` under `jit`.

    Returns:
        A tuple of the solution `x`, of shape `(..., n)` or `(..., n, k)`, the sum of squared
        residuals for each right-hand side, the rank of `a`, and its singular values.

    Examples:
        >>> import plax.numpy as np
        >>> a, b = np.array([[1, 0], [1, 1], [1, 2]]), np.array([1, 3, 5])
        >>> np.linalg.lstsq(a, b)[0].round(3)
        Array([1., 2.], dtype=float32)
    """
    (a, b), rounded = widened("lstsq", a, b)
    is_vector = b.ndim == 1
    columns = b[:, None] if is_vector else b
    if min(a.ndim, columns.ndim) < 2 or a.shape[-2] != columns.shape[-2]:
        raise ShapeError(
            f"lstsq: expected a matrix, and a vector or a matrix with as many rows, got {a.type} "
            f"and {b.type}."
        )
    rtol = _tolerance("lstsq", a, rcond)
    rtol = xp.where(rtol < 0, xp.finfo(a.dtype).eps, rtol)
    inverse, s = _pinv(a, rtol)
    x = product(inverse, columns)
    # This adds only what multiplying by an inverse lost to rounding.
    x += product(inverse, columns - product(a, x))
    residuals = xp.sum(abs(columns - product(a, x)) ** 2, -2)
    rank = xp.sum(_is_above_cutoff(s, rtol), -1)
    if numpy_resid and (a.shape[-2] <= a.shape[-1] or xp.any(rank < a.shape[-1])):
        residuals = residuals[..., :0]
    return rounded(x[..., 0] if is_vector else x), rounded(residuals), rank, rounded(s)


@operation
def cond(x: ArrayLike, p: float | str | None = None) -> Array:
    """The condition number of a matrix: its norm times that of its inverse.

    Args:
        x: A matrix, or a stack of them, of shape `(..., m, n)`. It must not be empty, and must be
            square unless `p` is None, 2 or -2.
        p: The norm, as `ord` in `matrix_norm`. None means 2, which gives the ratio of the greatest
            singular value to the least.

    Returns:
        An array of real floats, with a number for each matrix. For a singular one it is infinite,
        or through rounding merely huge, unless `p` is negative.
    """
    is_spectral = p in (None, 2, -2)
    a, rounded = as_matrix("cond", x, square=not is_spectral)
    if 0 in a.shape[-2:]:
        raise ShapeError(f"cond: an empty matrix has no condition number, got {a.type}.")
    if is_spectral:
        s = svdvals(a)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(a, ord=p) * matrix_norm(inv(a), ord=p)
    return rounded(xp.where(xp.isnan(ratio) & ~xp.isnan(a).any((-2, -1)), math.inf, ratio))
