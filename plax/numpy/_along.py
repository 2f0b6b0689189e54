"""Small helpers for functions that work along an axis, and for reading their arguments."""

from typing import Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax import lax
from plax._core.array import Array
from plax._core.coercion import as_array
from plax._core.static_arguments import as_axis
from plax.errors import DTypeError, ShapeError
from plax.numpy._creation import asarray
from txpr.types import BOOL


def along(a: Any, axis: int | None, name: str) -> tuple[Array, int]:
    """`a` as an array, and `axis` counted from 0. For None, the flattened array and 0."""
    x = as_array(a, name)
    return (lax.reshape(x, (x.size,)), 0) if axis is None else (x, as_axis(axis, x.ndim, name))


def unlisted(a: Any) -> Any:
    """A list or a tuple as an array. Python's numbers keep 64 bits until promotion decides."""
    if not isinstance(a, list | tuple | range):
        return a
    if any(type(leaf) is Array for leaf in registry.flatten(a)[0]):
        return asarray(a)
    try:
        return np.array(a)
    except ValueError:
        raise ShapeError(f"the nested sequences {a!r:.60} are not all of one shape.") from None


def check_vector(x: Array, name: str, role: str) -> None:
    if x.ndim != 1:
        raise ShapeError(f"{name}: {role} must have one axis, got {x.type}.")


def indexed(x: Array, axis: int, key: Any) -> Array:
    """`x[key]` on `axis`."""
    return x[(*[slice(None)] * axis, key)]


def sliced(x: Array, axis: int, start: int | None, stop: int | None = None) -> Array:
    """`x[start:stop]` on `axis`."""
    return indexed(x, axis, slice(start, stop))


def resized(x: Array, axis: int, size: int) -> tuple[int, ...]:
    """The shape of `x` with another size on `axis`."""
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def laid_along(vector: Array, axis: int, rank: int) -> Array:
    """`vector` in a shape that broadcasts along `axis` of an array of this rank."""
    return lax.reshape(vector, (vector.size, *[1] * (rank - 1 - axis)))


def as_mask(where: Any, name: str) -> Array | None:
    """The `where` of a reduction. Numbers are refused, as they may be meant as indices."""
    if where is None:
        return None
    mask = as_array(where, name)
    if mask.dtype != BOOL:
        raise DTypeError(
            f"{name}: where must be bool, got {mask.type}.\nCompare it, as in where=mask != 0."
        )
    return mask
