"""Joining several arrays into one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_axis
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import converted, promote
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, ShapeError
from plax.numpy._shapes import atleast_3d, moveaxis, ravel, with_rank

__all__ = [
    "append", "block", "column_stack", "concat", "concatenate", "dstack", "hstack", "stack",
    "vstack",
]  # fmt: skip


def as_parts(arrays: Any, dtype: DTypeLike, name: str) -> list[Array]:
    """Arrays that are to be joined, in one dtype."""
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
    """Join along an axis, or with None, flattened."""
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
    """The Array API's name for `concatenate`."""
    return concatenate(arrays, axis)


@operation
def stack(arrays: Any, axis: int = 0, out: None = None, dtype: DTypeLike = None) -> Array:
    """Join arrays of one shape along a new axis."""
    refuse_out("stack", out)
    if _is_stacked(arrays):
        (x,) = as_parts([arrays], dtype, "stack")
        return moveaxis(x, 0, as_axis(axis, x.ndim, "stack"))
    return lax.stack(as_parts(arrays, dtype, "stack"), axis)


@operation
def vstack(tup: Any, dtype: DTypeLike = None) -> Array:
    """Join along the first axis. A vector is a row."""
    return lax.concatenate([with_rank(x, 2) for x in as_parts(tup, dtype, "vstack")], 0)


@operation
def hstack(tup: Any, dtype: DTypeLike = None) -> Array:
    """Join along the second axis, or vectors end to end."""
    parts = [with_rank(x, 1) for x in as_parts(tup, dtype, "hstack")]
    return lax.concatenate(parts, min(parts[0].ndim - 1, 1))


@operation
def dstack(tup: Any, dtype: DTypeLike = None) -> Array:
    """Join along the third axis."""
    return lax.concatenate([atleast_3d(x) for x in as_parts(tup, dtype, "dstack")], 2)


@operation
def column_stack(tup: Any) -> Array:
    """Join along the second axis. A vector is a column."""
    parts = as_parts(tup, None, "column_stack")
    return lax.concatenate([x if x.ndim > 1 else lax.reshape(x, (x.size, 1)) for x in parts], 1)


@operation
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """`arr` followed by `values`, along an axis or flattened."""
    return concatenate(as_parts((arr, values), None, "append"), axis)


def _depth(blocks: Any) -> int:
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
    """Assemble nested lists of blocks: the innermost along the last axis, and so on outwards."""

    def assemble(blocks: Any, depth: int) -> Array:
        if depth == 0:
            return as_array(blocks, "block")
        parts = [assemble(inner, depth - 1) for inner in blocks] if depth > 1 else blocks
        parts = as_parts(parts, None, "block")
        rank = max(depth, *(x.ndim for x in parts))
        return concatenate([with_rank(x, rank) for x in parts], -depth)

    return assemble(arrays, _depth(arrays))
