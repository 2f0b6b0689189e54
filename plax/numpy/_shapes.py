"""Reshaping, reordering, joining and cutting."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._array import Array, ArrayLike
from plax._boundary import public
from plax._entry import as_array, as_axes, as_axis, as_int, as_ints
from plax._promotion import broadcast, common_shape, promote
from plax.errors import ArgumentError, ShapeError
from txpr.lists import moving, without
from txpr.types import Shape

__all__ = [
    "broadcast_to",
    "concatenate",
    "expand_dims",
    "flip",
    "moveaxis",
    "ndim",
    "ravel",
    "reshape",
    "shape",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "transpose",
]


def shape(a: Any) -> Shape:
    """The size of each axis."""
    return a.shape if type(a) is Array else np.shape(a)


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


@public
def reshape(a: ArrayLike, shape: Any) -> Array:
    """The same elements in another shape, one of whose sizes may be -1 for "the rest"."""
    x, sizes = as_array(a, "reshape"), as_ints(shape, "reshape")
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) > 1 or (-1 in sizes and (known <= 0 or x.size % known)):
        raise ShapeError(
            f"reshape: cannot reshape {x._type}, which has {x.size} elements, to {sizes}.\n"
            "One size may be -1, if the product of the others divides the number of elements."
        )
    return lax.reshape(x, [x.size // known if size == -1 else size for size in sizes])


@public
def ravel(a: ArrayLike) -> Array:
    """The elements along one axis."""
    x = as_array(a, "ravel")
    return lax.reshape(x, (x.size,))


@public
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Permute the axes; by default, reverse them."""
    x = as_array(a, "transpose")
    order = as_axes(axes, x.ndim, "transpose")
    return lax.transpose(x, order[::-1] if axes is None else order)


@public
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = as_array(a, "swapaxes")
    i, j = (as_axis(axis, x.ndim, "swapaxes") for axis in (axis1, axis2))
    return lax.transpose(x, [{i: j, j: i}.get(axis, axis) for axis in range(x.ndim)])


@public
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Array:
    """Move axes to new places, and keep the others in order."""
    x = as_array(a, "moveaxis")
    sources, places = (as_axes(axes, x.ndim, "moveaxis") for axes in (source, destination))
    if len(sources) != len(places):
        raise ArgumentError(f"moveaxis: cannot move the axes {source} to {destination}.")
    return lax.transpose(x, moving(x.ndim, sources, places))


@public
def expand_dims(a: ArrayLike, axis: Any) -> Array:
    """Add axes of size 1, at the places that they are to have."""
    x, new = as_array(a, "expand_dims"), as_ints(axis, "expand_dims")
    sizes = list(x.shape)
    for place in sorted(as_axes(new, x.ndim + len(new), "expand_dims")):
        sizes.insert(place, 1)
    return lax.reshape(x, sizes)


@public
def squeeze(a: ArrayLike, axis: Any = None) -> Array:
    """Remove axes of size 1; by default, all of them."""
    x = as_array(a, "squeeze")
    axes = as_axes(axis, x.ndim, "squeeze")
    if axis is not None and any(x.shape[i] != 1 for i in axes):
        raise ShapeError(f"squeeze: axis {axis} of {x._type} does not have size 1.")
    return lax.reshape(x, without(x.shape, [i for i in axes if x.shape[i] == 1]))


@public
def broadcast_to(array: ArrayLike, shape: Any) -> Array:
    """Repeat along new first axes, and along axes of size 1."""
    x, sizes = as_array(array, "broadcast_to"), as_ints(shape, "broadcast_to")
    if common_shape("broadcast_to", (x.shape, sizes)) != sizes:
        raise ShapeError(f"broadcast_to: cannot broadcast {x._type} to the smaller shape {sizes}.")
    return broadcast(x, sizes)


@public
def flip(m: ArrayLike, axis: Any = None) -> Array:
    """Reverse along some axes; by default, along all."""
    x = as_array(m, "flip")
    return lax.rev(x, as_axes(axis, x.ndim, "flip"))


def _parts(arrays: Any, name: str) -> list[Array]:
    parts = list(arrays)
    if not parts:
        raise ArgumentError(f"{name}: needs at least one array.")
    return promote(name, parts)


@public
def concatenate(arrays: Sequence[ArrayLike], axis: int | None = 0) -> Array:
    """Join along an axis, or with None, flattened."""
    parts = _parts(arrays, "concatenate")
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    return lax.concatenate(parts, as_axis(axis, parts[0].ndim, "concatenate"))


@public
def stack(arrays: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    parts = _parts(arrays, "stack")
    other = next((part for part in parts if part.shape != parts[0].shape), None)
    if other is not None:
        raise ShapeError(
            f"stack: the arrays must have one shape, got {parts[0]._type} and {other._type}."
        )
    axis = as_axis(axis, parts[0].ndim + 1, "stack")
    return lax.concatenate([expand_dims(part, axis) for part in parts], axis)


@public
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut into a number of equal parts, or at the given indices."""
    x = as_array(ary, "split")
    axis = as_axis(axis, x.ndim, "split")
    size = x.shape[axis]
    if ndim(indices_or_sections) == 0:
        count = as_int(indices_or_sections, "split")
        if count <= 0 or size % count:
            raise ShapeError(
                f"split: cannot cut axis {axis} of {x._type} into {count} equal parts."
            )
        return lax.split(x, [size // count] * count, axis)
    cuts = [slice(i).indices(size)[1] for i in as_ints(indices_or_sections, "split")]
    if cuts != sorted(cuts):
        raise ShapeError(f"split: the indices must not decrease, got {indices_or_sections}.")
    return lax.split(x, [b - a for a, b in itertools.pairwise([0, *cuts, size])], axis)
