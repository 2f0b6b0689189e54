"""Repeating, rolling, flipping and rotating."""

from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, from_host
from plax._core.coercion import as_array, as_axes, as_axis, as_int, as_ints
from plax._core.concrete import value_of
from plax._core.operation import operation
from plax._core.promotion import broadcast
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, AxisError, ShapeError
from plax.lax._in_dim import dynamic_slice_in_dim
from plax.numpy._along import along
from plax.numpy._filled import zeros, zeros_like
from plax.numpy._indexing import as_indices, read
from plax.numpy._shapes import moveaxis, ndim, ravel, swapaxes, with_rank
from txpr.lists import without
from txpr.types import counter_dtype

__all__ = ["flip", "fliplr", "flipud", "repeat", "resize", "roll", "rollaxis", "rot90", "tile"]


@operation
def tile(A: ArrayLike, reps: Any) -> Array:  # noqa: N803
    """Lay copies end to end, as many along each of the last axes as `reps` says."""
    counts = as_ints(reps, "tile")
    x = with_rank(as_array(A, "tile"), len(counts))
    return lax.tile(x, (1,) * (x.ndim - len(counts)) + counts)


@operation
def resize(a: ArrayLike, new_shape: Any) -> Array:
    """Fill a shape with the elements of `a`, over and over if need be."""
    x = ravel(as_array(a, "resize"))
    blank = zeros_like(x, shape=as_ints(new_shape, "resize"))
    if x.size == 0:
        return blank
    return lax.reshape(tile(x, -(-blank.size // x.size))[: blank.size], blank.shape)


@operation
def repeat(
    a: ArrayLike,
    repeats: Any,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: None = None,
) -> Array:
    """Repeat each slice along an axis, or each element, a number of times.

    Traced `repeats` need `total_repeat_length`, to which the result is cut, or padded with the
    last slice.
    """
    x = placed(as_array(a, "repeat"), "repeat", None, out_sharding)
    x, axis = along(x, axis, "repeat")
    counts, size = as_indices(repeats, "repeat", "counts"), x.shape[axis]
    if counts.ndim > 1 or counts.size not in (1, size):
        raise ShapeError(
            f"repeat: needs one count, or one for each slice along axis {axis} of {x.type}, "
            f"got {counts.type}."
        )
    if total_repeat_length is not None:
        indices = _repeated_indices(
            broadcast(counts, (size,)), as_int(total_repeat_length, "repeat")
        )
    else:
        known = value_of(counts, "repeat", remedy="Give total_repeat_length")
        if np.any(known < 0):
            raise ShapeError(f"repeat: the counts must not be negative, got {known.min()}.")
        if known.size == 1:
            shape = (*x.shape[: axis + 1], known.item(), *x.shape[axis + 1 :])
            copies = broadcast(x, shape, without(range(len(shape)), [axis + 1]))
            return lax.collapse(copies, axis, axis + 2)
        indices = from_host(np.arange(size, dtype=counter_dtype(size)).repeat(known.astype(int)))
    return read(x, (*[slice(None)] * axis, indices))


def _repeated_indices(counts: Array, total: int) -> Array:
    """For each of `total` places, how many runs of the lengths `counts` have ended before it."""
    ends = lax.cumsum(counts[:-1])
    return lax.cumsum(zeros(total, counter_dtype(counts.size)).at[ends].add(1))


@operation
def roll(a: ArrayLike, shift: Any, axis: Any = None) -> Array:
    """Shift along some axes, or in flat order. What leaves at one end comes in at the other."""
    x = as_array(a, "roll")
    if axis is None:
        return lax.reshape(roll(ravel(x), shift, 0), x.shape)
    axes = [as_axis(one, x.ndim, "roll") for one in as_ints(axis, "roll")]
    shifts = list(shift) if isinstance(shift, list | tuple) or ndim(shift) else [shift]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll: cannot pair {len(shifts)} shifts with the axes {axis}.")
    for i in range(max(len(shifts), len(axes)) if x.size and shifts and axes else 0):
        x = _rolled(x, shifts[i % len(shifts)], axes[i % len(axes)])
    return x


def _rolled(x: Array, shift: Any, axis: int) -> Array:
    size = x.shape[axis]
    if type(shift) is Array:
        start = size - as_indices(shift, "roll", "shifts") % size
        return dynamic_slice_in_dim(lax.concatenate([x, x], axis), start, size, axis)
    moved = as_int(shift, "roll") % size
    return lax.concatenate(lax.split(x, [size - moved, moved], axis)[::-1], axis)


@operation
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Move an axis to just before the one that is now at `start`."""
    x, start = as_array(a, "rollaxis"), as_int(start, "rollaxis")
    axis = as_axis(axis, x.ndim, "rollaxis")
    if abs(start) > x.ndim:
        raise AxisError(f"rollaxis: start {start} is out of range for {x.type}.")
    if start < 0:
        start += x.ndim
    return moveaxis(x, axis, start - 1 if axis < start else start)


@operation
def flip(m: ArrayLike, axis: Any = None) -> Array:
    """Reverse along some axes; by default, along all."""
    x = as_array(m, "flip")
    return lax.rev(x, as_axes(axis, x.ndim, "flip"))


@operation
def flipud(m: ArrayLike) -> Array:
    """Reverse along the first axis."""
    x = as_array(m, "flipud")
    return flip(x, as_axis(0, x.ndim, "flipud"))


@operation
def fliplr(m: ArrayLike) -> Array:
    """Reverse along the second axis."""
    x = as_array(m, "fliplr")
    return flip(x, as_axis(1, x.ndim, "fliplr"))


@operation
def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Make `k` quarter turns, from the first of `axes` towards the second."""
    x, turns = as_array(m, "rot90"), as_int(k, "rot90") % 4
    plane = as_axes(axes, x.ndim, "rot90")
    if len(plane) != 2:
        raise ArgumentError(f"rot90: a plane has two axes, got {axes}.")
    x = flip(x, [(), plane[1], plane, plane[0]][turns])
    return swapaxes(x, *plane) if turns % 2 else x
