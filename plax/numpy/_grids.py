"""Coordinates on a grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_arrays
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.operation import operation
from plax._core.promotion import broadcast
from plax._core.static_arguments import as_ints
from plax._transforms.vmap import vmap
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.numpy._creation import asarray
from plax.numpy._filled import zeros
from plax.numpy._joining import stack
from plax.numpy._shapes import expand_dims
from txpr.lists import moving
from txpr.types import BOOL

__all__ = ["fromfunction", "indices", "ix_", "meshgrid"]


def crossed(lines: Sequence[Array], sparse: bool, name: str) -> list[Array]:
    """Each vector laid along an axis of its own, and unless `sparse`, broadcast along the rest."""
    for line in lines:
        if line.ndim != 1:
            raise ShapeError(f"{name}: needs vectors, got {line.type}.\nFlatten it with ravel.")
    shape = tuple(map(len, lines))
    if sparse:
        return [
            expand_dims(x, [j for j in range(len(shape)) if j != i]) for i, x in enumerate(lines)
        ]
    return [broadcast(line, shape, [axis]) for axis, line in enumerate(lines)]


@operation
def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    """The coordinates of every point of a grid, from the coordinates along each of its axes.

    Args:
        *xi: One vector for each axis.
        copy: Ignored, as the results never share changes with the vectors.
        sparse: Whether each result keeps size 1 on the other axes, and is left to broadcast.
        indexing: With "ij", the axes of the results are in the order of the vectors. With "xy", the
            first two are swapped, so that x runs along each row as it does in a plot.

    Returns:
        A tuple with one array for each vector, in that vector's dtype.

    Examples:
        >>> import plax.numpy as np
        >>> x, y = np.meshgrid(np.array([1, 2, 3]), np.array([10, 20]))
        >>> x + y
        Array([[11, 12, 13],
               [21, 22, 23]], dtype=int32)
    """
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    lines = as_arrays(xi, "meshgrid")
    order = moving(len(lines), [0], [1]) if indexing == "xy" and lines[1:] else range(len(lines))
    grids = crossed([lines[i] for i in order], sparse, "meshgrid")
    return tuple(grids[i] for i in order)


@operation
def indices(dimensions: Sequence[int], dtype: DTypeLike = None, sparse: bool = False) -> Any:
    """The index of each element of a shape, along each axis.

    Args:
        dimensions: The shape, which must be static under `jit`.
        dtype: The dtype of the indices. By default int32, or int64 under `enable_x64`.
        sparse: Whether to give arrays that have size 1 on all axes but their own.

    Returns:
        An array of shape `(len(dimensions), *dimensions)`, whose slice `k` has the indices along
        axis `k`. With `sparse`, a tuple of one array for each axis.

    Examples:
        >>> import plax.numpy as np
        >>> np.indices((2, 3)).tolist()
        [[[0, 0, 0], [1, 1, 1]], [[0, 1, 2], [0, 1, 2]]]
    """
    dtype = as_dtype(dtype, default("i"))
    grids = crossed([lax.iota(dtype, n) for n in as_ints(dimensions, "indices")], sparse, "indices")
    if sparse:
        return tuple(grids)
    return stack(grids) if grids else zeros(0, dtype)


@operation
def fromfunction(
    function: Callable[..., Any],
    shape: int | Sequence[int],
    *,
    dtype: DTypeLike = float,
    **kwargs: Any,
) -> Any:
    """An array made by evaluating a function at each index of a shape.

    Args:
        function: A traceable function that takes one scalar index for each axis. It is mapped with
            `vmap`, where NumPy calls it with whole arrays of indices.
        shape: The size of each axis, or one integer for a vector. It must be static under `jit`.
        dtype: The dtype of the indices, which are floats by default.
        **kwargs: Passed on to `function`.

    Returns:
        The results, with `shape` in front of the shape of each. A pytree of results gives a pytree
        of such arrays.

    Examples:
        >>> import plax.numpy as np
        >>> np.fromfunction(lambda i, j: 10 * i + j, (2, 3), dtype=int)
        Array([[ 0,  1,  2],
               [10, 11, 12]], dtype=int32)
    """
    sizes = as_ints(shape, "fromfunction")

    def mapped(*known: Array) -> Any:
        if len(known) == len(sizes):
            return function(*known, **kwargs)
        return vmap(lambda index: mapped(*known, index))(lax.iota(dtype, sizes[len(known)]))

    return mapped()


@operation
def ix_(*args: Any) -> tuple[Array, ...]:
    """Index arrays that select every combination of some indices, such as certain rows and columns.

    Args:
        *args: One vector or list of integers for each axis. Masks are refused.

    Returns:
        A tuple of arrays, each with size 1 on all axes but its own, to use as `a[ix_(...)]`.

    Examples:
        >>> import plax.numpy as np
        >>> np.arange(9).reshape(3, 3)[np.ix_([0, 2], [1, 2])]
        Array([[1, 2],
               [7, 8]], dtype=int32)
    """
    lines = [asarray(x, None if np.size(x) else int) for x in args]
    if any(line.dtype == BOOL for line in lines):
        raise DTypeError("ix_: needs integers, got a mask.\nConvert it with flatnonzero.")
    return tuple(crossed(lines, True, "ix_"))
