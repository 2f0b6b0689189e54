"""Values that are evenly spaced, on a linear or a logarithmic scale."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime.client import Device
from lowering.runtime.sharding import Sharding
from plax import lax
from plax._core.array import Array, ArrayLike, from_host, placement_of
from plax._core.buffers import common_device_or_mesh, to_host
from plax._core.coercion import as_array, check_fits
from plax._core.concrete import is_readable, value_of
from plax._core.dtypes import DTypeLike, as_dtype, default, is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import align, broadcast, cast, converted, promote, result_dtype
from plax._core.static_arguments import as_axis, as_int, as_ints
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from plax.lax._operands import OutSharding
from plax.lax._shapes import as_model
from plax.numpy._arithmetic import power, round
from plax.numpy._creation import asarray
from plax.numpy._filled import zeros
from plax.numpy._logic import where
from plax.numpy._shapes import moveaxis
from plax.numpy._transcendental import log10
from txpr.types import ANY, INEXACT, INTEGER, KINDS, DType

__all__ = ["arange", "geomspace", "linspace", "logspace", "ndarange", "ndarange_like"]


@operation
def arange(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    step: ArrayLike | None = None,
    dtype: DTypeLike = None,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Evenly spaced values from `start` up to `stop`, which is left out, as Python's `range` gives.

    The three numbers decide the length, so they must be static under `jit`. With a fractional step,
    rounding may add a value at the end; `linspace` fixes the count instead.

    Args:
        start: The first value. Without `stop`, it is the end instead, and the values start at 0.
        stop: The end of the range.
        step: The difference between neighbours, which is 1 by default. It may be negative, but not
            0.
        dtype: The dtype of the result. By default, that to which the three numbers promote.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        A vector of `ceil((stop - start) / step)` values, or an empty one if that is not positive.

    Examples:
        >>> import plax.numpy as np
        >>> np.arange(4)
        Array([0, 1, 2, 3], dtype=int32)
        >>> np.arange(10, 0, -3)
        Array([10,  7,  4,  1], dtype=int32)
        >>> np.arange(0, 1, 0.25)
        Array([0.  , 0.25, 0.5 , 0.75], dtype=float32)
    """
    given = [0, start, 1] if stop is None else [start, stop, 1]
    given[2] = 1 if step is None else step
    dtype = as_dtype(dtype, result_dtype("arange", given)[0])
    return placed(_progression(*map(_bound, given), dtype=dtype), "arange", device, out_sharding)


def _bound(value: Any) -> Any:
    """The start, stop or step of `arange` as a Python number."""
    if type(value) is Array:
        remedy = "Use a size from .shape, and add the traced offset afterwards"
        value = value_of(value, "arange", remedy=remedy)
    is_real = not (np.ndim(value) or np.iscomplexobj(value))
    if not (is_real and abs(number := np.asarray(value).item()) < math.inf):
        raise ArgumentError(
            f"arange: start, stop and step must be finite scalars that are real, got {value}."
        )
    return number


def _progression(first: Any, last: Any, step: Any, *, dtype: DType) -> Array:
    """The values from `first` in steps of `step`, up to and without `last`."""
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
def ndarange(
    shape: int | Sequence[int], dtype: DTypeLike = None, *, device: Device | Sharding | None = None
) -> Array:
    """The numbers from 0 upwards, filling a shape row by row.

    Args:
        shape: The size of each axis, or one integer for a vector. It must be static under `jit`.
        dtype: The dtype of the result. By default int32, or int64 under `enable_x64`.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.

    Returns:
        An array in which each element is its own index in the flattened array.

    Examples:
        >>> import plax.numpy as np
        >>> np.ndarange((2, 3))
        Array([[0, 1, 2],
               [3, 4, 5]], dtype=int32)
    """
    sizes = as_ints(shape, "ndarange")
    return lax.reshape(arange(math.prod(sizes), dtype=dtype, device=device), sizes)


