"""Quantiles, by the definitions of R. Hyndman and Y. Fan (1996) and NumPy's four others."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, from_host, is_traced
from plax._core.buffers import to_host
from plax._core.coercion import as_array, as_axes
from plax._core.dtypes import of_kind
from plax._core.operation import named_operation
from plax._core.promotion import broadcast, cast, promote
from plax._sharding.keywords import placed, refuse_out
from plax.errors import ArgumentError, DTypeError, ShapeError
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
    if is_traced(given):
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


def _read(rows: Array, places: Array) -> Array:
    places = cast(places, counter_dtype(rows.shape[-1]))
    return take_along_axis(rows, broadcast(places, rows.shape[:-1] + places.shape[-1:]), -1, "clip")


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
    name: str, a: ArrayLike, q: Array, axis: Any, method: str, keepdims: bool, weights: Any = None
) -> Array:
    if method not in _POSITIONS:
        raise ArgumentError(f"{name}: {method!r} is not a method.\nUse {', '.join(_POSITIONS)}.")
    (given,) = promote(name, [as_array(a, name)], "f")
    if given.type.kind == "c":
        raise DTypeError(f"{name}: the array must be real, got {given.type}.")
    x, axes = cast(given, accumulator(given.dtype)), as_axes(axis, given.ndim, name)
    kept = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes]
    if x.size == 0:
        return full((*q.shape, *kept), math.nan, given.dtype)

    rows, skips_nan = _as_rows(x, axes), name.startswith("nan")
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


def _remark(name: str) -> str:
    return "NaN is left out." if name.startswith("nan") else "With a NaN, it is NaN."


def _quantile(name: str, whole: int) -> Callable[..., Array]:
    def reduce(
        a: ArrayLike,
        q: Any,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
        out_sharding: None = None,
    ) -> Array:
        refuse_out(name, out)
        result = _quantiles(name, a, _fractions(q, whole, name), axis, method, keepdims, weights)
        return placed(result, name, out_sharding=out_sharding)

    summary = f"The value below which lie `q` in {whole} of the elements. {_remark(name)}"
    return named_operation(reduce, name, summary)


def _median(name: str) -> Callable[..., Array]:
    def reduce(
        a: ArrayLike,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Array:
        refuse_out(name, out)
        return _quantiles(name, a, asarray(0.5), axis, "linear", keepdims)

    return named_operation(reduce, name, f"The middle element, or the mean of two. {_remark(name)}")


quantile, nanquantile = _quantile("quantile", 1), _quantile("nanquantile", 1)
percentile, nanpercentile = _quantile("percentile", 100), _quantile("nanpercentile", 100)
median, nanmedian = _median("median"), _median("nanmedian")
