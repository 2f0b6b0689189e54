"""What depends on which singular values count as zero."""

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
    """By default, a rounding for each row or column."""
    if given is None:
        given = roundings * max(a.shape[-2:]) * float(xp.finfo(a.dtype).eps)
    return converted(given, real_dtype(a.dtype), name)


def _is_above_cutoff(s: Array, rtol: Array) -> Array:
    return s > rtol[..., None] * s[..., :1]


@operation
def matrix_rank(
    M: ArrayLike,  # noqa: N803
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
) -> Array:
    """How many singular values are above `rtol` times the largest, or above `tol`."""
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
    """Gives `inverse` its derivative, which the SVD's would lose at equal singular values."""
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
    """The pseudo-inverse. Singular values up to `rtol`, or `rcond`, times the largest are zero."""
    a, rounded = as_matrix("pinv", a, square=hermitian)
    if rtol is not None and rcond is not None:
        raise ArgumentError("pinv: got both rtol and rcond, which mean the same.\nLeave one out.")
    cutoff = _tolerance("pinv", a, rcond if rtol is None else rtol, roundings=10)
    return rounded(_pinv(symmetrized(a) if hermitian else a, cutoff)[0])


@operation
def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """The shortest `x` that minimises `|b - a @ x|`, those squares, the rank, the singular values.

    With `numpy_resid` the squares are empty unless `a` is tall and of full rank, which `jit`
    cannot know.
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
def cond(x: ArrayLike, p: Any = None) -> Array:
    """The condition number in the matrix norm `p`, by default 2. It is infinite if singular."""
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
