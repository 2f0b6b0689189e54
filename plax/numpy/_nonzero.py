"""Selecting the elements at which a condition holds.

The size of such a result depends on values, so those must be known, unless `size=` fixes it: the
result is then truncated to that size, or padded with `fill_value`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, from_host
from plax._core.coercion import as_array
from plax._core.concrete import value_of
from plax._core.dtypes import default
from plax._core.operation import operation
from plax._core.promotion import cast, converted
from plax._core.static_arguments import as_axes, as_int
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
    """The positions at which a vector is true, perhaps padded to a fixed size."""

    positions: Array
    # False where `positions` has only padding, which is 0. None if nothing is padded.
    is_found: Array | None

    def padded(self, x: Array, fill_value: Any, axis: int = 0) -> Array:
        """`x`, which has a slice for each position, with `fill_value` in those that are padding."""
        if self.is_found is None:
            return x
        filler = cast(asarray(fill_value, x.dtype), x.dtype, x.weak_type)
        return where(laid_along(self.is_found, axis, x.ndim), x, filler)

    def take(self, x: Array, fill_value: Any, axis: int = 0) -> Array:
        """The slices of `x` at the positions, padded with `fill_value` or else with the first."""
        if x.shape[axis] == 0:
            shape = resized(x, axis, self.positions.size)
            return full(shape, 0 if fill_value is None else fill_value, x.dtype)
        taken = indexed(x, axis, self.positions)
        if fill_value is None:
            fill_value = sliced(taken, axis, 0, 1)
        return self.padded(taken, fill_value, axis)


def selection(mask: Array, size: int | None, name: str, option: str = "size=") -> Selection:
    """Where the vector `mask` is true. Without a `size`, the mask must not be traced.

    The error for a traced one tells the user to pass `option`.
    """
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
    """`nonzero`, with errors that speak of the function `name`."""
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
def nonzero(
    a: ArrayLike,
    *,
    size: int | None = None,
    fill_value: ArrayLike | Sequence[ArrayLike] | None = None,
) -> tuple[Array, ...]:
    """The indices of the elements that are not zero, in row-major order.

    Args:
        a: An array with at least one axis. NaN counts as not zero.
        size: The number of indices, which are truncated or padded to it. Required under `jit` and
            `vmap`, where it cannot depend on values.
        fill_value: The index that pads: one for all the axes, or a tuple with one for each. By
            default 0.

    Returns:
        A tuple with a vector of indices for each axis, so that `a[nonzero(a)]` is those elements.

    Examples:
        >>> import plax, plax.numpy as np
        >>> x = np.array([0, 7, 0, 5])
        >>> np.nonzero(x)
        (Array([1, 3], dtype=int32),)
        >>> plax.jit(lambda x: np.nonzero(x, size=3, fill_value=-1))(x)
        (Array([ 1,  3, -1], dtype=int32),)
    """
    return _coordinates(a, size, fill_value, "nonzero")


@operation
def flatnonzero(
    a: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The indices, in the flattened array, of the elements that are not zero.

    Args:
        a: An array of any shape. NaN counts as not zero.
        size: The length of the result, which is truncated or padded to it. Required under `jit` and
            `vmap`, where the length cannot depend on values.
        fill_value: The index that pads the result up to `size`; by default 0.

    Returns:
        A vector of increasing indices, followed by any padding.
    """
    return _coordinates(along(a, None, "flatnonzero")[0], size, fill_value, "flatnonzero")[0]


@operation
def argwhere(
    a: ArrayLike,
    *,
    size: int | None = None,
    fill_value: ArrayLike | Sequence[ArrayLike] | None = None,
) -> Array:
    """The coordinates of the elements that are not zero, with a row for each element.

    Args:
        a: An array of any shape. NaN counts as not zero.
        size: The length of the result, which is truncated or padded to it. Required under `jit` and
            `vmap`, where the length cannot depend on values.
        fill_value: The index that pads: one for all the axes, or a tuple with one for each. By
            default 0.

    Returns:
        An integer matrix with `a.ndim` columns. To index with the coordinates, use `nonzero`.

    Examples:
        >>> import plax.numpy as np
        >>> np.argwhere(np.array([[0, 3], [4, 0]]))
        Array([[0, 1],
               [1, 0]], dtype=int32)
    """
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
    """The slices along an axis at which a condition holds.

    Args:
        condition: A vector with a truth value for each slice. If it is shorter than the axis, the
            remaining slices are left out.
        a: The array to select from.
        axis: The axis to select along. None flattens `a` first.
        size: The number of slices in the result, which is truncated or padded to it. Required if
            the condition is traced.
        fill_value: What pads the result up to `size`.
        out: Must be None: a result cannot be written into an existing array.

    Returns:
        An array with the dtype of `a`, and its shape but for the size of `axis`.

    Examples:
        >>> import plax.numpy as np
        >>> np.compress(np.array([True, False, True]), np.array([1, 2, 3]), size=4, fill_value=-1)
        Array([ 1,  3, -1, -1], dtype=int32)
    """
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
    """The elements at which a condition holds, with both arrays flattened.

    Args:
        condition: A truth value for each element of `arr`, in row-major order. It is not broadcast.
        arr: The array to select from.
        size: The length of the result, which is truncated or padded to it. Required if the
            condition is traced.
        fill_value: What pads the result up to `size`.

    Returns:
        A vector with the dtype of `arr`.
    """
    return compress(ravel(condition), arr, size=size, fill_value=fill_value)


@operation
def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: int | Sequence[int] | None = None) -> Array:
    """Remove the leading and trailing zeros of a vector, or the borders of zeros of an array.

    Args:
        filt: The array to trim. Its values decide the shape of the result, so it cannot be an
            argument of a jitted function.
        trim: Which ends to trim: "f" the front, "b" the back, or "fb" both.
        axis: The axis or axes to trim. None means all.

    Returns:
        A slice of `filt` that has all its elements that are not zero. It is empty if there are
        none.

    Examples:
        >>> import plax.numpy as np
        >>> np.trim_zeros(np.array([0, 0, 1, 0, 2, 0]))
        Array([1, 0, 2], dtype=int32)
    """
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
