"""Repeating, rolling, flipping and rotating."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.sharding import NamedSharding
from plax import lax
from plax._core.array import Array, ArrayLike, from_host
from plax._core.coercion import as_array
from plax._core.concrete import value_of
from plax._core.operation import operation
from plax._core.promotion import broadcast
from plax._core.static_arguments import as_axes, as_axis, as_int, as_ints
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
def tile(A: ArrayLike, reps: int | Sequence[int]) -> Array:  # noqa: N803
    """Repeat a whole array, with the copies end to end.

    Args:
        A: The array to repeat. It gains leading axes of size 1 if `reps` has more entries than it
            has axes.
        reps: The number of copies along each of the last axes. Static under `jit`.

    Returns:
        An array whose sizes are those of `A` times `reps`.

    Examples:
        >>> import plax.numpy as np
        >>> np.tile(np.array([1, 2]), (2, 3))
        Array([[1, 2, 1, 2, 1, 2],
               [1, 2, 1, 2, 1, 2]], dtype=int32)
    """
    counts = as_ints(reps, "tile")
    x = with_rank(as_array(A, "tile"), len(counts))
    return lax.tile(x, (1,) * (x.ndim - len(counts)) + counts)


@operation
def resize(a: ArrayLike, new_shape: int | Sequence[int]) -> Array:
    """Fill a shape of any size with the elements of an array, starting over as often as needed.

    Args:
        a: The array whose elements are taken, in row-major order. If it is empty, the result is
            zeros.
        new_shape: The shape of the result. Static under `jit`.

    Returns:
        An array of that shape, with the dtype of `a`.

    Examples:
        >>> import plax.numpy as np
        >>> np.resize(np.array([1, 2, 3]), 7)
        Array([1, 2, 3, 1, 2, 3, 1], dtype=int32)
    """
    x = ravel(as_array(a, "resize"))
    blank = zeros_like(x, shape=as_ints(new_shape, "resize"))
    if x.size == 0:
        return blank
    return lax.reshape(tile(x, -(-blank.size // x.size))[: blank.size], blank.shape)


@operation
def repeat(
    a: ArrayLike,
    repeats: ArrayLike | Sequence[int],
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
    out_sharding: NamedSharding | PartitionSpec | None = None,
) -> Array:
    """Repeat each element, or each slice along an axis, with its copies side by side.

    Args:
        a: The array whose elements are repeated.
        repeats: One count for all the slices, or a count for each. Static under `jit`, unless there
            is a `total_repeat_length`.
        axis: The axis to repeat along. None flattens `a` first.
        total_repeat_length: The size of the result along `axis`, which is truncated to it, or
            padded with the last slice of `a`.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, that `a` is given
            before it is repeated.

    Returns:
        An array with the dtype of `a`, whose size along `axis` is the sum of the counts.

    Examples:
        >>> import plax.numpy as np
        >>> np.repeat(np.array([1, 2]), 3)
        Array([1, 1, 1, 2, 2, 2], dtype=int32)
        >>> np.repeat(np.array([1, 2, 3]), np.array([2, 0, 1]))
        Array([1, 1, 3], dtype=int32)
    """
    x, axis = along(as_array(a, "repeat"), axis, "repeat")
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
            return placed(lax.collapse(copies, axis, axis + 2), "repeat", None, out_sharding)
        indices = from_host(np.arange(size, dtype=counter_dtype(size)).repeat(known.astype(int)))
    return placed(read(x, (*[slice(None)] * axis, indices)), "repeat", None, out_sharding)


def _repeated_indices(counts: Array, total: int) -> Array:
    """Each index `i`, `counts[i]` times over, truncated or padded to `total` entries."""
    ends = lax.cumsum(counts[:-1])
    return lax.cumsum(zeros(total, counter_dtype(counts.size)).at[ends].add(1))


@operation
def roll(
    a: ArrayLike, shift: ArrayLike | Sequence[int], axis: int | Sequence[int] | None = None
) -> Array:
    """Shift elements cyclically: what leaves at one end comes in at the other.

    Args:
        a: The array to shift.
        shift: How far, towards higher indices: one integer, or one for each axis. It may be
            negative, and may be traced.
        axis: The axis or axes to shift along. None shifts the flattened array.

    Returns:
        An array with the shape and dtype of `a`.

    Examples:
        >>> import plax.numpy as np
        >>> np.roll(np.arange(5), 2)
        Array([3, 4, 0, 1, 2], dtype=int32)
    """
    x = as_array(a, "roll")
    if axis is None:
        return lax.reshape(roll(ravel(x), shift, 0), x.shape)
    axes = [as_axis(one, x.ndim, "roll") for one in as_ints(axis, "roll")]
    shifts = _as_shifts(shift)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll: cannot pair {len(shifts)} shifts with the axes {axis}.")
    for i in range(max(len(shifts), len(axes)) if x.size and shifts and axes else 0):
        x = _rolled(x, shifts[i % len(shifts)], axes[i % len(axes)])
    return x


def _as_shifts(shift: Any) -> list[Any]:
    return list(shift) if isinstance(shift, list | tuple) or ndim(shift) else [shift]


def _rolled(x: Array, shift: Any, axis: int) -> Array:
    size = x.shape[axis]
    if type(shift) is Array:
        start = size - as_indices(shift, "roll", "shifts") % size
        return dynamic_slice_in_dim(lax.concatenate([x, x], axis), start, size, axis)
    moved = as_int(shift, "roll") % size
    return lax.concatenate(lax.split(x, [size - moved, moved], axis)[::-1], axis)


@operation
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Move an axis to just before another. `moveaxis` says the same more simply.

    Args:
        a: The array to transpose.
        axis: The axis to move.
        start: The axis of `a` before which it goes, or `a.ndim` to put it last.

    Returns:
        The elements of `a`, with the other axes in their old order.
    """
    x, start = as_array(a, "rollaxis"), as_int(start, "rollaxis")
    axis = as_axis(axis, x.ndim, "rollaxis")
    if abs(start) > x.ndim:
        raise AxisError(f"rollaxis: start {start} is out of range for {x.type}.")
    if start < 0:
        start += x.ndim
    return moveaxis(x, axis, start - 1 if axis < start else start)


