"""Diagonals and triangles, and their indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.concrete import value_of
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast
from plax._core.static_arguments import as_axes, as_int, as_ints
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
    """Read a diagonal of a matrix, or of each matrix in two axes of an array.

    Args:
        a: An array with at least two axes.
        offset: Which diagonal: 0 is the main diagonal, a positive number one above it, and a
            negative number one below. Static under `jit`.
        axis1, axis2: The axes of the rows and of the columns. They are the first two by default,
            whereas `linalg.diagonal` uses the last two.

    Returns:
        An array without those two axes, and with the diagonal along a new last one. That is empty
        if the offset is outside the matrix.
    """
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
    """The sum along a diagonal of a matrix, or of each matrix in two axes of an array.

    Args:
        a: An array with at least two axes.
        offset: Which diagonal: 0 is the main diagonal, a positive number one above it, and a
            negative number one below. It may be traced.
        axis1, axis2: The axes of the rows and of the columns. They are the first two by default,
            whereas `linalg.trace` uses the last two.
        dtype: The dtype of the result. By default it is chosen as in `sum`, which widens bool and
            small integers.
        out: Must be None: a result cannot be written into an existing array.

    Returns:
        An array without those two axes.
    """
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
    """Build a diagonal matrix from a vector, or read a diagonal of a matrix.

    Args:
        v: A vector or a matrix. For a stack of matrices, use `diagonal`.
        k: Which diagonal: 0 is the main diagonal, a positive number one above it, and a negative
            number one below. Static under `jit`.

    Returns:
        For a vector, a square matrix of size `len(v) + abs(k)` that is zero off that diagonal. For
        a matrix, the vector of the elements on it.

    Examples:
        >>> import plax.numpy as np
        >>> np.diag(np.array([1, 2]), k=1)
        Array([[0, 1, 0],
               [0, 0, 2],
               [0, 0, 0]], dtype=int32)
        >>> np.diag(np.array([[1, 2], [3, 4]]))
        Array([1, 4], dtype=int32)
    """
    x = as_array(v, "diag")
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag: needs a vector or a matrix, got {x.type}.\nUse diagonal, or vmap.")
    return diagflat(x, k) if x.ndim == 1 else _diagonal(x, k, (0, 1), "diag")


@operation
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """Build a diagonal matrix from all the elements of an array.

    Args:
        v: An array of any shape, which is flattened.
        k: Which diagonal: 0 is the main diagonal, a positive number one above it, and a negative
            number one below. Static under `jit`.

    Returns:
        A square matrix of size `v.size + abs(k)` that is zero off that diagonal.
    """
    x, k = ravel(as_array(v, "diagflat")), as_int(k, "diagflat")
    row = lax.pad(x, zeros_like(x, shape=()), [(max(k, 0), max(-k, 0), 0)]) if k else x
    rows = broadcast(row, (row.size, row.size))
    return lax.select(diagonal_offsets(rows.shape) == k, rows, zeros_like(rows))


@operation
def identity(n: int, dtype: DTypeLike = None) -> Array:
    """The identity matrix.

    Args:
        n: The number of rows and of columns. Static under `jit`.
        dtype: The dtype of the result; by default float32, or float64 with `enable_x64`.

    Returns:
        A matrix with ones on its diagonal and zeros elsewhere.
    """
    return eye(n, dtype=dtype)


@operation
def tri(N: int, M: int | None = None, k: int | Array = 0, dtype: DTypeLike = None) -> Array:  # noqa: N803
    """A lower triangular matrix of ones.

    Args:
        N: The number of rows. Static under `jit`.
        M: The number of columns, by default `N`. Static under `jit`.
        k: The highest diagonal of ones: 0 is the main diagonal, a positive number one above it, and
            a negative number one below. It may be traced.
        dtype: The dtype of the result; by default float32, or float64 with `enable_x64`.

    Returns:
        A matrix whose element `[i, j]` is 1 if `j <= i + k`, and otherwise 0.

    Examples:
        >>> import plax.numpy as np
        >>> np.tri(2, 3, dtype=bool)
        Array([[ True, False, False],
               [ True,  True, False]], dtype=bool)
    """
    offsets = diagonal_offsets(as_ints((N, N if M is None else M), "tri"))
    return cast(offsets <= as_offset(k, "tri"), as_dtype(dtype))


@operation
def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The indices of the main diagonal of an array whose axes all have one size.

    Args:
        n: The size of each axis. Static under `jit`.
        ndim: The number of axes.

    Returns:
        A tuple of `ndim` vectors, each `arange(n)`, to be used as an index.
    """
    if min(as_ints((n, ndim), "diag_indices")) < 0:
        raise ShapeError(f"diag_indices: n and ndim must not be negative, got {n} and {ndim}.")
    return (arange(n),) * ndim


