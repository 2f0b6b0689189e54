"""Inserting, deleting and replacing elements. Each gives a new array."""

from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike, is_traced
from plax._core.buffers import to_host
from plax._core.coercion import as_array
from plax._core.operation import operation
from plax._core.promotion import cast, converted
from plax.errors import IndexingError, ShapeError
from plax.lax._indexing import wrapped
from plax.numpy._along import along, indexed, resized, sliced
from plax.numpy._creation import array, asarray
from plax.numpy._filled import ones
from plax.numpy._logic import where
from plax.numpy._places import refuse_inplace
from plax.numpy._ranges import arange
from plax.numpy._searching import selection
from plax.numpy._shapes import broadcast_to, moveaxis, ravel
from txpr.types import BOOL, INTEGER, counter_dtype

__all__ = ["delete", "insert", "place"]


def _indices(obj: Any, size: int, last: int, name: str) -> Array:
    """What `obj` picks from an axis of `size`, counted from 0. Known indices go up to `last`."""
    if isinstance(obj, slice):
        return arange(*obj.indices(size), dtype=counter_dtype(size))
    indices = asarray(obj)
    if indices.dtype == BOOL and indices.shape == (size,):
        return selection(indices, None, name).places
    if indices.size == 0:
        return cast(indices, counter_dtype(size))
    if indices.type.kind not in INTEGER:
        raise IndexingError(
            f"{name}: cannot index an axis of size {size} with {indices.type}.\n"
            "Use a slice, integers, or a mask of that size."
        )
    if not is_traced(indices):
        for index in (int(to_host(indices).min()), int(to_host(indices).max())):
            if not -size <= index <= last:
                raise IndexingError(f"{name}: index {index} is out of range for size {size}.")
    return wrapped(indices, size)


@operation
def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """Put `values` before the given indices of an axis, or of the flattened array."""
    x, axis = along(arr, axis, "insert")
    size, new = x.shape[axis], array(values, x.dtype, ndmin=x.ndim)
    indices = _indices(obj, size, size, "insert")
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
    arr: ArrayLike, obj: Any, axis: int | None = None, *, assume_unique_indices: bool = False
) -> Array:
    """Leave out the given indices of an axis, or of the flattened array.

    Under `jit`, several traced indices need `assume_unique_indices`, which fixes the size.
    """
    x, axis = along(arr, axis, "delete")
    size = x.shape[axis]
    indices = _indices(obj, size, size - 1, "delete")
    if type(obj) is int:
        return lax.concatenate([sliced(x, axis, 0, obj), sliced(x, axis, obj % size + 1)], axis)
    is_kept = ones(size, BOOL).at[indices].set(False)
    left = size - indices.size if assume_unique_indices or indices.size <= 1 else None
    return indexed(x, axis, selection(is_kept, left, "delete", "assume_unique_indices=True").places)


@operation
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    """Put `vals` in turn, and again from the start, where `mask` holds. Needs `inplace=False`."""
    refuse_inplace("place", inplace)
    x, is_set = as_array(arr, "place"), ravel(converted(mask, BOOL, "place"))
    new = ravel(asarray(vals, x.dtype))
    if is_set.size != x.size or new.size == 0 < x.size:
        raise ShapeError(
            f"place: {x.type} needs a mask of its size and at least one value, "
            f"got {is_set.type} and {new.type}."
        )
    turns = (lax.cumsum(cast(is_set, counter_dtype(x.size))) - 1) % max(new.size, 1)
    return lax.reshape(where(is_set, new[turns], ravel(x)), x.shape)
