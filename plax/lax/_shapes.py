"""Making arrays, and moving their elements about."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

from plax._base.options import options
from plax._core import promotion
from plax._core.array import Array, ArrayLike, alias, with_weakness
from plax._core.coercion import as_array
from plax._core.dispatch import apply, apply_all
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.named_axes import cast_to
from plax._core.operation import operation
from plax._core.promotion import as_array_of, common_shape
from plax._core.static_arguments import as_axes, as_axis, as_int, as_ints
from plax._sharding.keywords import placed, placed_like, placed_with_same_marks
from plax._staging.arguments import placeholder
from plax.errors import ArgumentError, ShapeError, ShardingTypeError
from plax.lax._operands import OutSharding, of_one_dtype
from txpr.lists import without
from txpr.sharding import Sharding
from txpr.types import Shape

__all__ = [
    "broadcast",
    "broadcast_in_dim",
    "broadcast_like",
    "broadcast_shapes",
    "broadcast_to_rank",
    "broadcasted_iota",
    "collapse",
    "concatenate",
    "empty",
    "expand_dims",
    "full",
    "full_like",
    "iota",
    "pad",
    "reshape",
    "rev",
    "slice",
    "split",
    "squeeze",
    "stack",
    "tile",
    "transpose",
    "unstack",
]


@operation
def broadcasted_iota(
    dtype: DTypeLike, shape: Sequence[int], dimension: int, *, out_sharding: OutSharding = None
) -> Array:
    """An array in which each element is its own index along one axis.

    Args:
        dtype: The numeric dtype of the result.
        shape: The shape of the result.
        dimension: The axis along which the values rise, counted from 0.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array that counts from 0 along `dimension`, and is constant along the other axes.

    Examples:
        >>> from plax import lax
        >>> print(lax.broadcasted_iota("int32", (2, 3), 1))
        [[0 1 2]
         [0 1 2]]
    """
    axis = as_int(dimension, "iota")
    x = apply("iota", shape=as_ints(shape, "iota"), axis=axis, dtype=as_dtype(dtype))
    return placed(x, "iota", None, out_sharding)


@operation
def iota(dtype: DTypeLike, size: int) -> Array:
    """The numbers from 0 to `size - 1`.

    Args:
        dtype: The numeric dtype of the result.
        size: How many numbers.

    Returns:
        A vector of length `size`.
    """
    return broadcasted_iota(dtype, (size,), 0)


@operation
def full(
    shape: int | Sequence[int],
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    *,
    sharding: Any = None,
) -> Array:
    """An array that has one value throughout.

    Args:
        shape: The shape of the result. An integer gives a vector.
        fill_value: A scalar, which may be traced.
        dtype: The dtype of the result. None keeps that of `fill_value`, which is weak for a Python
            number.
        sharding: A device, a sharding, or a `PartitionSpec` on the current mesh, for the result.

    Returns:
        An array of `shape` in which every element is `fill_value`.
    """
    x = as_array_of(fill_value, dtype, "full")
    if x.ndim:
        raise ShapeError(f"full: the value must be a scalar, got {x.type}.\nUse broadcast_in_dim.")
    return placed(broadcast(x, as_ints(shape, "full")), "full", sharding)


@operation
def full_like(
    x: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    shape: int | Sequence[int] | None = None,
    sharding: Any = None,
) -> Array:
    """An array that has one value throughout, and otherwise takes after `x`.

    Args:
        x: An array, or anything with a `shape` and a `dtype`, such as a `ShapeDtypeStruct`.
        fill_value: A scalar, which is converted to the dtype of the result.
        dtype: A dtype to use instead of that of `x`.
        shape: A shape to use instead of that of `x`.
        sharding: A device or a sharding to use instead of that of `x`.

    Returns:
        An array in which every element is `fill_value`. It is weak if `x` is and no `dtype` is
        given.
    """
    like = as_model(x, "full_like")
    shape = like.shape if shape is None else shape
    filled = full(shape, fill_value, as_dtype(dtype, like.dtype))
    model = placeholder(like)
    is_only_shape = type(like) is not Array and type(model) is Array and model.type.is_plain
    filled = placed_like(filled, "full_like", None if is_only_shape else like, sharding, None)
    return alias(filled, weak=dtype is None and getattr(like, "weak_type", False))


def as_model(x: Any, name: str) -> Any:
    """What a `*_like` function imitates: an array, or a description such as `eval_shape` gives."""
    return x if hasattr(x, "dtype") and not hasattr(x, "__array__") else as_array(x, name)


@operation
def empty(
    shape: int | Sequence[int], dtype: DTypeLike, *, out_sharding: OutSharding = None
) -> Array:
    """An array whose values do not matter. In plax they are zeros.

    Args:
        shape: The shape of the result. An integer gives a vector.
        dtype: The dtype of the result.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array of `shape` and `dtype`.
    """
    return placed(full(shape, False, as_dtype(dtype)), "empty", None, out_sharding)


@operation
def broadcast_in_dim(
    operand: ArrayLike,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    *,
    out_sharding: OutSharding = None,
) -> Array:
    """Broadcast to a shape, saying which axis of the result each axis of the operand becomes.

    Args:
        operand: The array to repeat.
        shape: The shape of the result.
        broadcast_dimensions: For each axis of `operand`, a different axis of the result, counted
            from 0. The two must have one size, unless that of `operand` is 1.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array of `shape`, in which `operand` is repeated along the other axes.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.broadcast_in_dim(np.array([1, 2]), (2, 3), [0]))
        [[1 1 1]
         [2 2 2]]
    """
    name = "broadcast_in_dim"
    x, dims = as_array(operand, name), as_ints(broadcast_dimensions, name)
    return placed(promotion.broadcast(x, as_ints(shape, name), dims), name, None, out_sharding)


@operation
def broadcast(
    operand: ArrayLike, sizes: Sequence[int], *, out_sharding: OutSharding = None
) -> Array:
    """Repeat an array along new first axes.

    Args:
        operand: The array to repeat.
        sizes: The sizes of the new axes only.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array of shape `(*sizes, *operand.shape)`.
    """
    x = as_array(operand, "broadcast")
    x = promotion.broadcast(x, as_ints(sizes, "broadcast") + x.shape)
    return placed(x, "broadcast", None, out_sharding)


@operation
def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Add first axes of size 1 until an array has a given rank.

    Args:
        x: An array of any shape.
        rank: How many axes the result has. If `x` has more, it stays as it is.

    Returns:
        The elements of `x`, with ones before its shape.
    """
    array = as_array(x, "broadcast_to_rank")
    return broadcast(array, (1,) * (as_int(rank, "broadcast_to_rank") - array.ndim))


