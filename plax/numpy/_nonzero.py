"""Selecting the elements at which a condition holds.

The size of such a result depends on values, so those must be known, unless `size=` fixes it: the
result is then truncated to that size, or padded with `fill_value`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, from_host
from plax._core.coercion import as_array, as_axes, as_int
from plax._core.concrete import value_of
from plax._core.dtypes import default
from plax._core.operation import operation
from plax._core.promotion import cast, converted
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, IndexingError, ShapeError
from plax.numpy._along import along, check_vector, indexed, laid_along, resized, sliced
from plax.numpy._creation import asarray
from plax.numpy._filled import full, zeros
from plax.numpy._logic import where
from plax.numpy._shapes import ndim, ravel
from txpr.lists import without
from txpr.types import BOOL, counter_dtype

__all__ = ["argwhere", "compress", "extract", "flatnonzero", "nonzero", "trim_zeros"]


class Selection(NamedTuple):
    """The places at which a vector is true."""

    positions: Array
    # False where `places` is only padding, which is 0; None if there is none.
    is_found: Array | None

    def padded(self, x: Array, fill_value: Any, axis: int = 0) -> Array:
        """`x`, which has a slice for each place, with `fill_value` in those of the padding."""
        if self.is_found is None:
            return x
        filler = cast(asarray(fill_value, x.dtype), x.dtype, x.weak_type)
        return where(laid_along(self.is_found, axis, x.ndim), x, filler)

    def take(self, x: Array, fill_value: Any, axis: int = 0) -> Array:
        """The slices of `x` at these places. Without a `fill_value`, the first is repeated."""
        if x.shape[axis] == 0:
            shape = resized(x, axis, self.positions.size)
            return full(shape, 0 if fill_value is None else fill_value, x.dtype)
        taken = indexed(x, axis, self.positions)
        if fill_value is None:
            fill_value = sliced(taken, axis, 0, 1)
        return self.padded(taken, fill_value, axis)


def selection(mask: Array, size: int | None, name: str, option: str = "size=") -> Selection:
    dtype = np.promote_types(default("i"), counter_dtype(mask.size))
    if size is None:
        remedy = f"The size of the result depends on it: fix that with {option}"
        contents = value_of(mask, name, remedy=remedy)
        return Selection(from_host(np.flatnonzero(contents).astype(dtype)), None)
    size = as_int(size, f"{name}: size")
    if size < 0:
        raise ShapeError(f"{name}: size must not be negative, got {size}.")
    ones = cast(mask, dtype)
    slots = where(mask, lax.cumsum(ones) - 1, size)
    positions = zeros(size, dtype).at[slots].set(lax.iota(dtype, mask.size))
    return Selection(positions, lax.iota(dtype, size) < lax.reduce_sum(ones, [0]))


def _coordinates(a: ArrayLike, size: int | None, fill_value: Any, name: str) -> tuple[Array, ...]:
    mask = converted(a, BOOL, name)
    if mask.ndim == 0:
        raise ShapeError(f"{name}: the array must have an axis, got a scalar.\nUse atleast_1d.")
    fill_value = 0 if fill_value is None else fill_value
    fills = fill_value if isinstance(fill_value, Sequence) else [fill_value] * mask.ndim
    if len(fills) != mask.ndim or any(map(ndim, fills)):
        raise ShapeError(
            f"{name}: fill_value must be a scalar, or a tuple of one for each axis of shape "
            f"{mask.shape}, got {fill_value}."
        )
    found = selection(ravel(mask), size, name)
    flat, coordinates = found.positions, []
    for length in mask.shape[:0:-1]:
        coordinates.append(lax.rem(flat, max(length, 1)))
        flat = lax.div(flat, max(length, 1))
    return tuple(map(found.padded, [flat, *reversed(coordinates)], fills))


@operation
def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """For each axis, the indices of the elements that are not zero. `jit` needs a `size`.

    >>> import plax, plax.numpy as np
    >>> print(*plax.jit(lambda x: np.nonzero(x, size=3, fill_value=-1))(np.array([0, 7, 0, 5])))
    [ 1  3 -1]
    """
    return _coordinates(a, size, fill_value, "nonzero")


@operation
def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """`nonzero` of the flattened array."""
    return _coordinates(along(a, None, "flatnonzero")[0], size, fill_value, "flatnonzero")[0]


@operation
def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """`nonzero`, as a row of indices for each element."""
    x = as_array(a, "argwhere")
    columns = _coordinates(x if x.ndim else ravel(x), size, fill_value, "argwhere")
    return lax.concatenate([column[:, None] for column in columns], 1)[:, : x.ndim]


@operation
def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
    out: None = None,
) -> Array:
    """The slices along an axis at which `condition` holds. `jit` needs a `size`."""
    refuse_out("compress", out)
    (x, axis), mask = along(a, axis, "compress"), asarray(condition, BOOL)
    check_vector(mask, "compress", "the condition")
    length = x.shape[axis]
    if (
        size is None
        and mask.size > length
        and selection(mask[length:], None, "compress").positions.size
    ):
        raise IndexingError(f"compress: the condition holds beyond axis {axis} of {x.type}.")
    return selection(mask[:length], size, "compress").take(x, fill_value, axis)


@operation
def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    """`compress`, with both arrays flattened."""
    return compress(ravel(condition), arr, size=size, fill_value=fill_value)


@operation
def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Any = None) -> Array:
    """Remove the zeros at the front ("f") and at the back ("b") of some axes; by default, all."""
    x, ends = as_array(filt, "trim_zeros"), trim.lower()
    if not set(ends) <= set("fb"):
        raise ArgumentError(f"trim_zeros: trim must be 'f', 'b' or 'fb', got {trim!r}.")
    remedy = "The size of the result depends on it: use nonzero with size="
    mask = value_of(cast(x, BOOL), "trim_zeros", remedy=remedy)
    for i in as_axes(axis, x.ndim, "trim_zeros"):
        used = np.flatnonzero(mask.any(without(range(x.ndim), [i]))).tolist()
        start, stop = (used[0], used[-1] + 1) if used else (x.shape[i], 0)
        x = sliced(x, i, start if "f" in ends else None, stop if "b" in ends else None)
    return x
