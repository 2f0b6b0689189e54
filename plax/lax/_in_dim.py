"""Slices along one axis, at static and at traced indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.operation import operation
from plax._core.static_arguments import as_axis, as_int, as_ints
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


def _replaced(axis: int, entry: Any, others: Sequence[int], name: str) -> list[Any]:
    """`others`, which has an integer for each axis, with `entry` instead of that for `axis`."""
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
    """A slice along one axis, at static indices.

    Args:
        operand: The array to read from.
        start_index: The first index. A negative one counts from the end, and None means 0.
        limit_index: The index before which to stop. A negative one counts from the end, and None
            means the end. An index out of range is an error.
        stride: The positive step between indices.
        axis: The axis to index. A negative one counts from the end.

    Returns:
        `start_index:limit_index:stride` along `axis`, and all of the other axes.
    """
    name = "slice_in_dim"
    x = as_array(operand, name)
    axis = as_axis(axis, x.ndim, name)
    size = x.shape[axis]
    edges = as_ints((start_index or 0, size if limit_index is None else limit_index), name)
    start, stop = (edge + size if edge < 0 else edge for edge in edges)
    starts, stops = _replaced(axis, start, [0] * x.ndim, name), _replaced(axis, stop, x.shape, name)
    return slice(x, starts, stops, _replaced(axis, stride, [1] * x.ndim, name))


@operation
def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    """The slice at one static index along an axis.

    Args:
        operand: The array to read from.
        index: An integer. A negative one counts from the end, and one out of range is an error.
        axis: The axis to index. A negative one counts from the end.
        keepdims: Whether `axis` stays, with size 1.

    Returns:
        An array with the other axes of `operand`.
    """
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
    """A slice of a static size along one axis, from an index that may be traced.

    Args:
        operand: The array to read from.
        start_index: An integer scalar. It is clamped so that the whole slice lies in the array.
        slice_size: The number of elements, at most the size of the axis. It is static under `jit`.
        axis: The axis to index. A negative one counts from the end.
        allow_negative_indices: Whether a negative index counts from the end. If not, it is clamped
            to 0, which saves a little work.

    Returns:
        An array with the shape of `operand`, but for `slice_size` along `axis`.

    Examples:
        >>> import plax
        >>> from plax import lax, numpy as np
        >>> three_from = plax.jit(lambda i: lax.dynamic_slice_in_dim(np.arange(6), i, 3))
        >>> print(three_from(1), three_from(5))
        [1 2 3] [3 4 5]
    """
    name = "dynamic_slice_in_dim"
    x = as_array(operand, name)
    starts = _replaced(axis, start_index, [0] * x.ndim, name)
    sizes = _replaced(axis, slice_size, x.shape, name)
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
    """The slice at one index along an axis. The index may be traced.

    Args:
        operand: The array to read from.
        index: An integer scalar, which is clamped to the range of the axis.
        axis: The axis to index. A negative one counts from the end.
        keepdims: Whether `axis` stays, with size 1.
        allow_negative_indices: Whether a negative index counts from the end. If not, it is clamped
            to 0, which saves a little work.

    Returns:
        An array with the other axes of `operand`.
    """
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
    """A copy of an array with a slice along one axis replaced, from an index that may be traced.

    Args:
        operand: The array to start from.
        update: The new values, with the dtype and rank of `operand`. Along the other axes they are
            written from index 0.
        start_index: An integer scalar. It is clamped so that all of `update` lies in the array.
        axis: The axis to index. A negative one counts from the end.
        allow_negative_indices: Whether a negative index counts from the end. If not, it is clamped
            to 0, which saves a little work.

    Returns:
        An array with the shape and dtype of `operand`.

    Examples:
        >>> from plax import lax, numpy as np
        >>> cache = np.zeros((2, 4), int)
        >>> print(lax.dynamic_update_slice_in_dim(cache, np.array([[7], [8]]), 2, axis=1))
        [[0 0 7 0]
         [0 0 8 0]]
    """
    name = "dynamic_update_slice_in_dim"
    x, new = of_one_dtype(name, (operand, update))
    starts = _replaced(axis, start_index, [0] * x.ndim, name)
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
    """A copy of an array with the slice at one index replaced. The index may be traced.

    Args:
        operand: The array to start from.
        update: The new values, in the dtype of `operand`. They have size 1 along `axis`, or lack
            it.
        index: An integer scalar, which is clamped to the range of the axis.
        axis: The axis to index. A negative one counts from the end.
        allow_negative_indices: Whether a negative index counts from the end. If not, it is clamped
            to 0, which saves a little work.

    Returns:
        An array with the shape and dtype of `operand`.
    """
    x, new = of_one_dtype("dynamic_update_index_in_dim", (operand, update))
    new = expand_dims(new, [axis]) if new.ndim < x.ndim else new
    return dynamic_update_slice_in_dim(
        x, new, index, axis, allow_negative_indices=allow_negative_indices
    )
