"""Random vectors and matrices that are made of normal samples."""

import functools
from collections.abc import Sequence

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.promotion import cast, promote
from plax._core.static_arguments import as_int, as_ints, check_choice
from plax._linalg.matrices import product, symmetrized
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ShapeError
from plax.random._continuous import normal
from plax.random._generators import as_key
from plax.random._sampler import as_parameter, draw_dtype, draw_shape, with_out_sharding
from txpr.types import FLOAT, INEXACT, accumulator

__all__ = ["multivariate_normal", "orthogonal"]


def _axes_and_deviations(cov: Array, method: str) -> tuple[Array, Array]:
    """The principal axes of a covariance, as columns, and the standard deviation along each."""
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
def _spectral_root_jvp(
    method: str, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    """A derivative that stays finite where eigenvalues are equal.

    There the eigenvectors have no derivative, but rotating them leaves the distribution unchanged.
    So within such a group the root moves as the symmetric square root does, which gives
    expectations their right gradients.
    """
    axes, deviations = _axes_and_deviations(primals[0], method)
    change = product(axes.mT, symmetrized(*tangents), axes)
    row, column = deviations[..., None], deviations[..., None, :]
    sums, gaps = column + row, column - row
    is_tied = abs(gaps) <= sums * xp.finfo(axes.dtype).eps ** 0.5
    shares = xp.where(sums == 0, 0, xp.where(is_tied, 1, column / gaps) / sums)
    return axes * column, product(axes, change * shares)


@with_out_sharding
def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike = None,
    method: str = "cholesky",
) -> Array:
    """Sample vectors from a normal distribution with a given mean and covariance.

    Args:
        key: A random key.
        mean: The mean, of shape [...,n].
        cov: The symmetric covariance, of shape [...,n,n].
        shape: The shape of the batch, without the last axis. By default it is that of the leading
            axes of `mean` and `cov`, which must broadcast to it.
        dtype: A floating dtype, by default the one to which `mean` and `cov` promote.
        method: How `cov` is factored. "cholesky" is fastest, but gives NaN unless `cov` is positive
            definite. "svd" and "eigh" allow a singular one. Each gives other samples.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        An array of shape `(*shape, n)`, which is differentiable in `mean` and `cov`.
    """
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


@with_out_sharding
def orthogonal(
    key: ArrayLike, n: int, shape: Sequence[int] = (), dtype: DTypeLike = None, m: int | None = None
) -> Array:
    """Sample orthogonal or unitary matrices uniformly, by the Haar measure.

    Args:
        key: A random key.
        n: The number of rows. Static under `jit`.
        shape: The shape of the batch of matrices.
        dtype: A floating dtype, by default float32, or a complex one for unitary matrices.
        m: The number of columns, by default `n`.
        out_sharding: How to shard the result. It does not change the values.

    Returns:
        An array of shape `(*shape, n, m)`. Each matrix has orthonormal rows or columns, whichever
        are fewer.
    """
    name = "orthogonal"
    dtype = draw_dtype(name, dtype, INEXACT)
    rows, columns = as_int(n, name), as_int(n if m is None else m, name)
    tall = (*as_ints(shape, name), max(rows, columns), min(rows, columns))
    q, r = xp.linalg.qr(normal(as_key(key, name), tall, accumulator(dtype)))
    # Only with a positive diagonal in R is Q unique, and so evenly drawn (Mezzadri, 2007).
    q = cast(q * xp.sign(xp.diagonal(r, 0, -2, -1))[..., None, :], dtype)
    return xp.swapaxes(q, -1, -2) if rows < columns else q
