"""Binary search in a sorted vector."""

from __future__ import annotations

import typing
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays
from plax._core.dispatch import apply
from plax._core.named_axes import cast_to
from plax._core.operation import operation
from plax._core.promotion import cast, check_mixing, promote
from plax.errors import ArgumentError, ShapeError
from plax.numpy._along import (
    check_vector,
    unlisted,
)
from plax.numpy._filled import zeros
from plax.numpy._logic import where
from plax.numpy._shapes import ravel
from txpr.primitives.sort import SearchMethod
from txpr.types import INTEGER

__all__ = ["digitize", "searchsorted"]


def _comparable(a: Any, b: Any, name: str) -> list[Array]:
    """Both in one dtype. Integers keep their values, where promotion would wrap or refuse them."""
    x, y = as_arrays((a, b), name)
    if x.type.kind in INTEGER and y.type.kind in INTEGER:
        check_mixing(name, (x, y))
        return [cast(v, np.promote_types(x.dtype, y.dtype)) for v in (x, y)]
    return promote(name, (a, b))


@operation
def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    method: str = "scan",
) -> Array:
    """The indices at which values would be inserted into a sorted vector to keep it sorted.

    Args:
        a: A vector in ascending order, with any NaN last, as `sort` gives it. This is not checked.
        v: The values to look up, in any shape.
        side: Where a value goes among elements equal to it: "left" before them, or "right" after.
        sorter: The indices that sort `a`, as from `argsort`, if `a` itself is not sorted.
        method: The algorithm, which affects only the speed of compiled code. "scan" and
            "scan_unrolled" are binary searches, "sort" suits many values on an accelerator, and
            "compare_all" a short `a`.

    Returns:
        Integers from 0 to `len(a)`, in the shape of `v`.

    Examples:
        >>> import plax.numpy as np
        >>> a = np.array([1, 2, 2, 5])
        >>> np.searchsorted(a, np.array([0, 2, 9]))
        Array([0, 1, 4], dtype=int32)
        >>> np.searchsorted(a, 2, side="right")
        Array(3, dtype=int32)
    """
    methods = typing.get_args(SearchMethod)
    if side not in ("left", "right") or method not in methods:
        raise ArgumentError(
            f"searchsorted: got side={side!r} and method={method!r}.\n"
            f"The side is 'left' or 'right', and the method one of {', '.join(methods)}."
        )
    table, queries = _comparable(a, v, "searchsorted")
    check_vector(table, "searchsorted", "the sorted array")
    if sorter is not None:
        order = as_array(sorter, "searchsorted")
        if order.shape != table.shape:
            raise ShapeError(f"searchsorted: the sorter {order.type} does not fit {table.type}.")
        table = table[order]
    own = queries.type.sharding  # of which a vector can keep only that of the first dimension
    flat = ravel(cast_to(queries, own.with_dims(own.dims[:1])))
    positions = apply("searchsorted", table, flat, side=side, method=method)
    positions = lax.reshape(cast(positions, positions.dtype), queries.shape)
    return cast_to(positions, positions.type.sharding.with_dims(own.dims))


@operation
def digitize(
    x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None
) -> Array:
    """The index of the bin into which each element falls.

    Args:
        x: The values to put in bins, in any shape.
        bins: A vector of edges that increase, or that decrease. Their order is not checked.
        right: Whether a value on an edge belongs to the bin of smaller values, and not to that of
            greater ones.
        method: The algorithm of the search, as in `searchsorted`; by default "scan".

    Returns:
        Integers in the shape of `x`: `i` for a value between `bins[i - 1]` and `bins[i]`, 0 before
        the first edge, and `len(bins)` after the last.

    Examples:
        >>> import plax.numpy as np
        >>> np.digitize(np.array([5, 10, 15, 25]), np.array([10, 20]))
        Array([0, 1, 1, 2], dtype=int32)
    """
    values, edges = _comparable(x, unlisted(bins), "digitize")
    check_vector(edges, "digitize", "bins")
    if edges.size == 0:
        return zeros(values.shape, "int32")
    falls = edges[-1] < edges[0]
    rising = where(falls, edges[::-1], edges)
    positions = searchsorted(rising, values, "left" if right else "right", method=method or "scan")
    return where(falls, edges.size - positions, positions)