@operation
def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """Broadcast an array to the shape of another, by NumPy's rule.

    Args:
        arr: The array to repeat. Its axes line up with the last ones of `like_arr`.
        like_arr: An array or a `ShapeDtypeStruct`, of which the shape and the sharding in the type
            are used.

    Returns:
        An array with the shape of `like_arr` and the dtype of `arr`.
    """
    x, like = as_array(arr, "broadcast_like"), as_model(like_arr, "broadcast_like")
    result = promotion.broadcast(x, like.shape)
    if type(like) is not Array or not like.type.sharding.dims:
        return result
    own, wanted = result.type.sharding, Sharding(like.type.sharding.dims)
    if options.checks_shardings and own.conflicts_with(wanted):
        raise ShardingTypeError(
            f"broadcast_like: {x.type} is not sharded as {like.type} is.\nUse plax.reshard on it."
        )
    return cast_to(result, own.joined(wanted))


@operation
def broadcast_shapes(*shapes: int | Sequence[int]) -> Shape:
    """The shape to which arrays of the given shapes broadcast, by NumPy's rule.

    Args:
        *shapes: Shapes, which are lined up at their last axes. Along each axis, the sizes other
            than 1 must agree.

    Returns:
        A tuple as long as the longest of them.
    """
    given = [as_ints(shape, "broadcast_shapes") for shape in shapes]
    if any(size < 0 for shape in given for size in shape):
        raise ShapeError(f"broadcast_shapes: sizes must not be negative, got {given}.")
    return common_shape("broadcast_shapes", given)


