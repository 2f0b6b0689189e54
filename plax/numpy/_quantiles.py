"""Quantiles, by the definitions of R. Hyndman and Y. Fan (1996) and NumPy's four others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, from_host
from plax._core.buffers import to_host
from plax._core.coercion import as_array
from plax._core.concrete import is_readable
from plax._core.dtypes import of_kind
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, promote
from plax._core.static_arguments import as_axes
from plax._sharding.keywords import placed, refuse_out
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.lax._operands import OutSharding
from plax.numpy._along import unlisted
from plax.numpy._arithmetic import ceil, clip, floor, round
from plax.numpy._calculus import lerp
from plax.numpy._creation import asarray
from plax.numpy._filled import full
from plax.numpy._indexing import take_along_axis
from plax.numpy._logic import isnan, where
from txpr.lists import at, without
from txpr.types import ANY, Axes, accumulator, counter_dtype

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]


def _continuous(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    """The definition in which the `k`th of `n` is at `(k - alpha) / (n + 1 - alpha - beta)`."""
    return lambda q, n: q * (n + (1 - alpha - beta)) + (alpha - 1)


# Where the quantile `q` lies among `n` sorted elements, counted from 0.
_POSITIONS: dict[str, Callable[[Array, Array], Array]] = {
    "linear": lambda q, n: q * (n - 1),
    "lower": lambda q, n: floor(q * (n - 1)),
    "higher": lambda q, n: ceil(q * (n - 1)),
    "nearest": lambda q, n: round(q * (n - 1)),
    "midpoint": lambda q, n: (floor(q * (n - 1)) + ceil(q * (n - 1))) / 2,
    "inverted_cdf": lambda q, n: ceil(q * n) - 1,
    "averaged_inverted_cdf": lambda q, n: (ceil(q * n) - 1 + floor(q * n)) / 2,
    "closest_observation": lambda q, n: round(q * n) - 1,
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(1 / 2, 1 / 2),
    "weibull": _continuous(0, 0),
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
}


def _fractions(q: Any, whole: int, name: str) -> Array:
    """`q / whole`. Python's numbers keep their 64 bits, which may decide between two elements."""
    given = as_array(unlisted(q), name, ANY)
    if given.type.kind == "c":
        raise DTypeError(f"{name}: q must be real, got {given.type}.")
    dtype = of_kind("f", given.itemsize == 8)
    if not is_readable(given):
        given = cast(given, dtype)
        return where((given >= 0) & (given <= whole), given / whole, math.nan)
    values = to_host(given).astype(dtype)
    if not np.all((values >= 0) & (values <= whole)):
        raise ArgumentError(f"{name}: q must be from 0 to {whole}, got {values}.")
    return from_host(np.asarray(values / whole))


def _as_rows(x: Array, axes: Axes) -> Array:
    """`x` with `axes` merged into a last axis."""
    kept = without(range(x.ndim), axes)
    shape = (*at(x.shape, kept), math.prod(at(x.shape, axes)))
    return lax.reshape(lax.transpose(x, (*kept, *axes)), shape)


def _read(rows: Array, indices: Array) -> Array:
    """The elements of each row at `indices`, which may be whole floats."""
    indices = cast(indices, counter_dtype(rows.shape[-1]))
    return take_along_axis(
        rows, broadcast(indices, rows.shape[:-1] + indices.shape[-1:]), -1, "clip"
    )


def _interpolated(rows: Array, count: Array, q: Array, method: str) -> Array:
    """The quantiles of the first `count` elements of sorted rows."""
    position = _POSITIONS[method](q, count)
    position = where(position < 0, 0, where(position > count - 1, count - 1, position))
    below = clip(floor(position), 0, clip(count - 2, 0))
    share = cast(position - below, rows.dtype)
    return lerp(_read(rows, below), _read(rows, clip(below + 1, 0, count - 1)), share)


def _weighted(rows: Array, weights: Array, q: Array) -> Array:
    """The first element of each sorted row at which the weight so far reaches `q` of it all."""
    running = lax.cumsum(where(isnan(rows), 0, weights), -1)[..., None, :]
    is_short = (running / running[..., -1:] < cast(q, running.dtype)[:, None]) | (running == 0)
    is_valid = (weights >= 0).all(-1, keepdims=True) & (running[..., -1] > 0)
    return where(is_valid, _read(rows, is_short.sum(-1)), math.nan)


