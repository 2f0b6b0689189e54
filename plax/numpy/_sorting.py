"""Sorting. NaN comes after every number, -0 equals 0, and ties keep their order."""

from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays, as_axis, as_ints
from plax._core.dtypes import DTypeLike, default, is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast
from plax.errors import ArgumentError, ShapeError
from plax.lax._sort import sort_together
from plax.numpy._along import along

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "sort_complex"]


def _check_options(name: str, kind: str | None, order: None) -> None:
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise ArgumentError(f"{name}: {kind!r} is not a kind of sort.\nLeave kind= out.")
    if order is not None:
        raise ArgumentError(f"{name}: arrays have no fields to order by.\nUse lexsort.")


@operation
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: str | None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """The elements in order along an axis, or with None, flattened. The sort is always stable."""
    _check_options("sort", kind, order)
    x, axis = along(a, axis, "sort")
    return sort_together([x], axis, descending=descending)[0]


@operation
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: str | None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: DTypeLike = None,
) -> Array:
    """The indices that would `sort` the array.

    >>> import plax.numpy as np
    >>> print(np.argsort(np.array([2, np.nan, 1, 2]), descending=True))
    [1 0 3 2]
    """
    _check_options("argsort", kind, order)
    return lax.argsort(*along(a, axis, "argsort"), dtype, descending=descending)


@operation
def lexsort(keys: ArrayLike | Sequence[ArrayLike], axis: int = -1) -> Array:
    """The indices that sort by the last key, with ties broken by the one before, and so on."""
    given = keys if isinstance(keys, Sequence) else list(as_array(keys, "lexsort"))
    arrays = as_arrays(given, "lexsort")[::-1]
    if len({x.shape for x in arrays}) != 1:
        shapes = [x.shape for x in reversed(arrays)]
        raise ShapeError(f"lexsort: needs one or more keys of one shape, got shapes {shapes}.")
    if arrays[0].ndim == 0:
        return cast(as_array(0, "lexsort"), default("i"))
    axis = as_axis(axis, arrays[0].ndim, "lexsort")
    positions = lax.broadcasted_iota(default("i"), arrays[0].shape, axis)
    return sort_together([*arrays, positions], axis, len(arrays))[-1]


@operation
def sort_complex(a: ArrayLike) -> Array:
    """`sort`, as complex numbers."""
    x = sort(a)
    return cast(x, of_kind("c", is_wide(x.dtype)))


def _partition_operands(a: ArrayLike, kth: Any, axis: int | None, name: str) -> tuple[Array, int]:
    x, axis = along(a, axis, name)
    if not all(-x.shape[axis] <= k < x.shape[axis] for k in as_ints(kth, name)):
        raise ShapeError(f"{name}: kth={kth} is out of range for axis {axis} of {x.type}.")
    return x, axis


@operation
def partition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1) -> Array:
    """An order with each `kth` element where `sort` puts it, and no greater element before it."""
    return sort(*_partition_operands(a, kth, axis, "partition"))


@operation
def argpartition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1) -> Array:
    """The indices that would `partition` the array."""
    return argsort(*_partition_operands(a, kth, axis, "argpartition"))
