"""Inserting, deleting and replacing elements. Each gives a new array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.buffers import to_host
from plax._core.coercion import as_array
from plax._core.concrete import is_readable
from plax._core.operation import operation
from plax._core.promotion import cast, common_shape, converted
from plax._core.static_arguments import as_axis
from plax.errors import ArgumentError, IndexingError, ShapeError
from plax.lax._indexing import GatherScatterMode, wrapped
from plax.numpy._along import along, indexed, laid_along, resized, sliced
from plax.numpy._creation import array, asarray, copy
from plax.numpy._filled import ones
from plax.numpy._indexing import as_indices, check_same_rank, in_range
from plax.numpy._logic import where
from plax.numpy._nonzero import selection
from plax.numpy._ranges import arange
from plax.numpy._rearranging import resize
from plax.numpy._shapes import as_matrices, broadcast_to, moveaxis, ravel
from txpr.types import BOOL, INTEGER, counter_dtype

__all__ = ["delete", "fill_diagonal", "index_add", "insert", "place", "put", "put_along_axis"]


_UPDATES = ("set", "add", "multiply", "mul", "min", "max")


def _as_positions(obj: Any, size: int, last: int, name: str) -> Array:
    """The slice, mask or integers `obj`, as indices from 0 into an axis of `size`.

    An index that is not traced must be from `-size` to `last`.
    """
    if isinstance(obj, slice):
        return arange(*obj.indices(size), dtype=counter_dtype(size))
    indices = asarray(obj)
    if indices.dtype == BOOL and indices.shape == (size,):
        return selection(indices, None, name).positions
    if indices.size == 0:
        return cast(indices, counter_dtype(size))
    if indices.type.kind not in INTEGER:
        raise IndexingError(
            f"{name}: cannot index an axis of size {size} with {indices.type}.\n"
            "Use a slice, integers, or a mask of that size."
        )
    if is_readable(indices):
        for index in (int(to_host(indices).min()), int(to_host(indices).max())):
            if not -size <= index <= last:
                raise IndexingError(f"{name}: index {index} is out of range for size {size}.")
    return wrapped(indices, size)


@operation
def insert(
    arr: ArrayLike,
    obj: slice | ArrayLike | Sequence[int],
    values: ArrayLike,
    axis: int | None = None,
) -> Array:
    """Insert values before given indices.

    Args:
        arr: The array to insert into.
        obj: An index, a vector of them, a slice or a mask. They refer to `arr` as it is before any
            insertion, and the size of the axis means its end. An index out of range is an error,
            unless it is traced, when it counts as the nearest end.
        values: What to insert, converted to the dtype of `arr`: a slice for each index, to which it
            broadcasts, or any number of slices for a single index.
        axis: The axis to insert along. None flattens `arr` first.

    Returns:
        A new array that is longer along `axis`.

    Examples:
        >>> import plax.numpy as np
        >>> np.insert(np.array([10, 20, 30]), [1, 3], np.array([-1, -2]))
        Array([10, -1, 20, 30, -2], dtype=int32)
    """
    x, axis = along(arr, axis, "insert")
    size, new = x.shape[axis], array(values, x.dtype, ndmin=x.ndim)
    indices = _as_positions(obj, size, size, "insert")
    if indices.ndim > 1:
        raise ShapeError(f"insert: the indices may have one axis at most, got {indices.type}.")
    if indices.ndim == 0:  # the first axis of the values then counts the slices
        new = moveaxis(new, 0, axis)
    count = new.shape[axis] if indices.size == 1 else indices.size
    new = broadcast_to(new, resized(x, axis, count))
    if type(obj) is int:
        return lax.concatenate([sliced(x, axis, 0, obj), new, sliced(x, axis, obj)], axis)
    # A stable sort puts each new slice just before the old one that has its index.
    keys = lax.concatenate([broadcast_to(indices, count), lax.iota(indices.dtype, size)], 0)
    return indexed(lax.concatenate([new, x], axis), axis, lax.argsort(keys))


@operation
def delete(
    arr: ArrayLike,
    obj: slice | ArrayLike | Sequence[int],
    axis: int | None = None,
    *,
    assume_unique_indices: bool = False,
) -> Array:
    """Remove the elements, or the slices along an axis, at given indices.

    Args:
        arr: The array to remove from.
        obj: An index, an array of them, a slice or a mask. An index out of range is an error, but a
            traced one is not checked. A mask must be static under `jit`.
        axis: The axis to remove along. None flattens `arr` first.
        assume_unique_indices: A promise that no index repeats. It fixes the size of the result, so
            `jit` needs it for several traced indices.

    Returns:
        A new array that is shorter along `axis`.

    Examples:
        >>> import plax.numpy as np
        >>> np.delete(np.array([10, 20, 30, 40]), [0, -1])
        Array([20, 30], dtype=int32)
    """
    x, axis = along(arr, axis, "delete")
    size = x.shape[axis]
    indices = _as_positions(obj, size, size - 1, "delete")
    if type(obj) is int:
        return lax.concatenate([sliced(x, axis, 0, obj), sliced(x, axis, obj % size + 1)], axis)
    is_kept = ones(size, BOOL).at[indices].set(False)
    kept_count = size - indices.size if assume_unique_indices or indices.size <= 1 else None
    kept = selection(is_kept, kept_count, "delete", "assume_unique_indices=True")
    return indexed(x, axis, kept.positions)


def refuse_inplace(name: str, inplace: bool) -> None:
    if inplace:
        raise ArgumentError(f"{name}: gives a new array.\nPass inplace=False, and use the result.")


@operation
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """Replace the elements where a mask is true with successive values.

    Args:
        arr: The array to start from.
        mask: As many elements as `arr` has, true where one is to be replaced. It may be traced.
        vals: The new values, converted to the dtype of `arr`. They are used in order, starting over
            if there are too few.
        inplace: Must be passed as False, to acknowledge that the argument is left unchanged, where
            NumPy would modify it.

    Returns:
        A new array with the shape and dtype of `arr`.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.arange(5)
        >>> np.place(x, x % 2 == 0, np.array([-1, -2]), inplace=False)
        Array([-1,  1, -2,  3, -1], dtype=int32)
    """
    refuse_inplace("place", inplace)
    x, is_set = as_array(arr, "place"), ravel(converted(mask, BOOL, "place"))
    new = ravel(asarray(vals, x.dtype))
    if is_set.size != x.size or (new.size == 0 and x.size > 0):
        raise ShapeError(
            f"place: {x.type} needs a mask of its size and at least one value, "
            f"got {is_set.type} and {new.type}."
        )
    value_indices = (lax.cumsum(cast(is_set, counter_dtype(x.size))) - 1) % max(new.size, 1)
    return lax.reshape(where(is_set, new[value_indices], ravel(x)), x.shape)


@operation
def put(
    a: ArrayLike,
    ind: ArrayLike | Sequence[int],
    v: ArrayLike,
    mode: str | None = None,
    *,
    inplace: bool = True,
) -> Array:
    """Replace the elements at given indices of the flattened array.

    Args:
        a: The array to start from.
        ind: Integers of any shape, which index `a` in row-major order.
        v: The new values, converted to the dtype of `a`. They are used in order, starting over if
            there are too few.
        mode: What becomes of an index out of range. By default a negative one counts from the end,
            and any that is still outside goes to the nearest end. "clip" sends every negative one
            to 0, "wrap" takes it modulo the size, and "raise" refuses it, and needs static indices.
        inplace: Must be passed as False, to acknowledge that the argument is left unchanged, where
            NumPy would modify it.

    Returns:
        A new array with the shape and dtype of `a`.
    """
    refuse_inplace("put", inplace)
    x, positions = as_array(a, "put"), ravel(as_indices(ind, "put"))
    values = asarray(v, x.dtype)
    if x.size == 0 or values.size == 0:
        return copy(x)
    positions = positions if mode is None else in_range(positions, x.size, mode, "put")
    flat = ravel(x).at[positions].set(resize(values, positions.shape), mode="clip")
    return lax.reshape(flat, x.shape)


@operation
def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    update: str = "set",
    *,
    inplace: bool = False,
    mode: str | GatherScatterMode | None = None,
) -> Array:
    """Update each row along an axis at that row's own indices: the counterpart of
    `take_along_axis`.

    Args:
        arr: The array to start from.
        indices: Integers, with as many axes as `arr`. On every axis but `axis` they broadcast
            against it.
        values: What to write or combine, which broadcasts against `indices`.
        axis: The axis that is indexed. None indexes the flattened array, by a vector of indices.
        update: The method of `arr.at[...]` to use: "set", "add", "multiply" (or "mul"), "min" or
            "max".
        inplace: Must be False: `arr` is left unchanged, where NumPy would modify it.
        mode: What becomes of an index out of range: by default or with "drop" that update is
            skipped, and "clip" moves it to the nearest end.

    Returns:
        A new array with the shape and dtype of `arr`.

    Examples:
        >>> import plax.numpy as np
        >>> np.put_along_axis(np.zeros((2, 3), int), np.array([[2], [0]]), 1, axis=1)
        Array([[0, 0, 1],
               [1, 0, 0]], dtype=int32)
    """
    name = "put_along_axis"
    refuse_inplace(name, inplace)
    if update not in _UPDATES:
        raise ArgumentError(
            f"{name}: {update!r} is not an update.\nUse one of {', '.join(_UPDATES)}."
        )
    given, index = as_array(arr, name), as_indices(indices, name)
    x, axis = along(given, axis, name)
    check_same_rank(name, x, index)
    key = [
        index if i == axis else laid_along(lax.iota(counter_dtype(n), n), i, x.ndim)
        for i, n in enumerate(x.shape)
    ]
    common_shape(name, [part.shape for part in key])
    return lax.reshape(getattr(x.at[*key], update)(values, mode=mode), given.shape)


@operation
def index_add(
    x: ArrayLike, indices: ArrayLike | Sequence[int], src: ArrayLike, axis: int = 0
) -> Array:
    """Add slices to an array at given indices along an axis. JAX has no such function.

    Args:
        x: The array to start from.
        indices: For each slice of `src`, the index to add it at. An index that repeats receives the
            sum, and one out of range is skipped.
        src: The slices to add. It broadcasts to the shape of `index_select(x, indices, axis)`.
        axis: The axis that is indexed.

    Returns:
        A new array with the shape and dtype of `x`.

    Examples:
        >>> import plax.numpy as np
        >>> np.index_add(np.zeros(3), [2, 0, 2], np.array([1.0, 2.0, 3.0]))
        Array([2., 0., 4.], dtype=float32)
    """
    array = as_array(x, "index_add")
    before = [slice(None)] * as_axis(axis, array.ndim, "index_add")
    added: Array = array.at[*before, as_indices(indices, "index_add")].add(src)
    return added


@operation
def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True
) -> Array:
    """Replace the main diagonal, where all the indices are equal.

    Args:
        a: A matrix, or an array with more axes that all have the same size.
        val: The new values, converted to the dtype of `a`. They are used in order, starting over if
            there are too few.
        wrap: Whether the diagonal of a tall matrix starts again from the first column, after a gap
            of one row.
        inplace: Must be passed as False, to acknowledge that the argument is left unchanged, where
            NumPy would modify it.

    Returns:
        A new array with the shape and dtype of `a`.
    """
    refuse_inplace("fill_diagonal", inplace)
    x = as_matrices(a, "fill_diagonal")
    if x.ndim > 2 and len(set(x.shape)) > 1:
        raise ShapeError(f"fill_diagonal: the axes must have one size, got {x.type}.")
    step = sum(math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    positions = range(x.size)[: None if wrap else min(x.shape) * step : step]
    values = asarray(val, x.dtype)
    if values.size == 0:
        return copy(x)
    flat = ravel(x).at[: positions.stop : step].set(resize(values, len(positions)))
    return lax.reshape(flat, x.shape)
