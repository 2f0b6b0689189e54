"""Reductions over segments: the rows of an array that have the same id."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_arrays
from plax._core.concrete import value_of
from plax._core.operation import operation
from plax._core.static_arguments import as_int
from plax._sharding.keywords import placed, spec_in
from plax.errors import ShapeError, UnsupportedShardingError
from plax.numpy._filled import full
from plax.numpy._joining import concatenate
from txpr.primitive import PRIMITIVES
from txpr.primitives.checks import check_indices

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _segment_reduce(
    kind: str,
    scatter: Callable[..., Array],
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None,
    unique_indices: bool,
    bucket_size: int | None,
    mode: str | lax.GatherScatterMode | None,
    out_sharding: Any,
) -> Array:
    """Scatter the rows of `data` onto the identity of the reduction `kind`, such as "sum"."""
    name, reduction = f"segment_{kind}", f"reduce_{kind}"
    x, ids = as_arrays((data, segment_ids), name)
    if kind != "sum" and out_sharding is not None and spec_in(out_sharding).unreduced:
        raise UnsupportedShardingError(
            f"{name}: its result is no sum of the devices' parts, so it cannot be left unreduced."
        )
    check_indices(name, ids.type)
    if ids.ndim == 0 or x.shape[: ids.ndim] != ids.shape:
        raise ShapeError(f"{name}: needs an id for each row of {x.type}, got {ids.type}.")
    if num_segments is None:
        remedy = "The size of the result depends on it: fix that with num_segments="
        known = value_of(ids, name, remedy=remedy)
        num_segments = max(int(known.max()) + 1, 0) if ids.size else 0
    shape = (as_int(num_segments, f"{name}: num_segments"), *x.shape[ids.ndim :])
    if shape[0] < 0:
        raise ShapeError(f"{name}: num_segments must not be negative, got {num_segments}.")
    identity = PRIMITIVES[reduction].identity(x.dtype)  # type: ignore[attr-defined]
    if shape[0] == 0 or x.size == 0:
        return placed(full(shape, identity, x.dtype), name, out_sharding=out_sharding)

    indices = ids[..., None]
    if bucket_size is not None:
        if as_int(bucket_size, name) < 1:
            raise ShapeError(f"{name}: bucket_size must be positive, got {bucket_size}.")
        buckets = lax.broadcasted_iota("int32", indices.shape, 0) // bucket_size
        indices = concatenate([buckets, indices], -1)
        shape = (-(-len(x) // bucket_size), *shape)
    indexed = range(indices.shape[-1])
    numbers = lax.ScatterDimensionNumbers(range(ids.ndim, x.ndim), indexed, indexed)
    start = full(shape, np.asarray(identity).item(), x.dtype)
    totals = scatter(start, indices, x, numbers, unique_indices=unique_indices, mode=mode)
    totals = totals if bucket_size is None else getattr(lax, reduction)(totals, [0])
    return placed(totals, name, out_sharding=out_sharding)


@operation
def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: str | lax.GatherScatterMode | None = None,
    out_sharding: Any = None,
) -> Array:
    """The sum of the rows of an array that have the same id, for each id.

    Args:
        data: The array whose rows, along its first axis, are reduced.
        segment_ids: An integer for each row, in any order. With several axes, it has the shape of
            as many leading axes of `data`.
        num_segments: The number of rows of the result, a Python int. None means one more than the
            greatest id, and so does not work for traced ids.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no id occurs twice, which may be faster. It is not checked.
        bucket_size: If given, each run of this many rows is reduced on its own first, which loses
            fewer digits in a long sum.
        mode: What becomes of a row whose id is negative or too large. By default, and with "drop"
            or "fill", it is left out. "clip" gives it to the nearest segment.
        out_sharding: The sharding of the result. None leaves it to follow from the inputs.

    Returns:
        An array with the dtype of `data`, and a row for each segment. That of a segment with no
        rows is zeros.

    Examples:
        >>> import plax
        >>> import plax.numpy as np
        >>> data = np.array([1, 2, 3, 4])
        >>> print(plax.ops.segment_sum(data, np.array([0, 0, 2, 2]), num_segments=3))
        [3 0 7]
    """
    options = num_segments, unique_indices, bucket_size, mode, out_sharding
    return _segment_reduce("sum", lax.scatter_add, data, segment_ids, *options)


@operation
def segment_prod(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: str | lax.GatherScatterMode | None = None,
    out_sharding: Any = None,
) -> Array:
    """The product of the rows of an array that have the same id, for each id.

    Args:
        data: The array whose rows, along its first axis, are reduced.
        segment_ids: An integer for each row, in any order. With several axes, it has the shape of
            as many leading axes of `data`.
        num_segments: The number of rows of the result, a Python int. None means one more than the
            greatest id, and so does not work for traced ids.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no id occurs twice, which may be faster. It is not checked.
        bucket_size: If given, each run of this many rows is reduced on its own first, which loses
            fewer digits in a long product.
        mode: What becomes of a row whose id is negative or too large. By default, and with "drop"
            or "fill", it is left out. "clip" gives it to the nearest segment.
        out_sharding: The sharding of the result. None leaves it to follow from the inputs.

    Returns:
        An array with the dtype of `data`, and a row for each segment. That of a segment with no
        rows is ones.

    Examples:
        >>> import plax
        >>> import plax.numpy as np
        >>> data = np.array([1, 2, 3, 4])
        >>> print(plax.ops.segment_prod(data, np.array([0, 0, 2, 2]), num_segments=3))
        [ 2  1 12]
    """
    options = num_segments, unique_indices, bucket_size, mode, out_sharding
    return _segment_reduce("prod", lax.scatter_mul, data, segment_ids, *options)


@operation
def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: str | lax.GatherScatterMode | None = None,
    out_sharding: Any = None,
) -> Array:
    """The maximum of the rows of an array that have the same id, for each id.

    A NaN makes its segment NaN. Rows that tie share the derivative equally.

    Args:
        data: The array whose rows, along its first axis, are reduced.
        segment_ids: An integer for each row, in any order. With several axes, it has the shape of
            as many leading axes of `data`.
        num_segments: The number of rows of the result, a Python int. None means one more than the
            greatest id, and so does not work for traced ids.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no id occurs twice, which may be faster. It is not checked.
        bucket_size: If given, each run of this many rows is reduced on its own first. The values
            are the same.
        mode: What becomes of a row whose id is negative or too large. By default, and with "drop"
            or "fill", it is left out. "clip" gives it to the nearest segment.
        out_sharding: The sharding of the result. None leaves it to follow from the inputs.

    Returns:
        An array with the dtype of `data`, and a row for each segment. That of a segment with no
        rows is -inf, or the least integer of the dtype.

    Examples:
        >>> import plax
        >>> import plax.numpy as np
        >>> data = np.array([1.0, 2.0, 3.0, 4.0])
        >>> print(plax.ops.segment_max(data, np.array([0, 0, 2, 2]), num_segments=3))
        [  2. -inf   4.]
    """
    options = num_segments, unique_indices, bucket_size, mode, out_sharding
    return _segment_reduce("max", lax.scatter_max, data, segment_ids, *options)


@operation
def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: str | lax.GatherScatterMode | None = None,
    out_sharding: Any = None,
) -> Array:
    """The minimum of the rows of an array that have the same id, for each id.

    A NaN makes its segment NaN. Rows that tie share the derivative equally.

    Args:
        data: The array whose rows, along its first axis, are reduced.
        segment_ids: An integer for each row, in any order. With several axes, it has the shape of
            as many leading axes of `data`.
        num_segments: The number of rows of the result, a Python int. None means one more than the
            greatest id, and so does not work for traced ids.
        indices_are_sorted: Ignored.
        unique_indices: A promise that no id occurs twice, which may be faster. It is not checked.
        bucket_size: If given, each run of this many rows is reduced on its own first. The values
            are the same.
        mode: What becomes of a row whose id is negative or too large. By default, and with "drop"
            or "fill", it is left out. "clip" gives it to the nearest segment.
        out_sharding: The sharding of the result. None leaves it to follow from the inputs.

    Returns:
        An array with the dtype of `data`, and a row for each segment. That of a segment with no
        rows is inf, or the greatest integer of the dtype.

    Examples:
        >>> import plax
        >>> import plax.numpy as np
        >>> data = np.array([1.0, 2.0, 3.0, 4.0])
        >>> print(plax.ops.segment_min(data, np.array([0, 0, 2, 2]), num_segments=3))
        [ 1. inf  3.]
    """
    options = num_segments, unique_indices, bucket_size, mode, out_sharding
    return _segment_reduce("min", lax.scatter_min, data, segment_ids, *options)