@operation
def ndarange_like(
    a: Any, dtype: DTypeLike = None, *, device: Device | Sharding | None = None
) -> Array:
    """The numbers from 0 upwards, row by row, with the shape, dtype and sharding of another array.

    Args:
        a: The model: an array, a number, or anything with a shape and a dtype, such as a
            `ShapeDtypeStruct`. Its values are not read.
        dtype: The dtype of the result, if not that of `a`.
        device: The device or sharding to put the result on, if not that of `a`.

    Returns:
        An array in which each element is its own index in the flattened array.
    """
    like = as_model(a, "ndarange_like")
    x = ndarange(like.shape, as_dtype(dtype, like.dtype))
    return placed(x, "ndarange_like", device or placement_of(like))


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
    device: Device | Sharding | None = None,
) -> Any:
    """A given number of evenly spaced values from `start` to `stop`.

    Args:
        start: The first value. It may be an array, and may be traced.
        stop: The end of the range, which broadcasts with `start`.
        num: How many values to give. It must be static under `jit`.
        endpoint: Whether the last value is at `stop`, rather than one step short of it.
        retstep: Whether to give the spacing too.
        dtype: The dtype of the result. By default, the floating one to which the ends promote. For
            an integer dtype, the values are rounded down.
        axis: Which axis of the result runs from `start` to `stop`, if those are arrays.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.

    Returns:
        An array with the broadcast shape of the ends, and a new axis of size `num`. With `retstep`,
        a pair of that and the spacing, which is NaN if there is no step to take.

    Examples:
        >>> import plax.numpy as np
        >>> np.linspace(0, 1, 5)
        Array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
        >>> np.linspace(0, 1, 4, endpoint=False)
        Array([0.  , 0.25, 0.5 , 0.75], dtype=float32)
    """
    count = as_int(num, "linspace")
    if count < 0:
        raise ShapeError(f"linspace: num must not be negative, got {count}.")
    first, _ = align("linspace", (start, stop), "f")
    wanted, steps = as_dtype(dtype, first.dtype), count - 1 if endpoint else count
    is_whole = KINDS[wanted] in INTEGER
    if all(type(x) is not Array or is_readable(x) for x in (start, stop)):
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
    target = device or common_device_or_mesh(x for x in (start, stop) if type(x) is Array)
    values = placed(values, "linspace", target)
    if not retstep:
        return values
    step = cast(step, wanted if KINDS[wanted] in INEXACT else first.dtype)
    return values, placed(step, "linspace", target)


def _interpolated(
    first: Array, last: Array, count: int, steps: int, is_whole: bool
) -> tuple[Array, Array]:
    """`linspace` for traced ends: `count` points that reach `last` after `steps`, and the step.

    With `is_whole` the points are rounded down, so each operation must round as NumPy's does.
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


def _in_precision(name: str, operands: Sequence[Any], dtype: DTypeLike) -> list[Array]:
    """The operands in one inexact dtype, which is as precise as `dtype` and as float32."""
    is_whole = dtype is not None and KINDS[as_dtype(dtype)] not in INEXACT
    models = [zeros((), "float32"), zeros((), "float64" if is_whole else dtype)]
    return align(name, (*operands, *models))[: len(operands)]


def _finished(
    values: Array, name: str, operands: Sequence[Any], dtype: DTypeLike, axis: int
) -> Array:
    """`values` in the dtype that was asked for, with their first axis moved to `axis`."""
    wanted = promote(name, operands, "f")[0].dtype if dtype is None else as_dtype(dtype)
    if KINDS[wanted] in INTEGER:  # a whole number that came out just short is not to lose 1
        nearest = round(values)
        values = where(abs(values - nearest) <= 1e-13 * abs(nearest), nearest, values)
    return moveaxis(cast(values, wanted), 0, as_axis(axis, values.ndim, name))


@operation
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """Powers of a base whose exponents are evenly spaced from `start` to `stop`.

    Args:
        start: The first exponent. It may be an array.
        stop: The end of the exponents, which broadcasts with `start`.
        num: How many values to give. It must be static under `jit`.
        endpoint: Whether the last value is at `stop`, rather than one step short of it.
        base: The number to raise to the exponents. An array broadcasts with the ends.
        dtype: The dtype of the result. By default, the floating one to which the ends and `base`
            promote.
        axis: Which axis of the result runs from `start` to `stop`, if those are arrays.

    Returns:
        `base ** linspace(start, stop, num, endpoint)`.

    Examples:
        >>> import plax.numpy as np
        >>> np.logspace(0, 3, 4, base=2).round(3)
        Array([1., 2., 4., 8.], dtype=float32)
    """
    first, last, radix = _in_precision("logspace", (start, stop, base), dtype)
    values = power(radix, linspace(first, last, num, endpoint))
    return _finished(values, "logspace", (start, stop, base), dtype, axis)


@operation
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    """Values from `start` to `stop`, each the same multiple of the one before.

    Args:
        start: The first value, which must not be zero. It may be an array.
        stop: The end of the range, which broadcasts with `start`. Real ends must have the same
            sign, or the values between them are NaN.
        num: How many values to give. It must be static under `jit`.
        endpoint: Whether the last value is at `stop`, rather than one step short of it.
        dtype: The dtype of the result. By default, the floating one to which the ends promote.
        axis: Which axis of the result runs from `start` to `stop`, if those are arrays.

    Returns:
        An array with the broadcast shape of the ends, and a new axis of size `num`. The ends are
        exact.

    Examples:
        >>> import plax.numpy as np
        >>> np.geomspace(1, 1000, 4).round()
        Array([   1.,   10.,  100., 1000.], dtype=float32)
    """
    first, last = _in_precision("geomspace", (start, stop), dtype)
    direction = first / abs(first)
    powers = linspace(log10(first / direction), log10(last / direction), num, endpoint)
    values = direction * power(10, powers)
    index = lax.broadcasted_iota(default("i"), values.shape, 0)
    if endpoint:
        values = where(index == num - 1, last, values)
    values = where(index == 0, first, values)
    return _finished(values, "geomspace", (start, stop), dtype, axis)
