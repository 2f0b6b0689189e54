"""Joining several arrays into one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import check_mixing, converted, promote
from plax._core.static_arguments import as_axis
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, ShapeError
from plax.numpy._shapes import atleast_3d, moveaxis, ravel, with_rank

__all__ = [
    "append", "block", "column_stack", "concat", "concatenate", "dstack", "hstack", "stack",
    "vstack",
]  # fmt: skip


def as_parts(arrays: Any, dtype: DTypeLike, name: str) -> list[Array]:
    """The arrays to be joined, converted to `dtype`, or else promoted to a common one."""
    parts = list(arrays)
    if not parts:
        raise ArgumentError(f"{name}: needs at least one array.")
    if dtype is None:
        return promote(name, parts)
    return [converted(part, as_dtype(dtype), name) for part in parts]


def _is_stacked(arrays: Any) -> bool:
    """Whether the parts are the rows of one array, which it would be slow to take apart."""
    return isinstance(arrays, Array | np.ndarray) and arrays.ndim > 1 and len(arrays) > 0


@operation
def concatenate(arrays: Any, axis: int | None = 0, dtype: DTypeLike = None) -> Array:
    """Join arrays along an existing axis.

    Args:
        arrays: One or more arrays whose shapes agree on every other axis. A single array stands for
            its slices along the first axis.
        axis: The axis to join along. None flattens each array first.
        dtype: The dtype to convert every array to. By default they are promoted to a common one.

    Returns:
        An array whose size along `axis` is the sum of theirs.

    Examples:
        >>> import plax.numpy as np
        >>> np.concatenate([np.array([1, 2]), np.array([3])])
        Array([1, 2, 3], dtype=int32)
        >>> np.concatenate([np.zeros((2, 3)), np.ones((2, 1))], axis=1).shape
        (2, 4)
    """
    if _is_stacked(arrays):
        (x,) = as_parts([arrays], dtype, "concatenate")
        if axis is None:
            return ravel(x)
        axis = as_axis(axis, x.ndim - 1, "concatenate")
        return lax.collapse(moveaxis(x, 0, axis), axis, axis + 2)
    parts = as_parts(arrays, dtype, "concatenate")
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if parts[0].ndim == 0:
        raise ShapeError("concatenate: a scalar has no axis to be joined along.\nUse stack.")
    return lax.concatenate(parts, as_axis(axis, parts[0].ndim, "concatenate"))


@operation
def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> Array:
    """Join arrays along an existing axis. This is the Array API's name for `concatenate`.

    Args:
        arrays: One or more arrays whose shapes agree on every other axis.
        axis: The axis to join along. None flattens each array first.

    Returns:
        An array in their common dtype, whose size along `axis` is the sum of theirs.
    """
    check_mixing("concat", arrays)
    return concatenate(arrays, axis)


@operation
def stack(arrays: Any, axis: int = 0, out: None = None, dtype: DTypeLike = None) -> Array:
    """Join arrays of one shape along a new axis.

    Args:
        arrays: One or more arrays or numbers, all of the same shape. A single array stands for its
            slices along the first axis.
        axis: The position of the new axis in the result.
        out: Must be None: a result cannot be written into an existing array.
        dtype: The dtype to convert every array to. By default they are promoted to a common one.

    Returns:
        An array with one more axis, of size `len(arrays)`.

    Examples:
        >>> import plax.numpy as np
        >>> np.stack([np.array([1, 2, 3]), np.array([4, 5, 6])], axis=1)
        Array([[1, 4],
               [2, 5],
               [3, 6]], dtype=int32)
    """
    refuse_out("stack", out)
    if _is_stacked(arrays):
        (x,) = as_parts([arrays], dtype, "stack")
        return moveaxis(x, 0, as_axis(axis, x.ndim, "stack"))
    return lax.stack(as_parts(arrays, dtype, "stack"), axis)


@operation
def vstack(tup: Any, dtype: DTypeLike = None) -> Array:
    """Join arrays along the first axis, with each vector as a row.

    Args:
        tup: One or more arrays whose shapes agree after the first axis. A vector of `n` elements
            counts as a matrix of shape `(1, n)`.
        dtype: The dtype to convert every array to. By default they are promoted to a common one.

    Returns:
        An array with at least two axes.

    Examples:
        >>> import plax.numpy as np
        >>> np.vstack([np.array([[1, 2], [3, 4]]), np.array([5, 6])])
        Array([[1, 2],
               [3, 4],
               [5, 6]], dtype=int32)
    """
    return lax.concatenate([with_rank(x, 2) for x in as_parts(tup, dtype, "vstack")], 0)


@operation
def hstack(tup: Any, dtype: DTypeLike = None) -> Array:
    """Join arrays along the second axis, or vectors end to end.

    Args:
        tup: One or more arrays whose shapes agree on every other axis. A scalar counts as a vector
            of one element.
        dtype: The dtype to convert every array to. By default they are promoted to a common one.

    Returns:
        An array with as many axes as each of them, and at least one.

    Examples:
        >>> import plax.numpy as np
        >>> np.hstack([np.array([1, 2]), 3])
        Array([1, 2, 3], dtype=int32)
        >>> np.hstack([np.zeros((2, 3)), np.ones((2, 1))]).shape
        (2, 4)
    """
    parts = [with_rank(x, 1) for x in as_parts(tup, dtype, "hstack")]
    return lax.concatenate(parts, min(parts[0].ndim - 1, 1))


@operation
def dstack(tup: Any, dtype: DTypeLike = None) -> Array:
    """Join arrays along the third axis, like the channels of an image.

    Args:
        tup: One or more arrays whose shapes, after `atleast_3d`, agree on every other axis.
        dtype: The dtype to convert every array to. By default they are promoted to a common one.

    Returns:
        An array with at least three axes.
    """
    return lax.concatenate([atleast_3d(x) for x in as_parts(tup, dtype, "dstack")], 2)


@operation
def column_stack(tup: Any) -> Array:
    """Join arrays along the second axis, with each vector as a column.

    Args:
        tup: One or more vectors or matrices, all of the same length.

    Returns:
        A matrix in their common dtype.

    Examples:
        >>> import plax.numpy as np
        >>> np.column_stack([np.array([1, 2]), np.array([3, 4])])
        Array([[1, 3],
               [2, 4]], dtype=int32)
    """
    parts = as_parts(tup, None, "column_stack")
    return lax.concatenate([x if x.ndim > 1 else lax.reshape(x, (x.size, 1)) for x in parts], 1)


@operation
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """Join one array to the end of another.

    Args:
        arr: The array that comes first.
        values: The array that follows it. With an `axis`, the shapes must agree on every other one.
        axis: The axis to join along. None flattens both first.

    Returns:
        A new array in their common dtype.
    """
    return concatenate(as_parts((arr, values), None, "append"), axis)


def _depth(blocks: Any) -> int:
    """How deeply the lists of blocks are nested, which must be the same everywhere."""
    if isinstance(blocks, tuple):
        raise ArgumentError("block: a tuple could be a block or a row of them.\nUse lists.")
    if not isinstance(blocks, list):
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ArgumentError("block: the lists must not be empty, and must be nested equally deep.")
    return depths.pop() + 1


@operation
def block(arrays: Any) -> Array:
    """Assemble an array from nested lists of blocks.

    The innermost lists are joined along the last axis, the next along the one before, and so on. A
    block with too few axes gains leading ones of size 1.

    Args:
        arrays: Lists of arrays or numbers, nested equally deep. Tuples and empty lists are refused.

    Returns:
        An array in the common dtype of the blocks.

    Examples:
        >>> import plax.numpy as np
        >>> np.block([[np.eye(2, dtype=int), np.full((2, 1), 7)], [np.array([8, 8]), 9]])
        Array([[1, 0, 7],
               [0, 1, 7],
               [8, 8, 9]], dtype=int32)
    """

    def assemble(blocks: Any, depth: int) -> Array:
        if depth == 0:
            return as_array(blocks, "block")
        parts = [assemble(inner, depth - 1) for inner in blocks] if depth > 1 else blocks
        parts = as_parts(parts, None, "block")
        rank = max(depth, *(x.ndim for x in parts))
        return concatenate([with_rank(x, rank) for x in parts], -depth)

    return assemble(arrays, _depth(arrays))