def _weights_like(x: Array, weights: Any, axes: Axes, method: str, name: str) -> Array:
    """A weight for each element of `x`, in the shape that `_as_rows` gives `x`."""
    if method != "inverted_cdf":
        raise ArgumentError(f"{name}: weights need method='inverted_cdf', got {method!r}.")
    w = asarray(weights, x.dtype)
    if w.shape == x.shape:
        return _as_rows(w, axes)
    if w.shape != at(x.shape, axes):
        raise ShapeError(
            f"{name}: the weights {w.type} need the shape of {x.type}, or of its axes {axes}."
        )
    return broadcast(lax.reshape(w, (w.size,)), (*without(x.shape, axes), w.size))


def _quantiles(
    name: str,
    a: ArrayLike,
    q: Array,
    axis: int | Sequence[int] | None,
    method: str,
    keepdims: bool,
    weights: ArrayLike | None = None,
    skips_nan: bool = False,
) -> Array:
    """The quantiles of `a` at the fractions `q`, whose axes come first in the result."""
    if method not in _POSITIONS:
        raise ArgumentError(f"{name}: {method!r} is not a method.\nUse {', '.join(_POSITIONS)}.")
    (given,) = promote(name, [as_array(a, name)], "f")
    if given.type.kind == "c":
        raise DTypeError(f"{name}: the array must be real, got {given.type}.")
    x, axes = cast(given, accumulator(given.dtype)), as_axes(axis, given.ndim, name)
    kept = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    if x.size == 0:
        return full((*q.shape, *kept), math.nan, given.dtype)

    rows = _as_rows(x, axes)
    is_long = rows.shape[-1] > 2**24  # too long for float32 to number
    flat = cast(lax.reshape(q, (q.size,)), of_kind("f", is_long or 8 in (q.itemsize, x.itemsize)))
    if weights is None:
        rows = lax.sort(rows)
        count = (~isnan(rows)).sum(-1, keepdims=True) if skips_nan else rows.shape[-1]
        result = _interpolated(rows, asarray(count, flat.dtype), flat, method)
    else:
        rows, ordered = lax.sort((rows, _weights_like(x, weights, axes, method, name)))
        result = _weighted(rows, ordered, flat)
    # NaN sorts last, so the first element is NaN only if all are.
    is_undefined = isnan(rows[..., :1] if skips_nan else rows[..., -1:]) | isnan(flat)
    result = where(is_undefined, math.nan, result)
    result = lax.transpose(result, (result.ndim - 1, *range(result.ndim - 1)))
    return cast(lax.reshape(result, (*q.shape, *kept)), given.dtype)


