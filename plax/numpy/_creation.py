"""Making arrays."""

import math
from typing import Any

import numpy as np

from plax import lax
from plax._array import Array, ArrayLike, alias, from_host, from_literal, to_host
from plax._boundary import public
from plax._concrete import value_of
from plax._dispatch import apply
from plax._dtypes import DTypeLike, as_dtype, default
from plax._entry import as_array, as_int, as_ints, check_fits
from plax._promotion import align, broadcast, cast, converted, result_dtype
from plax.errors import ArgumentError, ShapeError
from plax.numpy._shapes import broadcast_to, stack
from plax.tree_util import tree_leaves
from txpr.types import INEXACT, INTEGER, KINDS, ArrayType, DType, accumulator


def _from_sequence(items: Any, dtype: DType | None) -> Array:
    leaves = tree_leaves(items)
    if any(type(leaf) is Array for leaf in leaves):
        dtype = as_dtype(dtype, result_dtype("array", leaves)[0])
        return stack([asarray(item, dtype) for item in items])
    try:
        values = np.array(items)
    except ValueError:
        raise ShapeError("array: the nested sequences are not all of one shape.") from None
    is_whole = values.size > 0 and all(isinstance(leaf, int) for leaf in leaves)
    if is_whole and values.dtype.kind not in "biu":  # NumPy's way with integers beyond int64
        values = np.array(items, object)
    elif values.dtype not in KINDS:
        raise ArgumentError(f"array: expected numbers, got {items!r:.60}.")
    if dtype is None:
        # One of each sort decides, since a NumPy scalar is stronger than a Python number.
        samples = {(type(leaf), getattr(leaf, "dtype", None)): leaf for leaf in leaves}
        is_plain = isinstance(items, range) and len(items) > 0
        dtype = (
            default("i")
            if is_plain
            else result_dtype("array", [*samples.values()] if values.size else [0.0])[0]
        )
    if is_whole or values.dtype.kind in INTEGER:
        check_fits(values, dtype)
        return from_host(values.astype(dtype))
    return cast(from_host(values), dtype)


@public
def asarray(a: Any, dtype: DTypeLike = None) -> Array:
    """`a` as an array: a number, nested sequences, or an array of any library, which is copied.

    Without `dtype`, NumPy's 64-bit data narrows to 32 bits; `plax.from_numpy` keeps it whole.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(a, list | tuple | range):
        return _from_sequence(a, dtype)
    return as_array(a, "array") if dtype is None else converted(a, dtype, "array")


@public
def array(object: Any, dtype: DTypeLike = None, copy: bool = True, *, ndmin: int = 0) -> Array:
    """As `asarray`, with at least `ndmin` axes. A copy outlives the donation of its original."""
    x = asarray(object, dtype)
    if copy and type(object) is Array and x._trace is None:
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
        value_of(x, "arange", remedy=remedy).item() if type(x) is Array else x for x in given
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
    if KINDS[wanted] in INEXACT and wanted.itemsize > first.itemsize:
        first, last = align("linspace", [asarray(x, wanted) for x in (start, stop)])
    shape = (count, *first.shape)
    share = lax.broadcasted_iota(accumulator(first.dtype), shape, 0) / max(count - endpoint, 1)
    values = first * (1 - share) + last * share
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
    return cast(_diagonal_offsets(as_ints((N, N if M is None else M), "eye")) == k, as_dtype(dtype))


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
