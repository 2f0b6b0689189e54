"""Sorting and selecting. NaN comes after every number, -0 equals 0, and ties keep their order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plax._core.array import Array, ArrayLike, with_weakness
from plax._core.coercion import as_array, as_arrays
from plax._core.dispatch import apply_all
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.operation import operation
from plax._core.static_arguments import as_axis, as_int
from plax.errors import ArgumentError, ShapeError
from plax.lax._shapes import broadcasted_iota, rev, transpose
from txpr.lists import moving
from txpr.primitives.checks import check_kind
from txpr.text.parameters import Exact
from txpr.types import INTEGER, bounds

__all__ = ["approx_max_k", "approx_min_k", "argsort", "sort", "sort_key_val", "top_k"]


def sort_together(
    arrays: Sequence[Array], axis: int, keys: int = 1, descending: bool = False
) -> list[Array]:
    """Reorder `arrays` alike along `axis`, comparing the first `keys` of them in turn."""
    if descending:  # reversed twice, so that ties keep their order
        ascending = sort_together([rev(x, [axis]) for x in arrays], axis, keys)
        return [rev(x, [axis]) for x in ascending]
    results = apply_all("sort", arrays, (), {"axis": axis, "keys": keys})
    return [with_weakness(y, x.weak_type) for y, x in zip(results, arrays, strict=True)]


@operation
def sort(
    operand: ArrayLike | Sequence[ArrayLike],
    dimension: int = -1,
    is_stable: bool = True,
    num_keys: int = 1,
    *,
    descending: bool = False,
) -> Any:
    """Sort an array along an axis, or reorder several arrays alike.

    Ties keep their order. NaN is greater than every number, and -0 equals 0. Complex numbers are
    ordered by the real part, then by the imaginary.

    Args:
        operand: An array, or a sequence of arrays of one shape and any dtypes.
        dimension: The axis to sort along. A negative one counts from the end.
        is_stable: Ignored, since the sort is always stable.
        num_keys: How many of the arrays are compared. The first decides, the second breaks its
            ties, and so on; the rest only move along.
        descending: Whether the greatest comes first. Ties still keep their order.

    Returns:
        The sorted array, or for a sequence a tuple of the reordered arrays.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(*lax.sort((np.array([2, 1, 2, 1]), np.array([9, 8, 7, 6])), num_keys=2))
        [1 1 2 2] [6 8 7 9]
    """
    is_many = isinstance(operand, Sequence)
    arrays = as_arrays(operand if isinstance(operand, Sequence) else [operand], "sort")
    if not arrays:
        raise ArgumentError("sort: needs at least one array.")
    axis = as_axis(dimension, arrays[0].ndim, "sort")
    results = sort_together(arrays, axis, as_int(num_keys, "sort"), descending)
    return tuple(results) if is_many else results[0]


@operation
def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """Sort `keys` along an axis, and reorder `values` with them.

    Args:
        keys: The array to sort, in the rising order of `sort`.
        values: An array of the same shape and any dtype.
        dimension: The axis to sort along. A negative one counts from the end.
        is_stable: Ignored, since the sort is always stable.

    Returns:
        The pair of the sorted keys and the reordered values.
    """
    first, second = sort((keys, values), dimension)
    return first, second


@operation
def argsort(
    operand: ArrayLike,
    dimension: int = -1,
    index_dtype: DTypeLike = None,
    *,
    descending: bool = False,
) -> Array:
    """The indices that would sort an array along an axis, in the stable order of `sort`.

    Args:
        operand: The array whose elements are compared.
        dimension: The axis to sort along. A negative one counts from the end.
        index_dtype: An integer dtype that can number the axis. None means int32, or int64 with
            `enable_x64`.
        descending: Whether the greatest comes first. Ties still keep their order.

    Returns:
        Indices along `dimension`, with the shape of `operand`.
    """
    x, dtype = as_array(operand, "argsort"), as_dtype(index_dtype, default("i"))
    axis = as_axis(dimension, x.ndim, "argsort")
    check_kind("argsort", x.type.with_dtype(dtype), INTEGER, "the index dtype")
    if x.shape[axis] > bounds(dtype)[1] + 1:
        raise ShapeError(
            f"argsort: {dtype} cannot number axis {axis} of {x.type}.\nAsk for a wider dtype."
        )
    return sort_together([x, broadcasted_iota(dtype, x.shape, axis)], axis, 1, descending)[1]


@operation
def top_k(operand: ArrayLike, k: int, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """The `k` largest or smallest elements along an axis, and their indices.

    Of tied elements the earlier comes first. NaN is greater than every number.

    Args:
        operand: Real numbers or booleans, with at least one axis.
        k: How many to take, from 0 to the size of the axis. It is static under `jit`.
        axis: The axis to search. A negative one counts from the end.
        largest: False takes the smallest instead.

    Returns:
        `(values, indices)`, with the most extreme first. Both have the shape of `operand`, but for
        `k` along `axis`. The indices are int32.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(*lax.top_k(np.array([3, 9, 1, 9]), 3))
        [9 9 3] [1 3 0]
    """
    return _top_k("top_k", operand, k, axis, bool(largest), 1.0)


def _top_k(
    name: str, operand: ArrayLike, k: int, axis: int, largest: bool, recall: float
) -> tuple[Array, Array]:
    if not 0 < recall <= 1:
        raise ArgumentError(f"{name}: recall_target must be above 0 and at most 1, got {recall}.")
    x = as_array(operand, name)
    axis, last = as_axis(axis, x.ndim, name), x.ndim - 1
    share = Exact(recall) if recall < 1 else None
    params = {"k": as_int(k, name), "largest": largest, "recall": share}
    values, indices = apply_all("top_k", [transpose(x, moving(x.ndim, [axis], [last]))], (), params)
    values = with_weakness(values, x.weak_type)
    back = moving(x.ndim, [last], [axis])
    return transpose(values, back), transpose(indices, back)


@operation
def approx_max_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """The `k` largest elements along an axis, and their indices. Only a TPU approximates them.

    Args:
        operand: Real numbers or booleans, with at least one axis.
        k: How many to take, from 0 to the size of the axis. It is static under `jit`.
        reduction_dimension: The axis to search. A negative one counts from the end.
        recall_target: The share of the true `k` that a TPU must find on average, among floats.
        reduction_input_size_override, aggregate_to_topk: Ignored. The result always has `k`.

    Returns:
        `(values, indices)`, with the largest first, and size `k` along the axis.
    """
    return _top_k("approx_max_k", operand, k, reduction_dimension, True, recall_target)


@operation
def approx_min_k(
    operand: ArrayLike,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Array, Array]:
    """The `k` smallest elements along an axis, and their indices. Only a TPU approximates them.

    Args:
        operand: Real numbers or booleans, with at least one axis.
        k: How many to take, from 0 to the size of the axis. It is static under `jit`.
        reduction_dimension: The axis to search. A negative one counts from the end.
        recall_target: The share of the true `k` that a TPU must find on average, among floats.
        reduction_input_size_override, aggregate_to_topk: Ignored. The result always has `k`.

    Returns:
        `(values, indices)`, with the smallest first, and size `k` along the axis.
    """
    return _top_k("approx_min_k", operand, k, reduction_dimension, False, recall_target)
