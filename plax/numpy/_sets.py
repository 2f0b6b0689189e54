"""Arrays as sets. As in `nonzero`, `jit` needs a `size`, and `fill_value` pads the result to it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays
from plax._core.dtypes import default
from plax._core.operation import operation
from plax._core.promotion import cast, check_mixing, promote
from plax.errors import ArgumentError
from plax.lax._sort import sort_together
from plax.numpy._along import along, unlisted
from plax.numpy._filled import zeros
from plax.numpy._logic import isnan, where
from plax.numpy._nonzero import Selection, selection
from plax.numpy._searching import searchsorted
from plax.numpy._shapes import moveaxis, ravel
from txpr.types import BOOL

__all__ = [
    "intersect1d",
    "isin",
    "setdiff1d",
    "setxor1d",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

# Up to this many elements, comparing with each is quicker than a sort and a binary search.
_MAX_COMPARED = 32
_SEARCHES = {"auto": "scan", "binary_search": "scan", "sort": "sort", "compare_all": "compare_all"}


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _sorted_runs(x: Array, equal_nan: bool = True) -> tuple[Array, Array]:
    """The order that sorts the slices of `x`, and where in it each run of equal ones starts."""
    count, width = x.shape[0], math.prod(x.shape[1:])
    rows, order = lax.reshape(x, (count, width)), lax.iota(default("i"), count)
    if count == 0 or width == 0:
        return order, order == 0
    if x.type.kind == "c":  # all complex NaNs are alike, whichever part is NaN
        rows = where(isnan(rows), complex(math.nan, math.nan), rows)
    order = sort_together([*(rows[:, i] for i in range(width)), order], 0, width)[-1]
    rows = rows[order]
    differs = rows[1:] != rows[:-1]
    if equal_nan:
        differs &= ~(isnan(rows[1:]) & isnan(rows[:-1]))
    return order, lax.pad(differs.any(1), True, [(1, 0, 0)])


def _select_in_order(order: Array, is_kept: Array, size: int | None, name: str) -> Selection:
    """The entries of `order`, the indices that sort an array, at which `is_kept` is true."""
    found = selection(is_kept, size, name)
    return Selection(found.take(order, None), found.is_found)


@operation
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """The distinct elements of an array, or its distinct slices along an axis, in sorted order.

    Args:
        ar: The array to search.
        return_index: Whether to give also the index in `ar` at which each value first occurs.
        return_inverse: Whether to give also the indices into the values that rebuild `ar`. They
            have the shape of `ar`, or with an `axis` are a vector.
        return_counts: Whether to give also how often each value occurs. Padding has a count of 0.
        axis: The axis whose slices are compared, in lexicographic order. None flattens `ar` first.
        equal_nan: Whether all NaNs count as one value.
        size: The number of values, which are truncated or padded to it. Required under `jit` and
            `vmap`, where it cannot depend on `ar`.
        fill_value: What pads the values up to `size`. By default the least of them does.
        sorted: Has no effect: the values are always sorted.

    Returns:
        The values. If more is asked for, a tuple of the values and then those of the indices, the
        inverse and the counts that are wanted.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([5, 2, 5])
        >>> np.unique(x)
        Array([2, 5], dtype=int32)
        >>> print(*np.unique(x, return_counts=True, size=3, fill_value=-1))
        [ 2  5 -1] [1 2 0]
    """
    given = as_array(ar, "unique")
    x, dimension = along(given, axis, "unique")
    x = moveaxis(x, dimension, 0)
    order, is_first = _sorted_runs(x, equal_nan)
    first = _select_in_order(order, is_first, size, "unique")
    results = [moveaxis(first.take(x, fill_value), 0, dimension)]
    if return_index:
        results.append(first.positions)
    if return_inverse or return_counts:
        run = lax.cumsum(cast(is_first, order.dtype)) - 1
    if return_inverse:
        inverse = zeros(run.shape, run.dtype).at[order].set(run, unique_indices=True)
        results.append(lax.reshape(inverse, given.shape) if axis is None else inverse)
    if return_counts:
        results.append(zeros(first.positions.shape, run.dtype).at[run].add(1))
    return tuple(results) if len(results) > 1 else results[0]


@operation
def unique_all(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueAllResult:
    """The distinct elements of an array, with their indices, inverse indices and counts.

    Args:
        x: An array of any shape, which is flattened. Each NaN in it is distinct.
        size: The number of values, which are truncated or padded to it. Required under `jit`.
        fill_value: What pads the values up to `size`. By default the least of them does.

    Returns:
        A named tuple of the sorted `values`, the flat `indices` at which each first occurs, the
        `inverse_indices` with which `values[inverse_indices]` is `x`, and the `counts`.
    """
    results = unique(x, True, True, True, equal_nan=False, size=size, fill_value=fill_value)
    return UniqueAllResult(*results)


@operation
def unique_counts(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """The distinct elements of an array, and how often each occurs.

    Args:
        x: An array of any shape, which is flattened. Each NaN in it is distinct.
        size: The number of values, which are truncated or padded to it. Required under `jit`.
        fill_value: What pads the values up to `size`. By default the least of them does.

    Returns:
        A named tuple of the sorted `values` and their `counts`, which are 0 for the padding.
    """
    results = unique(x, return_counts=True, equal_nan=False, size=size, fill_value=fill_value)
    return UniqueCountsResult(*results)


@operation
def unique_inverse(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """The distinct elements of an array, and the indices that rebuild it from them.

    Args:
        x: An array of any shape. Each NaN in it is distinct.
        size: The number of values, which are truncated or padded to it. Required under `jit`.
        fill_value: What pads the values up to `size`. By default the least of them does.

    Returns:
        A named tuple of the sorted `values` and the `inverse_indices`, such that
        `values[inverse_indices]` is `x`.
    """
    results = unique(x, return_inverse=True, equal_nan=False, size=size, fill_value=fill_value)
    return UniqueInverseResult(*results)


@operation
def unique_values(
    x: ArrayLike, /, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The distinct elements of an array. Unlike in `unique`, each NaN is distinct.

    Args:
        x: An array of any shape, which is flattened.
        size: The number of values, which are truncated or padded to it. Required under `jit`.
        fill_value: What pads the values up to `size`. By default the least of them does.

    Returns:
        A sorted vector with the dtype of `x`.
    """
    values: Array = unique(x, equal_nan=False, size=size, fill_value=fill_value)
    return values


