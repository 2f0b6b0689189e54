"""Making arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from plax import lax
from plax._array import Array, ArrayLike, alias, check_usable, from_host, from_literal, to_host
from plax._boundary import public
from plax._concrete import value_of
from plax._dispatch import apply
from plax._dtypes import DTypeLike, as_dtype, default, of_kind
from plax._entry import as_array, as_int, as_ints, check_fits
from plax._promotion import align, broadcast, cast, converted, result_dtype
from plax.errors import ArgumentError, ShapeError
from plax.numpy._shapes import broadcast_to, stack
from txpr.types import ANY, BITS, INEXACT, INTEGER, KINDS, ArrayType, DType, accumulator

__all__ = [
    "arange",
    "array",
    "asarray",
    "eye",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]

_SEQUENCES = (list, tuple, range)


def _leaves(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, _SEQUENCES):
            yield from _leaves(item)
        else:
            yield item


def _from_sequence(items: Any, dtype: DType | None) -> Array:
    # One leaf of each sort decides the dtype: a NumPy scalar is stronger than a Python number.
    samples = {
        (type(leaf), getattr(leaf, "dtype", None), getattr(leaf, "weak_type", None)): leaf
        for leaf in _leaves(items)
    }.values()
    if dtype is None:
        dtype = result_dtype("array", [*samples] or [0.0])[0]
    if any(type(leaf) is Array for leaf in samples):
        return stack([asarray(item, dtype) for item in items])
    kinds = {"i" if type(x) is int else as_array(x, "array", ANY)._type.kind for x in samples}
    try:
        values = np.array(items, np.complex128 if "c" in kinds else np.float64)
    except ValueError:
        raise ShapeError("array: the nested sequences are not all of one shape.") from None
    if not kinds <= set(BITS) or KINDS[dtype] not in INTEGER:
        return cast(from_host(values), dtype)
    # As objects, large integers keep every digit.
    whole = values if np.all(np.abs(values) < 2**53) else np.array(items, object)
    check_fits(whole, dtype)
    return from_host(whole.astype(dtype))


@public
def asarray(a: Any, dtype: DTypeLike = None) -> Array:
    """`a` as an array: a number, nested sequences, or an array of any library, which is copied.

    Without `dtype`, NumPy's 64-bit data narrows to 32 bits; `plax.from_numpy` keeps it whole.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(a, _SEQUENCES):
        return _from_sequence(a, dtype)
    return as_array(a, "array") if dtype is None else converted(a, dtype, "array")


@public
def array(object: Any, dtype: DTypeLike = None, copy: bool = True, *, ndmin: int = 0) -> Array:
    """As `asarray`, with at least `ndmin` axes. A copy outlives the donation of its original."""
    x = asarray(object, dtype)
    if copy and type(object) is Array and x._trace is None:
        check_usable(x)
        # One that has no buffer yet will get its own.
        x = (
            alias(x, x._weak)
            if x._buffer is None
            else Array(x._type, x._weak, np.array(to_host(x)), None, x._device)
        )
    return lax.reshape(x, (1,) * (ndmin - x.ndim) + x.shape)


@public
def full(shape: Any, fill_value: ArrayLike, dtype: DTypeLike = None) -> Array:
    """An array that is `fill_value` throughout."""
    return broadcast_to(asarray(fill_value, dtype), shape)


@public
def zeros(shape: Any, dtype: DTypeLike = None) -> Array:
    """An array of zeros. It takes no memory until something needs it to."""
    return from_literal(ArrayType(as_ints(shape, "zeros"), as_dtype(dtype)), 0)


@public
def ones(shape: Any, dtype: DTypeLike = None) -> Array:
    """An array of ones."""
    return from_literal(ArrayType(as_ints(shape, "ones"), as_dtype(dtype)), 1)


@public
def full_like(a: Any, fill_value: ArrayLike, dtype: DTypeLike = None, shape: Any = None) -> Array:
    """`full`, with the shape and dtype of `a` unless others are given."""
    is_description = hasattr(a, "dtype") and not hasattr(a, "__array__")
    like = a if is_description else as_array(a, "full_like")
    filled = full(like.shape if shape is None else shape, fill_value, as_dtype(dtype, like.dtype))
    return cast(filled, filled.dtype, weak=dtype is None and getattr(like, "weak_type", False))


