"""Making arrays, and moving their elements about."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

from plax._core import promotion
from plax._core.array import Array, ArrayLike, alias, placement_of, with_weakness
from plax._core.coercion import as_array, as_axes, as_axis, as_int, as_ints
from plax._core.dispatch import apply, apply_all
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import as_array_of, common_shape
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from plax.lax._operands import of_one_dtype
from txpr.lists import without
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
    dtype: DTypeLike, shape: Sequence[int], dimension: int, *, out_sharding: None = None
) -> Array:
    """An array in which each element is its own index along `dimension`."""
    axis = as_int(dimension, "iota")
    x = apply("iota", shape=as_ints(shape, "iota"), axis=axis, dtype=as_dtype(dtype))
    return placed(x, "iota", None, out_sharding)


@operation
def iota(dtype: DTypeLike, size: int) -> Array:
    """0 to `size - 1`."""
    return broadcasted_iota(dtype, (size,), 0)


@operation
def full(
    shape: Any, fill_value: ArrayLike, dtype: DTypeLike = None, *, sharding: Any = None
) -> Array:
    """An array that is the scalar `fill_value` throughout. `sharding` may be a device."""
    x = as_array_of(fill_value, dtype, "full")
    if x.ndim:
        raise ShapeError(f"full: the value must be a scalar, got {x.type}.\nUse broadcast_in_dim.")
    return placed(broadcast(x, as_ints(shape, "full")), "full", sharding)


@operation
def full_like(
    x: Any, fill_value: ArrayLike, dtype: DTypeLike = None, shape: Any = None, sharding: Any = None
) -> Array:
    """`full`, with the shape, dtype and device of `x` unless others are given."""
    like = as_model(x, "full_like")
    shape = like.shape if shape is None else shape
    device = sharding or placement_of(like)
    filled = full(shape, fill_value, as_dtype(dtype, like.dtype), sharding=device)
    return alias(filled, weak=dtype is None and getattr(like, "weak_type", False))


def as_model(x: Any, name: str) -> Any:
    """An array, or a description of one such as `eval_shape` gives."""
    return x if hasattr(x, "dtype") and not hasattr(x, "__array__") else as_array(x, name)


@operation
def empty(shape: Any, dtype: DTypeLike, *, out_sharding: None = None) -> Array:
    """An array whose values do not matter. They are zeros."""
    return placed(full(shape, False, as_dtype(dtype)), "empty", None, out_sharding)


@operation
def broadcast_in_dim(
    operand: ArrayLike,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
    *,
    out_sharding: None = None,
) -> Array:
    """Broadcast to `shape`, with axis `i` becoming axis `broadcast_dimensions[i]`."""
    name = "broadcast_in_dim"
    x, dims = as_array(operand, name), as_ints(broadcast_dimensions, name)
    return placed(promotion.broadcast(x, as_ints(shape, name), dims), name, None, out_sharding)


@operation
def broadcast(operand: ArrayLike, sizes: Sequence[int], *, out_sharding: None = None) -> Array:
    """Repeat along new first axes of the given sizes."""
    x = as_array(operand, "broadcast")
    x = promotion.broadcast(x, as_ints(sizes, "broadcast") + x.shape)
    return placed(x, "broadcast", None, out_sharding)


@operation
def broadcast_to_rank(x: ArrayLike, rank: int) -> Array:
    """Add first axes of size 1 until there are `rank`."""
    array = as_array(x, "broadcast_to_rank")
    return broadcast(array, (1,) * (as_int(rank, "broadcast_to_rank") - array.ndim))


@operation
def broadcast_like(arr: ArrayLike, like_arr: ArrayLike) -> Array:
    """Broadcast to the shape of another array."""
    x, like = as_array(arr, "broadcast_like"), as_model(like_arr, "broadcast_like")
    return promotion.broadcast(x, like.shape)


@operation
def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape to which arrays of these shapes broadcast."""
    return common_shape(
        "broadcast_shapes", [as_ints(shape, "broadcast_shapes") for shape in shapes]
    )


