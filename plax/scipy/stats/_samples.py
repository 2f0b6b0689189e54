"""Statistics of samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import default
from plax._core.operation import operation
from plax._core.promotion import promote
from plax._core.static_arguments import as_axis
from plax.errors import ArgumentError
from plax.scipy._elementwise import widened
from txpr.types import INEXACT

__all__ = ["mode", "rankdata", "sem"]


class ModeResult(NamedTuple):
    """The commonest value, and how often it occurs."""

    mode: Array
    count: Array  # type: ignore[assignment]


def _omits_nan(name: str, nan_policy: str) -> bool:
    if nan_policy not in ("propagate", "omit"):
        raise ArgumentError(
            f"{name}: nan_policy must be 'propagate' or 'omit', got {nan_policy!r}.\n"
            "To raise on NaN, test for it with plax.numpy.isnan first."
        )
    return nan_policy == "omit"


def _along_last(name: str, x: Array, axis: int | None) -> Array:
    return xp.ravel(x) if axis is None else xp.moveaxis(x, as_axis(axis, x.ndim, name), -1)


def _runs(ordered: Array) -> tuple[Array, Array, Array]:
    """For sorted rows: whether each element starts a run of equals, and its run's two ends."""
    axis, size = ordered.ndim - 1, ordered.shape[-1]
    positions, before = xp.arange(size), xp.roll(ordered, 1, -1)
    opens = (positions == 0) | ((ordered != before) & ~xp.isnan(before))
    first = lax.cummax(xp.where(opens, positions, 0), axis)
    last = lax.cummin(xp.where(xp.roll(opens, -1, -1), positions, size), axis, reverse=True)
    return opens, first, last


@operation
def mode(
    a: ArrayLike, axis: int | None = 0, nan_policy: str = "propagate", keepdims: bool = False
) -> ModeResult:
    """The commonest value along an axis, and how often it occurs. Of several, it is the least.

    Args:
        a: The sample.
        axis: The axis to reduce. None takes all the elements as one sample.
        nan_policy: "propagate" counts all NaNs as one value, and "omit" leaves them out.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A named tuple `(mode, count)`. An empty sample gives NaN and 0.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import stats
        >>> print(*stats.mode(np.array([3, 1, 3, 1, 2])))
        1 2
    """
    omits, x = _omits_nan("mode", nan_policy), xp.atleast_1d(as_array(a, "mode"))
    ordered = xp.sort(_along_last("mode", x, axis))
    if ordered.shape[-1] == 0:
        (ordered,) = promote("mode", (ordered,), "f")
        shape = ordered.shape[:-1]
        value, count = xp.full(shape, math.nan, ordered.dtype), xp.zeros(shape, default("i"))
    else:
        _, first, last = _runs(ordered)
        counts = xp.where(xp.isnan(ordered) & omits, 0, last - first + 1)
        value = xp.take_along_axis(ordered, xp.argmax(counts, -1, keepdims=True), -1)[..., 0]
        count = xp.max(counts, -1)
    kept = (tuple(range(x.ndim)) if axis is None else axis) if keepdims else ()
    return ModeResult(xp.expand_dims(value, kept), xp.expand_dims(count, kept))


@operation
def rankdata(
    a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> Array:
    """The rank of each element in its sample, from 1 for the least.

    Args:
        a: The sample.
        method: What equal elements get: the "average", the "min" or the "max" of their ranks; one
            rank with no gap after it ("dense"); or distinct ranks in the order they come
            ("ordinal").
        axis: The axis to rank along. None ranks the flattened array.
        nan_policy: With "propagate", one NaN makes all the ranks in its sample NaN. With "omit",
            only its own is.

    Returns:
        Floats, whatever the method, with the shape of `a`, or as a vector if `axis` is None.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import stats
        >>> print(stats.rankdata(np.array([30, 10, 30])))
        [2.5 1.  2.5]
    """
    omits, x = _omits_nan("rankdata", nan_policy), as_array(a, "rankdata")
    rows, dtype = _along_last("rankdata", x, axis), xp.result_type(x, default("f"))
    order = xp.argsort(rows)
    opens, first, last = _runs(xp.take_along_axis(rows, order, -1))
    methods: dict[str, Callable[[], Array]] = {
        "average": lambda: (first.astype(dtype) + last) / 2,
        "min": lambda: first,
        "max": lambda: last,
        "dense": lambda: xp.cumsum(opens, -1) - 1,
        "ordinal": lambda: xp.broadcast_to(xp.arange(rows.shape[-1]), rows.shape),
    }
    if method not in methods:
        raise ArgumentError(f"rankdata: method must be one of {[*methods]}, got {method!r}.")
    ranks = xp.take_along_axis(methods[method]() + 1, xp.argsort(order), -1).astype(dtype)
    is_nan = xp.isnan(rows)
    ranks = xp.where(is_nan if omits else xp.any(is_nan, -1, keepdims=True), math.nan, ranks)
    return ranks if axis is None else xp.moveaxis(ranks, -1, axis)


@operation
def sem(
    a: ArrayLike,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    *,
    keepdims: bool = False,
) -> Array:
    """The standard error of the mean: the standard deviation of a sample over the root of its size.

    Args:
        a: The sample, real or complex.
        axis: The axis to reduce. None takes all the elements as one sample.
        ddof: What is subtracted from the size in the divisor of the variance.
        nan_policy: With "propagate" a NaN gives NaN, and with "omit" it is not counted.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A real number for each sample. With the default `ddof`, a sample of one gives NaN.
    """
    (x,), narrowed = widened("sem", a, kinds=INEXACT)
    counted = ~xp.isnan(x) if _omits_nan("sem", nan_policy) else xp.ones(x.shape, bool)
    variance = xp.var(x, axis, ddof=ddof, keepdims=keepdims, where=counted)
    error = lax.sqrt(variance / xp.sum(counted, axis, keepdims=keepdims))
    return error if x.type.kind == "c" else narrowed(error)