@public
def zeros_like(a: Any, dtype: DTypeLike = None, shape: Any = None) -> Array:
    """Zeros with the shape and dtype of `a`."""
    return full_like(a, 0, dtype, shape)


@public
def ones_like(a: Any, dtype: DTypeLike = None, shape: Any = None) -> Array:
    """Ones with the shape and dtype of `a`."""
    return full_like(a, 1, dtype, shape)


@public
def arange(start: Any, stop: Any = None, step: Any = None, dtype: DTypeLike = None) -> Array:
    """Evenly spaced values from `start` up to `stop`, or from 0 up to `start`."""
    given = [0, start, 1] if stop is None else [start, stop, 1]
    given[2] = 1 if step is None else step
    dtype = as_dtype(dtype, result_dtype("arange", given)[0])
    remedy = "Use a size from .shape, and add the traced offset afterwards"
    first, last, stride = (
        value_of(x, "arange", remedy=remedy).item() if type(x) is Array else np.asarray(x).item()
        for x in given
    )
    if stride == 0:
        raise ArgumentError("arange: the step must not be zero.")
    if KINDS[dtype] in INTEGER and (last - first) * stride > 0:
        check_fits(
            np.array([first, first + (math.ceil((last - first) / stride) - 1) * stride]), dtype
        )
    if (first, stride) == (0, 1):
        return lax.iota(dtype, max(math.ceil(last), 0))
    return from_host(np.arange(first, last, stride).astype(dtype))


@public
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike = None,
) -> Array:
    """`num` evenly spaced values from `start` to `stop`, along a new first axis."""
    count = as_int(num, "linspace")
    first, last = align("linspace", (start, stop), "f")
    wanted = as_dtype(dtype, first.dtype)
    if count < 0:
        raise ShapeError(f"linspace: num must not be negative, got {count}.")
    if not any(type(x) is Array and x._trace is not None for x in (start, stop)):
        # In 64 bits, so that each value is rounded once and whole numbers come out whole.
        wide = of_kind(first._type.kind, wide=True)
        ends = [to_host(converted(x, wide, "linspace")) for x in (start, stop)]
        exact = np.linspace(ends[0], ends[1], count, endpoint)
        return cast(from_host(np.floor(exact) if KINDS[wanted] in INTEGER else exact), wanted)
    if KINDS[wanted] in INEXACT and wanted.itemsize > first.itemsize:
        first, last = align("linspace", [asarray(x, wanted) for x in (start, stop)])
    shape = (count, *first.shape)
    step = cast(last - first, accumulator(first.dtype)) / max(count - endpoint, 1)
    values = first + lax.broadcasted_iota(step.dtype, shape, 0) * step
    if endpoint and count > 1:  # exactly, however the division was rounded
        is_last = lax.broadcasted_iota(default("i"), shape, 0) == count - 1
        values = lax.select(is_last, broadcast(cast(last, values.dtype), shape), values)
    return cast(apply("floor", values) if KINDS[wanted] in INTEGER else values, wanted)


def _diagonal_offsets(shape: tuple[int, ...]) -> Array:
    """For each element of the last two axes, how far it lies above the main diagonal."""
    rows, columns = (lax.broadcasted_iota(np.int32, shape[-2:], axis) for axis in (0, 1))
    return columns - rows


@public
def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Array:  # noqa: N803
    """A matrix with ones on the `k`th diagonal and zeros elsewhere."""
    offsets = _diagonal_offsets(as_ints((N, N if M is None else M), "eye"))
    return cast(offsets == as_int(k, "eye"), as_dtype(dtype))


def _triangle(m: ArrayLike, name: str, k: int) -> Array:
    x = as_array(m, name)
    if x.ndim < 2:
        raise ShapeError(f"{name}: needs a matrix or a stack of them, got {x._type}.")
    offsets = _diagonal_offsets(x.shape)
    kept = broadcast(offsets <= k if name == "tril" else offsets >= k, x.shape)
    return lax.select(kept, x, zeros_like(x))


@public
def tril(m: ArrayLike, k: int = 0) -> Array:
    """`m` with zeros above the `k`th diagonal."""
    return _triangle(m, "tril", k)


@public
def triu(m: ArrayLike, k: int = 0) -> Array:
    """`m` with zeros below the `k`th diagonal."""
    return _triangle(m, "triu", k)