@operation
def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """Repeat a whole array, with the copies end to end along each axis.

    Args:
        operand: The array to repeat.
        reps: The number of copies along each axis: exactly one count for each, from 0.

    Returns:
        An array whose axis `i` has size `reps[i] * operand.shape[i]`.
    """
    x, counts = as_array(operand, "tile"), as_ints(reps, "tile")
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ShapeError(
            f"tile: needs a count of 0 or more for each axis of {x.type}, got {counts}."
        )
    pairs = list(zip(counts, x.shape, strict=True))
    spread = broadcast_in_dim(x, [size for pair in pairs for size in pair], range(1, 2 * x.ndim, 2))
    return reshape(spread, [count * size for count, size in pairs])


@operation
def reshape(
    operand: ArrayLike,
    new_sizes: Sequence[int],
    dimensions: Sequence[int] | None = None,
    *,
    out_sharding: OutSharding = None,
) -> Array:
    """The same elements, in row-major order, in another shape.

    Args:
        operand: An array of any shape.
        new_sizes: The shape of the result, with as many elements. Unlike in `plax.numpy.reshape`,
            no size may be -1.
        dimensions: A permutation by which `operand` is transposed first.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.
            None asks for no particular sharding.

    Returns:
        An array of shape `new_sizes`.
    """
    x = as_array(operand, "reshape") if dimensions is None else transpose(operand, dimensions)
    shape = as_ints(new_sizes, "reshape")
    x = x if x.shape == shape else apply("reshape", x, shape=shape)
    return placed_with_same_marks(x, "reshape", out_sharding)


@operation
def expand_dims(array: ArrayLike, dimensions: int | Sequence[int]) -> Array:
    """Add axes of size 1.

    Args:
        array: An array of any shape.
        dimensions: The positions that the new axes have in the result. A negative one counts from
            its end.

    Returns:
        The elements of `array`, with `len(dimensions)` more axes.
    """
    x, new = as_array(array, "expand_dims"), as_ints(dimensions, "expand_dims")
    sizes = list(x.shape)
    for axis in sorted(as_axes(new, x.ndim + len(new), "expand_dims")):
        sizes.insert(axis, 1)
    return reshape(x, sizes)


@operation
def squeeze(array: ArrayLike, dimensions: int | Sequence[int]) -> Array:
    """Remove axes of size 1.

    Args:
        array: An array of any shape.
        dimensions: The axes to remove, each of size 1. A negative one counts from the end.

    Returns:
        The elements of `array`, without those axes.
    """
    x = as_array(array, "squeeze")
    axes = as_axes(dimensions, x.ndim, "squeeze")
    if any(x.shape[axis] != 1 for axis in axes):
        raise ShapeError(f"squeeze: axis {dimensions} of {x.type} does not have size 1.")
    return reshape(x, without(x.shape, axes))


@operation
def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge a range of neighbouring axes into one, in row-major order.

    Args:
        operand: An array of any shape.
        start_dimension: The first axis to merge. A negative one counts from the end, as in a slice.
        stop_dimension: The axis after the last one to merge. None merges all the rest.

    Returns:
        The elements of `operand`, with one axis in place of the range. An empty range adds an axis
        of size 1.
    """
    x = as_array(operand, "collapse")
    start, stop, _ = builtins.slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ShapeError(f"collapse: axis {stop} of {x.type} comes before axis {start}.")
    return reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@operation
def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Reorder the axes of an array.

    Args:
        operand: An array of any shape.
        permutation: Each of its axes once, counted from 0.

    Returns:
        An array whose axis `i` is axis `permutation[i]` of `operand`.
    """
    x, order = as_array(operand, "transpose"), as_ints(permutation, "transpose")
    return x if order == tuple(range(x.ndim)) else apply("transpose", x, permutation=order)