@operation
def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The indices of the main diagonal of a given array.

    Args:
        arr: An array with two or more axes of one size. Only its shape is used.

    Returns:
        A tuple with the vector `arange(len(arr))` for each axis, to be used as an index.
    """
    x = as_matrices(arr, "diag_indices_from")
    if len(set(x.shape)) > 1:
        raise ShapeError(f"diag_indices_from: the axes must have one size, got {x.type}.")
    return diag_indices(len(x), x.ndim)


def _triangle_indices(name: str, n: int, k: int, m: int | None) -> tuple[Array, ...]:
    n, k, m = as_ints((n, k, n if m is None else m), name)
    return tuple(map(asarray, getattr(np, name)(n, k, m)))


@operation
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The indices of the lower triangle of a matrix, which `tril` keeps.

    Args:
        n: The number of rows. Static under `jit`, like the other arguments.
        k: The highest diagonal that is included: 0 is the main diagonal, a positive number one
            above it, and a negative number one below.
        m: The number of columns, by default `n`.

    Returns:
        A vector of rows and a vector of columns, in row-major order.

    Examples:
        >>> import plax.numpy as np
        >>> print(*np.tril_indices(3, k=-1))
        [1 2 2] [0 0 1]
    """
    return _triangle_indices("tril_indices", n, k, m)


@operation
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    """The indices of the upper triangle of a matrix, which `triu` keeps.

    Args:
        n: The number of rows. Static under `jit`, like the other arguments.
        k: The lowest diagonal that is included: 0 is the main diagonal, a positive number one above
            it, and a negative number one below.
        m: The number of columns, by default `n`.

    Returns:
        A vector of rows and a vector of columns, in row-major order.

    Examples:
        >>> import plax.numpy as np
        >>> print(*np.triu_indices(3, k=1))
        [0 0 1] [1 2 2]
    """
    return _triangle_indices("triu_indices", n, k, m)


def _matrix_shape(arr: ArrayLike, name: str) -> tuple[int, ...]:
    if len(shape(arr)) != 2:
        raise ShapeError(f"{name}: needs a matrix, got shape {shape(arr)}.")
    return shape(arr)


@operation
def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """The indices of the lower triangle of a given matrix.

    Args:
        arr: A matrix, of which only the shape is used.
        k: The highest diagonal that is included: 0 is the main diagonal, a positive number one
            above it, and a negative number one below. Static under `jit`.

    Returns:
        A vector of rows and a vector of columns, in row-major order.
    """
    rows, columns = _matrix_shape(arr, "tril_indices_from")
    return tril_indices(rows, k, columns)


@operation
def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """The indices of the upper triangle of a given matrix.

    Args:
        arr: A matrix, of which only the shape is used.
        k: The lowest diagonal that is included: 0 is the main diagonal, a positive number one above
            it, and a negative number one below. Static under `jit`.

    Returns:
        A vector of rows and a vector of columns, in row-major order.
    """
    rows, columns = _matrix_shape(arr, "triu_indices_from")
    return triu_indices(rows, k, columns)


@operation
def mask_indices(
    n: int, mask_func: Callable[..., Any], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """The indices of a square matrix that a masking function, such as `triu`, keeps.

    Args:
        n: The number of rows and of columns. Static under `jit`.
        mask_func: Called as `mask_func(ones((n, n)), k)`. Its result must not depend on a traced
            value.
        k: The second argument of `mask_func`, usually the offset of a diagonal.
        size: A length to which the indices are truncated, or padded with zeros.

    Returns:
        A vector of rows and a vector of columns, at which the mask is not zero.
    """
    mask = value_of(as_array(mask_func(ones((n, n)), k), "mask_indices"), "mask_indices")
    positions = np.nonzero(mask)
    return tuple(asarray(x if size is None else np.pad(x, (0, size))[:size]) for x in positions)