@operation
def flip(m: ArrayLike, axis: int | Sequence[int] | None = None) -> Array:
    """Reverse the order of the elements along some axes.

    Args:
        m: The array to reverse.
        axis: The axis or axes to reverse. None means all.

    Returns:
        An array with the shape and dtype of `m`.
    """
    x = as_array(m, "flip")
    return lax.rev(x, as_axes(axis, x.ndim, "flip"))


@operation
def flipud(m: ArrayLike) -> Array:
    """Reverse an array along its first axis, which turns a matrix upside down.

    Args:
        m: An array with at least one axis.

    Returns:
        The same as `m[::-1]`.
    """
    x = as_array(m, "flipud")
    return flip(x, as_axis(0, x.ndim, "flipud"))


@operation
def fliplr(m: ArrayLike) -> Array:
    """Reverse an array along its second axis, which mirrors a matrix from left to right.

    Args:
        m: An array with at least two axes.

    Returns:
        The same as `m[:, ::-1]`.
    """
    x = as_array(m, "fliplr")
    return flip(x, as_axis(1, x.ndim, "fliplr"))


@operation
def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Rotate an array by quarter turns. With the default axes, a printed matrix turns
    anticlockwise.

    Args:
        m: An array with at least two axes.
        k: The number of quarter turns, which may be negative. Static under `jit`.
        axes: The plane of the rotation, which goes from the first axis towards the second.

    Returns:
        The rotated array. For an odd `k`, the sizes of the two axes are exchanged.

    Examples:
        >>> import plax.numpy as np
        >>> np.rot90(np.array([[1, 2], [3, 4]]))
        Array([[2, 4],
               [1, 3]], dtype=int32)
    """
    x, turns = as_array(m, "rot90"), as_int(k, "rot90") % 4
    plane = as_axes(axes, x.ndim, "rot90")
    if len(plane) != 2:
        raise ArgumentError(f"rot90: a plane has two axes, got {axes}.")
    x = flip(x, [(), plane[1:], plane, plane[:1]][turns])
    return swapaxes(x, *plane) if turns % 2 else x