@operation
def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the order of the elements along some axes.

    Args:
        operand: An array of any shape.
        dimensions: The axes to reverse, counted from 0.

    Returns:
        An array with the shape and dtype of `operand`.
    """
    x, axes = as_array(operand, "rev"), as_ints(dimensions, "rev")
    return apply("rev", x, axes=axes) if axes else x


@operation
def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """A block of an array at a static position. `dynamic_slice` takes a traced one.

    Each axis needs `0 <= start <= limit <= size`: nothing is clamped or counted from the end.

    Args:
        operand: The array to read from.
        start_indices: The first index along each axis.
        limit_indices: The index before which to stop along each axis.
        strides: The positive step along each axis. None means 1.

    Returns:
        `operand[start:limit:stride, ...]`, with as many axes as `operand`.
    """
    x = as_array(operand, "slice")
    starts, stops = as_ints(start_indices, "slice"), as_ints(limit_indices, "slice")
    steps = (1,) * x.ndim if strides is None else as_ints(strides, "slice")
    return apply("slice", x, starts=starts, stops=stops, strides=steps)


@operation
def pad(
    operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]
) -> Array:
    """Add a value before, after and between the elements along each axis.

    Args:
        operand: The array to pad.
        padding_value: A scalar in the dtype of `operand`.
        padding_config: For each axis, the counts `(before, after, between)`. A negative `before` or
            `after` crops, once the values between are in.

    Returns:
        An array in which an axis of size `n > 0` has grown by `before + after + (n - 1) * between`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(lax.pad(np.array([1, 2, 3]), 0, [(2, -1, 1)]))
        [0 0 1 0 2 0]
    """
    padding = tuple(as_ints(entry, "pad") for entry in padding_config)
    if any(len(entry) != 3 for entry in padding):
        raise ArgumentError(f"pad: each axis takes (before, after, between), got {padding}.")
    return apply("pad", *of_one_dtype("pad", (operand, padding_value)), padding=padding)


@operation
def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """Join arrays along an axis that they have.

    Args:
        operands: At least one array. They have one dtype, and one shape apart from `dimension`.
        dimension: The axis to join along, counted from 0.

    Returns:
        An array whose size along `dimension` is the sum of theirs.
    """
    if len(operands) == 0:
        raise ArgumentError("concatenate: needs at least one array.")
    parts = of_one_dtype("concatenate", list(operands))
    return apply("concatenate", *parts, axis=as_int(dimension, "concatenate"))


@operation
def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Split an array into consecutive parts of given sizes.

    Args:
        operand: The array to split.
        sizes: The size of each part, not the indices that `plax.numpy.split` takes. They must add
            up to the size of the axis.
        axis: The axis to split, counted from 0.

    Returns:
        A list with an array for each of `sizes`.
    """
    x = as_array(operand, "split")
    parts = apply_all(
        "split", [x], (), {"sizes": as_ints(sizes, "split"), "axis": as_int(axis, "split")}
    )
    return [with_weakness(part, x.weak_type) for part in parts]


@operation
def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Join arrays along a new axis.

    Args:
        operands: At least one array. They have one shape and one dtype.
        axis: The position of the new axis in the result. A negative one counts from its end.

    Returns:
        An array whose slice `i` along `axis` is `operands[i]`.
    """
    if len(operands) == 0:
        raise ArgumentError("stack: needs at least one array.")
    first, *_ = parts = of_one_dtype("stack", list(operands))
    other = next((part for part in parts if part.shape != first.shape), None)
    if other is not None:
        raise ShapeError(
            f"stack: the arrays must have one shape, got {first.type} and {other.type}."
        )
    axis = as_axis(axis, first.ndim + 1, "stack")
    shape = (*first.shape[:axis], 1, *first.shape[axis:])
    return concatenate([reshape(part, shape) for part in parts], axis)


@operation
def unstack(x: ArrayLike, axis: int = 0) -> tuple[Array, ...]:
    """Split an array into its slices along an axis. This undoes `stack`.

    Args:
        x: An array with at least one axis.
        axis: The axis to split. A negative one counts from the end.

    Returns:
        A tuple of `x.shape[axis]` arrays, which lack that axis.
    """
    array = as_array(x, "unstack")
    axis = as_axis(axis, array.ndim, "unstack")
    parts = split(array, [1] * array.shape[axis], axis) if array.shape[axis] else []
    return tuple(reshape(part, without(array.shape, [axis])) for part in parts)
