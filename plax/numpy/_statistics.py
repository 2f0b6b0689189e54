"""Covariance and correlation."""

from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike, is_traced
from plax._core.buffers import to_host
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import cast, converted, promote
from plax.errors import ArgumentError, ShapeError
from plax.numpy._arithmetic import clip, conjugate, maximum, sqrt
from plax.numpy._creation import asarray
from plax.numpy._filled import ones
from plax.numpy._reductions import mean
from plax.numpy._shapes import squeeze
from txpr.primitives.checks import check_kind
from txpr.types import INEXACT, accumulator, real_dtype

__all__ = ["corrcoef", "cov"]


def _variables(m: Any, y: Any, rowvar: bool, dtype: DTypeLike, name: str) -> Array:
    """A row for each variable."""
    given = [m] if y is None else [m, y]
    if dtype is None:
        parts = promote(name, given, "f")
    else:
        parts = [converted(x, as_dtype(dtype), name) for x in given]
    check_kind(name, parts[0].type, INEXACT, "the dtype")
    if any(x.ndim > 2 for x in parts):
        raise ShapeError(f"{name}: takes vectors or matrices, got {[x.type for x in parts]}.")
    rows = [lax.reshape(x, (1, x.size)) if x.ndim < 2 else x if rowvar else x.T for x in parts]
    if rows[0].shape[1] != rows[-1].shape[1]:
        raise ShapeError(
            f"{name}: the variables must have equally many observations, "
            f"got {rows[0].shape[1]} and {rows[-1].shape[1]}."
        )
    return lax.concatenate(rows, 0)


def _weights(given: Any, x: Array, role: str) -> Array:
    weights = asarray(ones(x.shape[1:]) if given is None else given, real_dtype(x.dtype))
    if weights.shape != x.shape[1:]:
        raise ShapeError(f"cov: {role} must have shape {x.shape[1:]}, got {weights.type}.")
    if not is_traced(weights) and (to_host(weights) < 0).any():
        raise ArgumentError(f"cov: {role} must not be negative.")
    return weights


def _covariance(x: Array, ddof: int, fweights: Any = None, aweights: Any = None) -> Array:
    x = cast(x, accumulator(x.dtype))
    if fweights is None and aweights is None:
        weighted = centred = x - mean(x, 1, keepdims=True)
        freedom: Array | int = max(x.shape[1] - ddof, 0)
    else:
        reliability = _weights(aweights, x, "aweights")
        weights = _weights(fweights, x, "fweights") * reliability
        total = weights.sum()
        centred = x - (x * weights).sum(1, keepdims=True) / total
        weighted = centred * weights
        freedom = maximum(total - ddof * (weights * reliability).sum() / total, 0)
    products: Array = centred @ conjugate(weighted.T)
    return products / freedom


@operation
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: DTypeLike = None,
) -> Array:
    """The covariance matrix of the rows of `m` and `y`, or without `rowvar`, of their columns.

    `fweights` says how often each observation was made, and `aweights` how reliable it is.
    """
    x = _variables(m, y, rowvar, dtype, "cov")
    matrix = _covariance(x, int(not bias) if ddof is None else ddof, fweights, aweights)
    return cast(squeeze(matrix), x.dtype)


@operation
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: DTypeLike = None
) -> Array:
    """Pearson's correlation coefficients of the variables, which are given as for `cov`."""
    rows = _variables(x, y, rowvar, dtype, "corrcoef")
    matrix = _covariance(rows, 0)
    deviations = sqrt(matrix.diagonal().real)
    matrix = matrix / deviations[:, None] / deviations
    if matrix.type.kind == "c":
        matrix = lax.complex(clip(matrix.real, -1, 1), clip(matrix.imag, -1, 1))
    else:
        matrix = clip(matrix, -1, 1)
    return cast(squeeze(matrix), rows.dtype)
