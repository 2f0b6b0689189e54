"""Sorting and selecting. NaN comes after every number, -0 equals 0, and ties keep their order."""

from collections.abc import Callable, Sequence
from typing import Any

from plax._core.array import Array, ArrayLike, with_weakness
from plax._core.coercion import as_array, as_arrays, as_axis, as_int
from plax._core.dispatch import apply_all
from plax._core.dtypes import DTypeLike, as_dtype, default
from plax._core.operation import named_operation, operation
from plax.errors import ArgumentError, ShapeError
from plax.lax._shapes import broadcasted_iota, rev, transpose
from txpr.lists import moving
from txpr.primitives.checks import check_kind
from txpr.types import INTEGER, bounds

__all__ = ["approx_max_k", "approx_min_k", "argsort", "sort", "sort_key_val", "top_k"]


def sort_together(
    arrays: Sequence[Array], axis: int, keys: int = 1, descending: bool = False
) -> list[Array]:
    """Reorder `arrays` by the first `keys` of them."""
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
    """Sort an array, or a sequence of them by the first `num_keys`. The sort is always stable."""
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
    """Sort `keys`, and reorder `values` with them."""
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
    """The indices that would sort `operand` along an axis."""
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
    """The `k` largest or smallest along an axis, the most extreme first, and their indices.

    >>> import plax
    >>> print(*plax.lax.top_k(plax.numpy.array([3, 9, 1, 9]), 3))
    [9 9 3] [1 3 0]
    """
    x = as_array(operand, "top_k")
    axis, last = as_axis(axis, x.ndim, "top_k"), x.ndim - 1
    params = {"k": as_int(k, "top_k"), "largest": bool(largest)}
    values, places = apply_all("top_k", [transpose(x, moving(x.ndim, [axis], [last]))], (), params)
    values = with_weakness(values, x.weak_type)
    back = moving(x.ndim, [last], [axis])
    return transpose(values, back), transpose(places, back)


def _approximate(name: str, *, largest: bool) -> Callable[..., tuple[Array, Array]]:
    def select(
        operand: ArrayLike,
        k: int,
        reduction_dimension: int = -1,
        recall_target: float = 0.95,
        reduction_input_size_override: int = -1,
        aggregate_to_topk: bool = True,
    ) -> tuple[Array, Array]:
        return top_k(operand, k, reduction_dimension, largest)

    return named_operation(select, name, f"`top_k` with `largest={largest}`. The result is exact.")


approx_max_k = _approximate("approx_max_k", largest=True)
approx_min_k = _approximate("approx_min_k", largest=False)