def _lookup(x: Array, table: Array, method: str = "scan") -> Array:
    """For each element of `x`, its first index in `table`; an arbitrary one if it is not there."""
    keys, order = sort_together([table, lax.iota(default("i"), table.size)], 0)
    return order[searchsorted(keys, x, method=method)]


@operation
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    """Whether each element of an array is among some values. NaN is never found.

    Args:
        element: The elements to look for.
        test_elements: The values to look among: a list, or an array of any shape.
        assume_unique: Accepted for compatibility, and ignored.
        invert: Whether to tell instead which elements are absent.
        method: The algorithm, which affects only speed: "compare_all" compares every pair, and
            "binary_search" and "sort" sort the values first. "auto" compares with up to 32 values,
            and otherwise searches.

    Returns:
        An array of bool in the shape of `element`.

    Examples:
        >>> import plax.numpy as np
        >>> np.isin(np.array([1, 2, 3]), [3, 1, 8])
        Array([ True, False,  True], dtype=bool)
    """
    if method not in _SEARCHES:
        raise ArgumentError(f"isin: {method!r} is not a method.\nUse {', '.join(_SEARCHES)}.")
    x, table = as_arrays((element, unlisted(test_elements)), "isin")
    check_mixing("isin", (x, table))
    table = ravel(table)
    if table.size == 0:
        is_in = zeros(x.shape, BOOL)
    elif method == "compare_all" or (method == "auto" and table.size <= _MAX_COMPARED):
        is_in = (x[..., None] == table).any(-1)
    else:
        is_in = x == table[_lookup(x, table, _SEARCHES[method])]
    return ~is_in if invert else is_in


