"""Slices along one axis, at fixed and at computed places."""

from collections.abc import Sequence
from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axis, as_int, as_ints
from plax._core.operation import operation
from plax.errors import IndexingError
from plax.lax._indexing import dynamic_slice, dynamic_update_slice
from plax.lax._operands import of_one_dtype
from plax.lax._shapes import expand_dims, slice, squeeze

__all__ = [
    "dynamic_index_in_dim",
    "dynamic_slice_in_dim",
    "dynamic_update_index_in_dim",
    "dynamic_update_slice_in_dim",
    "index_in_dim",
    "slice_in_dim",
]


def _along(axis: int, entry: Any, others: Sequence[int], name: str) -> list[Any]:
    axis = as_axis(axis, len(others), name)
    return [*others[:axis], entry, *others[axis + 1 :]]


@operation
def slice_in_dim(
    operand: ArrayLike,
    start_index: int | None,
    limit_index: int | None,
    stride: int = 1,
    axis: int = 0,
) -> Array:
    """`slice` along one axis. A negative index counts from the end, and None is the edge."""
    name = "slice_in_dim"
    x = as_array(operand, name)
    axis = as_axis(axis, x.ndim, name)
    size = x.shape[axis]
    edges = as_ints((start_index or 0, size if limit_index is None else limit_index), name)
    start, stop = (edge + size * (edge < 0) for edge in edges)
    starts, stops = _along(axis, start, [0] * x.ndim, name), _along(axis, stop, x.shape, name)
    return slice(x, starts, stops, _along(axis, stride, [1] * x.ndim, name))


@operation
def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The slice at a fixed index along one axis."""
    name = "index_in_dim"
    x, index = as_array(operand, name), as_int(index, name)
    size = x.shape[as_axis(axis, x.ndim, name)]
    if not -size <= index < size:
        raise IndexingError(f"{name}: index {index} is out of range for axis {axis} of {x.type}.")
    x = slice_in_dim(x, index % size, index % size + 1, axis=axis)
    return x if keepdims else squeeze(x, [axis])


@operation
def dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: int,
    axis: int = 0,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_slice` along one axis."""
    name = "dynamic_slice_in_dim"
    x = as_array(operand, name)
    starts = _along(axis, start_index, [0] * x.ndim, name)
    sizes = _along(axis, slice_size, x.shape, name)
    return dynamic_slice(x, starts, sizes, allow_negative_indices=allow_negative_indices)


@operation
def dynamic_index_in_dim(
    operand: ArrayLike,
    index: ArrayLike,
    axis: int = 0,
    keepdims: bool = True,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """The slice at a computed index along one axis."""
    x = dynamic_slice_in_dim(operand, index, 1, axis, allow_negative_indices=allow_negative_indices)
    return x if keepdims else squeeze(x, [axis])


@operation
def dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`dynamic_update_slice` along one axis."""
    name = "dynamic_update_slice_in_dim"
    x, new = of_one_dtype(name, (operand, update))
    starts = _along(axis, start_index, [0] * x.ndim, name)
    return dynamic_update_slice(x, new, starts, allow_negative_indices=allow_negative_indices)


@operation
def dynamic_update_index_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    index: ArrayLike,
    axis: int,
    *,
    allow_negative_indices: bool = True,
) -> Array:
    """`operand` with the slice at a computed index replaced. `update` may lack that axis."""
    x, new = of_one_dtype("dynamic_update_index_in_dim", (operand, update))
    new = expand_dims(new, [axis]) if new.ndim < x.ndim else new
    return dynamic_update_slice_in_dim(
        x, new, index, axis, allow_negative_indices=allow_negative_indices
    )