@operation
def quantile(
    a: ArrayLike,
    q: ArrayLike | Sequence[float],
    axis: int | Sequence[int] | None = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """The value below which a given fraction of the elements lie.

    Args:
        a: Real numbers. Integers and bools are converted to floats.
        q: Fractions from 0 to 1, as a number, a list or an array. One out of range is an error, or
            gives NaN if it is traced.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        overwrite_input: Ignored, as `a` is never changed.
        method: How to get a value that lies between two elements. "linear" interpolates at
            `q * (n - 1)` among the `n` sorted elements, and "lower", "higher", "nearest" and
            "midpoint" take the neighbours of that position. The other definitions of Hyndman and
            Fan are "inverted_cdf", "averaged_inverted_cdf", "closest_observation",
            "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased" and
            "normal_unbiased".
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        weights: How much each element counts, in the shape of `a` or of the reduced axes. They must
            not be negative, and need the method "inverted_cdf".
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.

    Returns:
        Floats, whose axes are those of `q` and then those of `a` that are not reduced. One NaN
        among the elements makes their quantiles NaN, and so does having no elements.

    Examples:
        >>> import plax.numpy as np
        >>> x = np.array([4, 1, 3, 2])
        >>> np.quantile(x, [0, 0.5, 0.75])
        Array([1.  , 2.5 , 3.25], dtype=float32)
        >>> np.quantile(x, 0.5, method="lower")
        Array(2., dtype=float32)
    """
    refuse_out("quantile", out)
    fractions = _fractions(q, 1, "quantile")
    result = _quantiles("quantile", a, fractions, axis, method, keepdims, weights)
    return placed(result, "quantile", out_sharding=out_sharding)


@operation
def percentile(
    a: ArrayLike,
    q: ArrayLike | Sequence[float],
    axis: int | Sequence[int] | None = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """The value below which a given percentage of the elements lie: `quantile` at `q / 100`.

    Args:
        a: Real numbers. Integers and bools are converted to floats.
        q: Percentages from 0 to 100, as a number, a list or an array. One out of range is an error,
            or gives NaN if it is traced.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        overwrite_input: Ignored, as `a` is never changed.
        method: How to get a value that lies between two elements. `quantile` lists the choices.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        weights: How much each element counts, in the shape of `a` or of the reduced axes. They must
            not be negative, and need the method "inverted_cdf".
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.

    Returns:
        Floats, whose axes are those of `q` and then those of `a` that are not reduced. One NaN
        among the elements makes their percentiles NaN.
    """
    refuse_out("percentile", out)
    fractions = _fractions(q, 100, "percentile")
    result = _quantiles("percentile", a, fractions, axis, method, keepdims, weights)
    return placed(result, "percentile", out_sharding=out_sharding)


@operation
def median(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """The middle one of the sorted elements, or the mean of the middle two.

    Args:
        a: Real numbers. Integers and bools are converted to floats.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        overwrite_input: Ignored, as `a` is never changed.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.

    Returns:
        Floats, in the shape of `a` without the reduced axes. One NaN among the elements makes their
        median NaN, and so does having no elements.

    Examples:
        >>> import plax.numpy as np
        >>> np.median(np.array([[9, 1, 2, 4], [5, 5, 0, 7]]), axis=1)
        Array([3., 5.], dtype=float32)
    """
    refuse_out("median", out)
    return _quantiles("median", a, asarray(0.5), axis, "linear", keepdims)


@operation
def nanquantile(
    a: ArrayLike,
    q: ArrayLike | Sequence[float],
    axis: int | Sequence[int] | None = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """The value below which a given fraction of the elements lie, ignoring NaN.

    Args:
        a: Real numbers. Integers and bools are converted to floats.
        q: Fractions from 0 to 1, as a number, a list or an array. One out of range is an error, or
            gives NaN if it is traced.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        overwrite_input: Ignored, as `a` is never changed.
        method: How to get a value that lies between two elements. `quantile` lists the choices.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        weights: How much each element counts, in the shape of `a` or of the reduced axes. They must
            not be negative, and need the method "inverted_cdf".
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.

    Returns:
        Floats, whose axes are those of `q` and then those of `a` that are not reduced. They are NaN
        where all elements are.
    """
    refuse_out("nanquantile", out)
    fractions = _fractions(q, 1, "nanquantile")
    result = _quantiles(
        "nanquantile", a, fractions, axis, method, keepdims, weights, skips_nan=True
    )
    return placed(result, "nanquantile", out_sharding=out_sharding)


@operation
def nanpercentile(
    a: ArrayLike,
    q: ArrayLike | Sequence[float],
    axis: int | Sequence[int] | None = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """The value below which a given percentage of the elements lie, ignoring NaN.

    Args:
        a: Real numbers. Integers and bools are converted to floats.
        q: Percentages from 0 to 100, as a number, a list or an array. One out of range is an error,
            or gives NaN if it is traced.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        overwrite_input: Ignored, as `a` is never changed.
        method: How to get a value that lies between two elements. `quantile` lists the choices.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.
        weights: How much each element counts, in the shape of `a` or of the reduced axes. They must
            not be negative, and need the method "inverted_cdf".
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.

    Returns:
        Floats, whose axes are those of `q` and then those of `a` that are not reduced. They are NaN
        where all elements are.
    """
    refuse_out("nanpercentile", out)
    fractions = _fractions(q, 100, "nanpercentile")
    result = _quantiles(
        "nanpercentile", a, fractions, axis, method, keepdims, weights, skips_nan=True
    )
    return placed(result, "nanpercentile", out_sharding=out_sharding)


@operation
def nanmedian(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    """The median of the elements that are not NaN.

    Args:
        a: Real numbers. Integers and bools are converted to floats.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        overwrite_input: Ignored, as `a` is never changed.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.

    Returns:
        Floats, in the shape of `a` without the reduced axes. They are NaN where all elements are.
    """
    refuse_out("nanmedian", out)
    return _quantiles("nanmedian", a, asarray(0.5), axis, "linear", keepdims, skips_nan=True)