def _vectors(ar1: ArrayLike, ar2: ArrayLike, name: str) -> list[Array]:
    return [ravel(x) for x in promote(name, (ar1, ar2))]


@operation
def union1d(
    ar1: ArrayLike, ar2: ArrayLike, *, size: int | None = None, fill_value: ArrayLike | None = None
) -> Array:
    """The distinct elements that are in either of two arrays.

    Args:
        ar1, ar2: Arrays of any shapes, which are flattened. All their NaNs count as one value.
        size: The length of the result, which is truncated or padded to it. Required under `jit` and
            `vmap`, where the length cannot depend on values.
        fill_value: What pads the result up to `size`. By default its least element does.

    Returns:
        A sorted vector in their common dtype.
    """
    joined = lax.concatenate(_vectors(ar1, ar2, "union1d"), 0)
    return _select_in_order(*_sorted_runs(joined), size, "union1d").take(joined, fill_value)


@operation
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Any:
    """The distinct elements that are in both of two arrays. NaN is never among them.

    Args:
        ar1, ar2: Arrays of any shapes, which are flattened.
        assume_unique: Accepted for compatibility, and ignored.
        return_indices: Whether to give also the flat indices at which each value first occurs in
            the two arrays. Those are padded with the size of their array.
        size: The length of the result, which is truncated or padded to it. Required under `jit` and
            `vmap`, where the length cannot depend on values.
        fill_value: What pads the result up to `size`. By default its least element does, or if it
            has none, the least of `ar1`.

    Returns:
        A sorted vector in their common dtype, or with `return_indices`, a tuple of that, its
        indices in `ar1` and its indices in `ar2`.
    """
    x, y = _vectors(ar1, ar2, "intersect1d")
    order, is_first = _sorted_runs(x)
    shared = _select_in_order(order, is_first & isin(x, y)[order], size, "intersect1d")
    values = shared.take(x, fill_value)
    if not return_indices:
        return values
    in_y = _lookup(values, y) if y.size else shared.positions
    return values, shared.padded(shared.positions, x.size), shared.padded(in_y, y.size)


@operation
def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The distinct elements of one array that are not in another.

    Args:
        ar1: The elements to keep, in any shape.
        ar2: The elements to remove, in any shape.
        assume_unique: If True, the elements of `ar1` stay in their order, and repeats are not
            removed.
        size: The length of the result, which is truncated or padded to it. Required under `jit` and
            `vmap`, where the length cannot depend on values.
        fill_value: What pads the result up to `size`; by default 0.

    Returns:
        A vector with the dtype of `ar1`, which is sorted unless `assume_unique`.
    """
    x, y = (ravel(v) for v in as_arrays((ar1, ar2), "setdiff1d"))
    is_kept = ~isin(x, y)
    if assume_unique:
        kept = selection(is_kept, size, "setdiff1d")
    else:
        order, is_first = _sorted_runs(x)
        kept = _select_in_order(order, is_first & is_kept[order], size, "setdiff1d")
    return kept.take(x, 0 if fill_value is None else fill_value)


@operation
def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    """The distinct elements that are in exactly one of two arrays.

    Args:
        ar1, ar2: Arrays of any shapes, which are flattened.
        assume_unique: Accepted for compatibility, and ignored.
        size: The length of the result, which is truncated or padded to it. Required under `jit` and
            `vmap`, where the length cannot depend on values.
        fill_value: What pads the result up to `size`. By default its least element does, or if it
            has none, the least of the two arrays.

    Returns:
        A sorted vector in their common dtype.
    """
    x, y = _vectors(ar1, ar2, "setxor1d")
    joined, is_shared = lax.concatenate([x, y], 0), lax.concatenate([isin(x, y), isin(y, x)], 0)
    order, is_first = _sorted_runs(joined)
    return _select_in_order(order, is_first & ~is_shared[order], size, "setxor1d").take(
        joined, fill_value
    )
