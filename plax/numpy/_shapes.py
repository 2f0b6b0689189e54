"""Reshaping, transposing and broadcasting."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, alias
from plax._core.coercion import as_array, as_arrays, as_axes, as_axis, as_ints
from plax._core.operation import operation
from plax._core.promotion import broadcast, common_shape
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from txpr.lists import at, moving
from txpr.types import Shape

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "expand_dims", "matrix_transpose", "moveaxis", "ndim", "permute_dims", "ravel",
    "reshape", "shape", "size", "squeeze", "swapaxes", "transpose",
]  # fmt: skip


def shape(a: Any) -> Shape:
    """The size of each axis."""
    return a.shape if type(a) is Array else np.shape(a)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


@operation
def size(a: Any, axis: Any = None) -> int:
    """The number of elements, in all or along some axes."""
    return math.prod(at(shape(a), as_axes(axis, ndim(a), "size")))


def is_column_major(order: str | None, name: str) -> bool:
    """Whether `order` is Fortran's. The orders that follow memory are C's here."""
    if order not in (None, "C", "F", "A", "K"):
        raise ArgumentError(f"{name}: {order!r} is not an order.\nUse 'C' or 'F'.")
    return order == "F"


@operation
def reshape(
    a: ArrayLike,
    shape: Any,
    order: str = "C",
    *,
    copy: bool | None = None,
    out_sharding: None = None,
) -> Array:
    """The same elements in another shape, one of whose sizes may be -1 for "the rest"."""
    x, sizes = as_array(a, "reshape"), as_ints(shape, "reshape")
    if -1 in sizes:
        known = math.prod(size for size in sizes if size != -1)
        if sizes.count(-1) > 1 or known <= 0 or x.size % known:
            raise ShapeError(
                f"reshape: cannot reshape {x.type}, which has {x.size} elements, to {sizes}.\n"
                "One size may be -1, if the product of the others divides the number of elements."
            )
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    if is_column_major(order, "reshape"):
        x = transpose(lax.reshape(transpose(x), sizes[::-1]))
    x = lax.reshape(x, sizes)
    return placed(alias(x) if copy else x, "reshape", None, out_sharding)


@operation
def ravel(a: ArrayLike, order: str = "C", *, out_sharding: None = None) -> Array:
    """The elements along one axis."""
    x = as_array(a, "ravel")
    x = transpose(x) if is_column_major(order, "ravel") else x
    return placed(lax.reshape(x, (x.size,)), "ravel", None, out_sharding)


@operation
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Permute the axes; by default, reverse them."""
    x = as_array(a, "transpose")
    order = as_axes(axes, x.ndim, "transpose")
    return lax.transpose(x, order[::-1] if axes is None else order)


@operation
def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """Axis `i` of the result is axis `axes[i]` of `a`."""
    return transpose(a, axes)


def as_matrices(a: ArrayLike, name: str) -> Array:
    x = as_array(a, name)
    if x.ndim < 2:
        raise ShapeError(f"{name}: needs a matrix or a stack of them, got {x.type}.")
    return x


@operation
def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""
    return swapaxes(as_matrices(x, "matrix_transpose"), -1, -2)


@operation
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = as_array(a, "swapaxes")
    i, j = (as_axis(axis, x.ndim, "swapaxes") for axis in (axis1, axis2))
    return lax.transpose(x, [{i: j, j: i}.get(axis, axis) for axis in range(x.ndim)])


@operation
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Array:
    """Move axes to new places, and keep the others in order."""
    x = as_array(a, "moveaxis")
    sources, destinations = (as_axes(axes, x.ndim, "moveaxis") for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ArgumentError(f"moveaxis: cannot move the axes {source} to {destination}.")
    return lax.transpose(x, moving(x.ndim, sources, destinations))


@operation
def expand_dims(a: ArrayLike, axis: Any) -> Array:
    """Add axes of size 1, at the places that they are to have."""
    return lax.expand_dims(a, axis)


@operation
def squeeze(a: ArrayLike, axis: Any = None) -> Array:
    """Remove axes of size 1; by default, all of them."""
    x = as_array(a, "squeeze")
    return lax.squeeze(
        x, [i for i, size in enumerate(x.shape) if size == 1] if axis is None else axis
    )


@operation
def broadcast_to(array: ArrayLike, shape: Any, *, out_sharding: None = None) -> Array:
    """Repeat along new first axes, and along axes of size 1."""
    x, sizes = as_array(array, "broadcast_to"), as_ints(shape, "broadcast_to")
    if common_shape("broadcast_to", (x.shape, sizes)) != sizes:
        raise ShapeError(f"broadcast_to: cannot broadcast {x.type} to the smaller shape {sizes}.")
    return placed(broadcast(x, sizes), "broadcast_to", None, out_sharding)


broadcast_shapes = lax.broadcast_shapes


@operation
def broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    """The arrays in the shape to which all broadcast. Each keeps its dtype."""
    arrays = as_arrays(args, "broadcast_arrays")
    sizes = common_shape("broadcast_arrays", [x.shape for x in arrays])
    return tuple(broadcast(x, sizes) for x in arrays)


def with_rank(x: Array, rank: int) -> Array:
    """`x` with at least `rank` axes, of which any new ones come first."""
    return lax.reshape(x, (1,) * (rank - x.ndim) + x.shape)


@operation
def atleast_1d(*arys: ArrayLike) -> Any:
    """."""
    arrays = [with_rank(x, 1) for x in as_arrays(arys, "atleast_1d")]
    return arrays[0] if len(arrays) == 1 else arrays


@operation
def atleast_2d(*arys: ArrayLike) -> Any:
    """."""
    arrays = [with_rank(x, 2) for x in as_arrays(arys, "atleast_2d")]
    return arrays[0] if len(arrays) == 1 else arrays


@operation
def atleast_3d(*arys: ArrayLike) -> Any:
    """."""
    arrays = [
        x if x.ndim >= 3 else expand_dims(with_rank(x, 2), -1)
        for x in as_arrays(arys, "atleast_3d")
    ]
    return arrays[0] if len(arrays) == 1 else arrays
