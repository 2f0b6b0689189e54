"""Diagonals and triangles, and their indices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axes, as_int, as_ints
from plax._core.concrete import value_of
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast
from plax._sharding.keywords import refuse_out
from plax.errors import ShapeError
from plax.numpy._creation import asarray
from plax.numpy._filled import ones, zeros_like
from plax.numpy._ranges import arange
from plax.numpy._reductions import sum as sum_over
from plax.numpy._shapes import as_matrices, moveaxis, ravel, shape
from plax.numpy._triangles import as_offset, diagonal_offsets, eye

__all__ = [
    "diag", "diag_indices", "diag_indices_from", "diagflat", "diagonal", "identity", "mask_indices",
    "trace", "tri", "tril_indices", "tril_indices_from", "triu_indices", "triu_indices_from",
]  # fmt: skip


def _diagonal(a: ArrayLike, offset: int, axes: tuple[int, int], name: str) -> Array:
    x, offset = as_matrices(a, name), as_int(offset, name)
    x = moveaxis(x, as_axes(axes, x.ndim, name), (-2, -1))
    rows, columns = x.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    # In a flattened matrix a diagonal is a strided slice, which needs no index array.
    start, step = row * columns + column, columns + 1
    return lax.collapse(x, -2)[..., start : start + count * step : step]


@operation
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A diagonal of the matrices in two axes, along a new last axis."""
    return _diagonal(a, offset, (axis1, axis2), "diagonal")


@operation
def trace(
    a: ArrayLike,
    offset: int | Array = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike = None,
    out: None = None,
) -> Array:
    """The sum along a diagonal of the matrices in two axes."""
    refuse_out("trace", out)
    if type(offset) is not Array:
        return sum_over(_diagonal(a, as_int(offset, "trace"), (axis1, axis2), "trace"), -1, dtype)
    x = as_matrices(a, "trace")
    x = moveaxis(x, as_axes((axis1, axis2), x.ndim, "trace"), (-2, -1))
    return sum_over(
        x, (-2, -1), dtype, where=diagonal_offsets(x.shape) == as_offset(offset, "trace")
    )


@operation
def diag(v: ArrayLike, k: int = 0) -> Array:
    """The `k`th diagonal of a matrix, or a matrix with a vector on that diagonal."""
    x = as_array(v, "diag")
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag: needs a vector or a matrix, got {x.type}.\nUse diagonal, or vmap.")
    return diagflat(x, k) if x.ndim == 1 else _diagonal(x, k, (0, 1), "diag")


@operation
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """A matrix with the elements of `v` on its `k`th diagonal."""
    x, k = ravel(as_array(v, "diagflat")), as_int(k, "diagflat")
    row = lax.pad(x, zeros_like(x, shape=()), [(max(k, 0), max(-k, 0), 0)]) if k else x
    rows = broadcast(row, (row.size, row.size))
    return lax.select(diagonal_offsets(rows.shape) == k, rows, zeros_like(rows))


@operation
def identity(n: int, dtype: DTypeLike = None) -> Array:
    """The `n` by `n` matrix with ones on its diagonal."""
    return eye(n, dtype=dtype)


@operation
def tri(N: int, M: int | None = None, k: int | Array = 0, dtype: DTypeLike = None) -> Array:  # noqa: N803
    """A matrix with ones up to the `k`th diagonal and zeros above it."""
    offsets = diagonal_offsets(as_ints((N, N if M is None else M), "tri"))
    return cast(offsets <= as_offset(k, "tri"), as_dtype(dtype))


@operation
def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The indices of the main diagonal of an array with `ndim` axes of size `n`."""
    if min(as_ints((n, ndim), "diag_indices")) < 0:
        raise ShapeError(f"diag_indices: n and ndim must not be negative, got {n} and {ndim}.")
    return (arange(n),) * ndim


@operation
def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The indices of the main diagonal of `arr`."""
    x = as_matrices(arr, "diag_indices_from")
    if len(set(x.shape)) > 1:
        raise ShapeError(f"diag_indices_from: the axes must have one size, got {x.type}.")
    return diag_indices(len(x), x.ndim)


def _triangle_indices(name: str, n: int, k: int, m: int | None) -> tuple[Array, ...]:
    n, k, m = as_ints((n, k, n if m is None else m), name)
    return tuple(map(asarray, getattr(np, name)(n, k, m)))


@operation
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and the columns of an `n` by `m` matrix that `tril` keeps."""
    return _triangle_indices("tril_indices", n, k, m)


@operation
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The rows and the columns of an `n` by `m` matrix that `triu` keeps."""
    return _triangle_indices("triu_indices", n, k, m)


def _matrix_shape(arr: ArrayLike, name: str) -> tuple[int, ...]:
    if len(shape(arr)) != 2:
        raise ShapeError(f"{name}: needs a matrix, got shape {shape(arr)}.")
    return shape(arr)


@operation
def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for a matrix of the shape of `arr`."""
    rows, columns = _matrix_shape(arr, "tril_indices_from")
    return tril_indices(rows, k, columns)


@operation
def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for a matrix of the shape of `arr`."""
    rows, columns = _matrix_shape(arr, "triu_indices_from")
    return triu_indices(rows, k, columns)


@operation
def mask_indices(
    n: int, mask_func: Callable[..., Any], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """The indices that a function such as `triu` keeps, cut or padded with zeros to any `size`."""
    mask = value_of(as_array(mask_func(ones((n, n)), k), "mask_indices"), "mask_indices")
    positions = np.nonzero(mask)
    return tuple(asarray(x if size is None else np.pad(x, (0, size))[:size]) for x in positions)
