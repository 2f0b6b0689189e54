"""Evenly spaced values."""

import math
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, from_host, is_traced
from plax._core.buffers import common_device_or_mesh, to_host
from plax._core.coercion import as_array, as_axis, as_int, check_fits
from plax._core.concrete import value_of
from plax._core.dtypes import DTypeLike, as_dtype, default, is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import align, broadcast, cast, converted, result_dtype
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from plax.numpy._creation import asarray
from plax.numpy._shapes import (
    moveaxis,
)
from txpr.types import (
    ANY,
    INEXACT,
    INTEGER,
    KINDS,
    DType,
)

__all__ = ["arange", "linspace"]


@operation
def arange(
    start: Any,
    stop: Any = None,
    step: Any = None,
    dtype: DTypeLike = None,
    *,
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """Evenly spaced values from `start` up to `stop`, or from 0 up to `start`."""
    given = [0, start, 1] if stop is None else [start, stop, 1]
    given[2] = 1 if step is None else step
    dtype = as_dtype(dtype, result_dtype("arange", given)[0])
    return placed(_progression(*map(_bound, given), dtype=dtype), "arange", device, out_sharding)


def _bound(value: Any) -> Any:
    if type(value) is Array:
        remedy = "Use a size from .shape, and add the traced offset afterwards"
        value = value_of(value, "arange", remedy=remedy)
    if np.ndim(value) or not abs(number := np.asarray(value).item()) < math.inf:
        raise ArgumentError(f"arange: start, stop and step must be finite scalars, got {value}.")
    return number


def _progression(first: Any, last: Any, step: Any, *, dtype: DType) -> Array:
    if step == 0:
        raise ArgumentError("arange: the step must not be zero.")
    are_whole = all(isinstance(x, int) for x in (first, last, step))
    count = max(-((first - last) // step) if are_whole else math.ceil((last - first) / step), 0)
    if KINDS[dtype] in INTEGER and count:
        check_fits(np.array([first, first + (count - 1) * step], object), dtype)
    if (first, step) == (0, 1) or count == 0:
        return lax.iota(dtype, count)
    if are_whole and KINDS[dtype] in INTEGER:
        # The step may not fit the dtype, but arithmetic that wraps still ends at values that do.
        stride = np.array(step % 2**64, np.uint64).astype(dtype)
        return lax.add(lax.iota(dtype, count) * from_host(stride), first)
    return cast(from_host(float(first) + np.arange(count) * float(step)), dtype)


@operation
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and with `retstep` their spacing."""
    count = as_int(num, "linspace")
    if count < 0:
        raise ShapeError(f"linspace: num must not be negative, got {count}.")
    first, _ = align("linspace", (start, stop), "f")
    wanted, steps = as_dtype(dtype, first.dtype), count - bool(endpoint)
    is_whole = KINDS[wanted] in INTEGER
    if not any(is_traced(x) for x in (start, stop)):
        wide = of_kind(first.type.kind, wide=True)  # so that each value is rounded once
        ends = [to_host(as_array(x, "linspace", ANY)).astype(wide) for x in (start, stop)]
        with np.errstate(all="ignore"):
            exact, spacing = np.linspace(ends[0], ends[1], count, bool(endpoint), retstep=True)
        values = from_host(np.floor(exact) if is_whole else exact)
        step = from_host(np.asarray(spacing))
    else:
        working = of_kind(first.type.kind, is_whole or is_wide(first.dtype) or is_wide(wanted))
        low, high = align("linspace", [converted(x, working, "linspace") for x in (start, stop)])
        values, step = _interpolated(low, high, count, steps, is_whole)
    values = moveaxis(cast(values, wanted), 0, as_axis(axis, values.ndim, "linspace"))
    device = device or common_device_or_mesh(x for x in (start, stop) if type(x) is Array)
    values = placed(values, "linspace", device)
    if not retstep:
        return values
    step = cast(step, wanted if KINDS[wanted] in INEXACT else first.dtype)
    return values, placed(step, "linspace", device)


def _interpolated(
    first: Array, last: Array, count: int, steps: int, is_whole: bool
) -> tuple[Array, Array]:
    """The first `count` points of a walk that reaches `last` exactly after `steps`, and its step.

    Points that are to be whole are rounded down, for which each operation must round as NumPy's.
    """
    shape = (count, *first.shape)
    if steps <= 0:
        points = broadcast(first, shape)
        return lax.floor(points) if is_whole else points, asarray(math.nan, first.dtype)
    step = (last - first) / steps
    offsets = lax.broadcasted_iota(first.dtype, shape, 0) * step
    if is_whole:  # the `select` changes nothing, but keeps XLA from a fused multiply-add
        offsets = lax.select(offsets == offsets, offsets, lax.full_like(offsets, math.nan))
    points = first + offsets
    is_last = lax.broadcasted_iota(default("i"), shape, 0) == steps
    points = lax.select(is_last, broadcast(last, shape), points)
    return lax.floor(points) if is_whole else points, step