@operation
def tile(operand: ArrayLike, reps: Sequence[int]) -> Array:
    """Lay `reps[i]` copies end to end along each axis `i`."""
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
    out_sharding: None = None,
) -> Array:
    """The same elements in another shape, after a `transpose` by `dimensions` if there are any."""
    x = as_array(operand, "reshape") if dimensions is None else transpose(operand, dimensions)
    shape = as_ints(new_sizes, "reshape")
    x = x if x.shape == shape else apply("reshape", x, shape=shape)
    return placed(x, "reshape", None, out_sharding)


@operation
def expand_dims(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Add axes of size 1, at the places that they are to have."""
    x, new = as_array(array, "expand_dims"), as_ints(dimensions, "expand_dims")
    sizes = list(x.shape)
    for place in sorted(as_axes(new, x.ndim + len(new), "expand_dims")):
        sizes.insert(place, 1)
    return reshape(x, sizes)


@operation
def squeeze(array: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Remove axes of size 1."""
    x = as_array(array, "squeeze")
    axes = as_axes(dimensions, x.ndim, "squeeze")
    if any(x.shape[axis] != 1 for axis in axes):
        raise ShapeError(f"squeeze: axis {dimensions} of {x.type} does not have size 1.")
    return reshape(x, without(x.shape, axes))


@operation
def collapse(operand: ArrayLike, start_dimension: int, stop_dimension: int | None = None) -> Array:
    """Merge a range of axes into one."""
    x = as_array(operand, "collapse")
    start, stop, _ = builtins.slice(start_dimension, stop_dimension).indices(x.ndim)
    if stop < start:
        raise ShapeError(f"collapse: axis {stop} of {x.type} comes before axis {start}.")
    return reshape(x, (*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@operation
def transpose(operand: ArrayLike, permutation: Sequence[int]) -> Array:
    """Axis `i` of the result is axis `permutation[i]` of the operand."""
    x, order = as_array(operand, "transpose"), as_ints(permutation, "transpose")
    return x if order == tuple(range(x.ndim)) else apply("transpose", x, permutation=order)


@operation
def rev(operand: ArrayLike, dimensions: Sequence[int]) -> Array:
    """Reverse the order of the elements along some axes."""
    x, axes = as_array(operand, "rev"), as_ints(dimensions, "rev")
    return apply("rev", x, axes=axes) if axes else x


@operation
def slice(
    operand: ArrayLike,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Array:
    """A block at a fixed place, which must lie inside the operand."""
    x = as_array(operand, "slice")
    starts, stops = as_ints(start_indices, "slice"), as_ints(limit_indices, "slice")
    steps = (1,) * x.ndim if strides is None else as_ints(strides, "slice")
    return apply("slice", x, starts=starts, stops=stops, strides=steps)


@operation
def pad(
    operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[tuple[int, int, int]]
) -> Array:
    """Pad each axis by `(before, after, between)` elements. Negative padding at an edge crops."""
    padding = tuple(as_ints(entry, "pad") for entry in padding_config)
    if any(len(entry) != 3 for entry in padding):
        raise ArgumentError(f"pad: each axis takes (before, after, between), got {padding}.")
    return apply("pad", *of_one_dtype("pad", (operand, padding_value)), padding=padding)


@operation
def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    """Join arrays along an axis."""
    if len(operands) == 0:
        raise ArgumentError("concatenate: needs at least one array.")
    parts = of_one_dtype("concatenate", list(operands))
    return apply("concatenate", *parts, axis=as_int(dimension, "concatenate"))


@operation
def split(operand: ArrayLike, sizes: Sequence[int], axis: int = 0) -> list[Array]:
    """Cut into consecutive parts of the given sizes."""
    x = as_array(operand, "split")
    parts = apply_all(
        "split", [x], (), {"sizes": as_ints(sizes, "split"), "axis": as_int(axis, "split")}
    )
    return [with_weakness(part, x.weak_type) for part in parts]


@operation
def stack(operands: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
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
    """The slices along an axis, which they lose."""
    array = as_array(x, "unstack")
    axis = as_axis(axis, array.ndim, "unstack")
    parts = split(array, [1] * array.shape[axis], axis) if array.shape[axis] else []
    return tuple(reshape(part, without(array.shape, [axis])) for part in parts)
