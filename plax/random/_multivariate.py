"""Random vectors and matrices that are made of normal samples."""

import functools
from typing import Any

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_int, as_ints, check_choice
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.promotion import cast, promote
from plax._linalg.matrices import product, symmetrized
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ShapeError
from plax.random._cipher import as_key
from plax.random._continuous import normal
from plax.random._sampler import as_parameter, draw_dtype, draw_shape, placeable
from txpr.types import FLOAT, INEXACT, accumulator

__all__ = ["multivariate_normal", "orthogonal"]


def _axes_and_deviations(cov: Array, method: str) -> tuple[Array, Array]:
    if method == "svd":
        axes, variances, _ = xp.linalg.svd(cov)
    else:
        variances, axes = xp.linalg.eigh(cov)
    # Rounding leaves the zero eigenvalues of a singular matrix on either side of zero.
    noise = cov.shape[-1] * float(xp.finfo(cov.dtype).eps) * variances[..., -1:]
    is_zero = (variances <= 0) & (variances >= -noise)
    return axes, xp.where(is_zero, 0, lax.sqrt(variances))


@functools.partial(custom_jvp, nondiff_argnums=(1,))
def _spectral_root(cov: Array, method: str) -> Array:
    """A matrix with orthogonal columns whose product with its transpose is `cov`."""
    axes, deviations = _axes_and_deviations(cov, method)
    return axes * deviations[..., None, :]


@_spectral_root.defjvp
def _spectral_root_jvp(method: str, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Axes of equal variance have no derivative, but their turn leaves the distribution as it is.

    Among those the root moves as the symmetric one does, so that expectations get their gradients.
    """
    axes, deviations = _axes_and_deviations(primals[0], method)
    change = product(axes.mT, symmetrized(*tangents), axes)
    row, column = deviations[..., None], deviations[..., None, :]
    sums, gaps = column + row, column - row
    is_tied = abs(gaps) <= sums * xp.finfo(axes.dtype).eps ** 0.5
    shares = xp.where(sums == 0, 0, xp.where(is_tied, 1, column / gaps) / sums)
    return axes * column, product(axes, change * shares)


@placeable
def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Any = None,
    dtype: DTypeLike = None,
    method: str = "cholesky",
) -> Array:
    """Normal vectors along a new last axis. A singular `cov` needs the method "svd" or "eigh"."""
    name = "multivariate_normal"
    check_choice(name, "method", method, ("cholesky", "svd", "eigh"))
    if dtype is not None:
        wide = accumulator(draw_dtype(name, dtype, FLOAT))
        mean, cov = as_parameter(mean, wide, name), as_parameter(cov, wide, name)
    mean, cov = promote(name, (mean, cov), "f")
    if not mean.ndim or cov.shape[-2:] != mean.shape[-1:] * 2:
        raise ShapeError(
            f"{name}: mean and cov must have the shapes [...,n] and [...,n,n], "
            f"got {mean.type} and {cov.type}."
        )
    dtype = draw_dtype(name, as_dtype(dtype, mean.dtype), FLOAT)
    shape = draw_shape(name, shape, mean.shape[:-1], cov.shape[:-2])
    noise = normal(as_key(key, name), shape + mean.shape[-1:], accumulator(dtype))
    cov = cast(cov, accumulator(cov.dtype))
    root = xp.linalg.cholesky(cov) if method == "cholesky" else _spectral_root(cov, method)
    return cast(mean + xp.einsum("...ij,...j->...i", root, noise), dtype)


@placeable
def orthogonal(
    key: ArrayLike, n: int, shape: Any = (), dtype: DTypeLike = None, m: int | None = None
) -> Array:
    """Evenly drawn `n` by `m` matrices with orthonormal rows or columns, whichever are fewer."""
    name = "orthogonal"
    dtype = draw_dtype(name, dtype, INEXACT)
    rows, columns = as_int(n, name), as_int(n if m is None else m, name)
    tall = (*as_ints(shape, name), max(rows, columns), min(rows, columns))
    q, r = xp.linalg.qr(normal(as_key(key, name), tall, accumulator(dtype)))
    # Only with a positive diagonal in R is Q unique, and so evenly drawn (Mezzadri, 2007).
    q = cast(q * xp.sign(xp.diagonal(r, 0, -2, -1))[..., None, :], dtype)
    return xp.swapaxes(q, -1, -2) if rows < columns else q
