"""Sorting. NaN comes after every number, -0 equals 0, and ties keep their order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays
from plax._core.dtypes import DTypeLike, default, is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_axis, as_ints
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
    """Sort an array along an axis.

    NaN counts as greater than every number, and -0 as equal to 0. Complex numbers are ordered by
    their real parts, and then by their imaginary parts.

    Args:
        a: The array to sort.
        axis: The axis to sort along. None sorts the flattened array.
        kind: One of NumPy's names of an algorithm, such as "quicksort". It has no effect.
        order: Must be None, as arrays have no fields.
        stable: Has no effect: ties always keep their order.
        descending: Whether the greatest comes first.

    Returns:
        A new array with the dtype of `a`, and with its shape unless `axis` is None.

    Examples:
        >>> import plax.numpy as np
        >>> np.sort(np.array([3.0, np.nan, 1.0, 2.0]))
        Array([ 1.,  2.,  3., nan], dtype=float32)
    """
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
    """The indices that would sort an array along an axis, in the order that `sort` uses.

    Args:
        a: The array whose order is wanted.
        axis: The axis to sort along. None gives indices into the flattened array.
        kind: One of NumPy's names of an algorithm, such as "quicksort". It has no effect.
        order: Must be None, as arrays have no fields.
        stable: Has no effect: ties always keep their order.
        descending: Whether the greatest comes first. Ties keep their order even then.
        dtype: The integer dtype of the result; by default int32, or int64 with `enable_x64`.

    Returns:
        Indices such that `take_along_axis(a, indices, axis)` is sorted.

    Examples:
        >>> import plax.numpy as np
        >>> np.argsort(np.array([2, np.nan, 1, 2]), descending=True)
        Array([1, 0, 3, 2], dtype=int32)
    """
    _check_options("argsort", kind, order)
    return lax.argsort(*along(a, axis, "argsort"), dtype, descending=descending)


@operation
def lexsort(keys: ArrayLike | Sequence[ArrayLike], axis: int = -1) -> Array:
    """The indices that sort by several keys, of which the last is the most significant.

    Args:
        keys: One or more arrays of one shape, or a single array with the keys along its first axis.
            Ties in a key are broken by the key before it.
        axis: The axis of each key to sort along.

    Returns:
        Indices in the shape of a key. Elements that tie in every key keep their order.

    Examples:
        >>> import plax.numpy as np
        >>> minor, major = np.array([2, 1, 0]), np.array([5, 5, 7])
        >>> np.lexsort([minor, major])
        Array([1, 0, 2], dtype=int32)
    """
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
    """Sort along the last axis by real part and then by imaginary part, as complex numbers.

    Args:
        a: A real or complex array with at least one axis.

    Returns:
        The sorted array, as complex64, or complex128 for input in double precision.
    """
    x = sort(a)
    return cast(x, of_kind("c", is_wide(x.dtype)))


def _partition_operands(a: ArrayLike, kth: Any, axis: int | None, name: str) -> tuple[Array, int]:
    x, axis = along(a, axis, name)
    if not all(-x.shape[axis] <= k < x.shape[axis] for k in as_ints(kth, name)):
        raise ShapeError(f"{name}: kth={kth} is out of range for axis {axis} of {x.type}.")
    return x, axis


@operation
def partition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1) -> Array:
    """Arrange an array so that a given position has the element that sorting would put there.

    No element before that position is greater, and none after it is less. plax does this by
    sorting, so it is no faster than `sort`; see `lax.top_k` for the greatest few.

    Args:
        a: The array to arrange.
        kth: The position, or several. A negative one counts from the end. Static under `jit`.
        axis: The axis to arrange along. None flattens `a` first.

    Returns:
        The elements of `a` in such an order.
    """
    return sort(*_partition_operands(a, kth, axis, "partition"))


@operation
def argpartition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1) -> Array:
    """The indices that would `partition` an array. It is no faster than `argsort`.

    Args:
        a: The array whose order is wanted.
        kth: The position that gets the element that sorting would put there, or several. A negative
            one counts from the end. Static under `jit`.
        axis: The axis to arrange along. None gives indices into the flattened array.

    Returns:
        Indices such that `take_along_axis(a, indices, axis)` is partitioned.
    """
    return argsort(*_partition_operands(a, kth, axis, "argpartition"))
