"""Coordinates on a grid."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_arrays, as_ints
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.operation import operation
from plax._core.promotion import broadcast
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
    """Each vector along an axis of its own."""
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
    """The coordinates of a grid. With "xy" the first varies along a row; with "ij", a column."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    lines = as_arrays(xi, "meshgrid")
    order = moving(len(lines), [0], [1]) if indexing == "xy" and lines[1:] else range(len(lines))
    grids = crossed([lines[i] for i in order], sparse, "meshgrid")
    return tuple(grids[i] for i in order)


@operation
def indices(dimensions: Sequence[int], dtype: DTypeLike = None, sparse: bool = False) -> Any:
    """Each element's own index along each axis: stacked, or if `sparse`, a tuple."""
    dtype = as_dtype(dtype, default("i"))
    grids = crossed([lax.iota(dtype, n) for n in as_ints(dimensions, "indices")], sparse, "indices")
    if sparse:
        return tuple(grids)
    return stack(grids) if grids else zeros(0, dtype)


@operation
def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: DTypeLike = float, **kwargs: Any
) -> Any:
    """`function(i, j, ...)` at each index of a shape."""
    sizes = as_ints(shape, "fromfunction")

    def mapped(*known: Array) -> Any:
        if len(known) == len(sizes):
            return function(*known, **kwargs)
        return vmap(lambda index: mapped(*known, index))(lax.iota(dtype, sizes[len(known)]))

    return mapped()


@operation
def ix_(*args: Any) -> tuple[Array, ...]:
    """Index arrays that select every combination of the given indices, one list for each axis."""
    lines = [asarray(x, None if np.size(x) else int) for x in args]
    if any(line.dtype == BOOL for line in lines):
        raise DTypeError("ix_: needs integers, got a mask.\nConvert it with flatnonzero.")
    return tuple(crossed(lines, True, "ix_"))
