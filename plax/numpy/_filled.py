"""Arrays that are one value throughout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime.client import Device
from lowering.runtime.sharding import Sharding
from plax._core.abstract import ShapeDtypeStruct
from plax._core.array import Array, ArrayLike, alias, from_literal, with_weakness
from plax._core.dtypes import DTypeLike, as_dtype, float0, names_float0
from plax._core.operation import operation
from plax._core.static_arguments import as_ints
from plax._sharding.keywords import placed, placed_like
from plax.lax._operands import OutSharding
from plax.lax._shapes import as_model
from plax.numpy._creation import asarray
from plax.numpy._shapes import broadcast_to
from txpr.types import ArrayType

__all__ = ["empty", "empty_like", "full", "full_like", "ones", "ones_like", "zeros", "zeros_like"]


@operation
def full(
    shape: int | Sequence[int],
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array with one value throughout.

    Args:
        shape: The size of each axis, or one integer for a vector. It must be static under `jit`.
        fill_value: A scalar, or an array that broadcasts to `shape`. It may be traced.
        dtype: The dtype of the result. By default, that of `fill_value`.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        An array of that shape. It is weak if `fill_value` is a Python number and there is no
        `dtype`.

    Examples:
        >>> import plax.numpy as np
        >>> np.full((2, 3), 7, dtype=np.float32)
        Array([[7., 7., 7.],
               [7., 7., 7.]], dtype=float32)
    """
    x = broadcast_to(asarray(fill_value, dtype), shape)
    return placed(alias(x), "full", device, out_sharding)


@operation
def full_like(
    a: Any,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    shape: int | Sequence[int] | None = None,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array with one value throughout, and the shape, dtype and sharding of another.

    Args:
        a: The model: an array, a number, or anything with a shape and a dtype, such as a
            `ShapeDtypeStruct`. Its values are not read.
        fill_value: A scalar, or an array that broadcasts to the shape. It is converted to the
            dtype, so a fraction is lost if that is an integer one.
        dtype: The dtype of the result, if not that of `a`.
        shape: The shape of the result, if not that of `a`.
        device: The device or sharding to put the result on, if not that of `a`.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        A new array, which is weak if `a` is and there is no `dtype`.

    Examples:
        >>> import plax.numpy as np
        >>> np.full_like(np.array([1.0, 2.0]), 7)
        Array([7., 7.], dtype=float32)
    """
    like = as_model(a, "full_like")
    x = full(like.shape if shape is None else shape, fill_value, as_dtype(dtype, like.dtype))
    x = with_weakness(x, dtype is None and getattr(like, "weak_type", False))
    return placed_like(x, "full_like", like, device, out_sharding)


def _of_float0(shape: int | Sequence[int], name: str) -> Array:
    """Zeros for the tangent of an integer array. As in JAX, they are a NumPy array."""
    return np.zeros(as_ints(shape, name), float0)  # type: ignore[return-value]


def _constant_like(
    name: str,
    value: int,
    a: Any,
    dtype: DTypeLike,
    shape: int | Sequence[int] | None,
    device: Device | Sharding | None,
    out_sharding: OutSharding,
) -> Array:
    """`value` throughout, with the shape, dtype and sharding of `a` where none are given."""
    if names_float0(getattr(a, "dtype", None) if dtype is None else dtype):
        return _of_float0(np.shape(a) if shape is None else shape, name)
    if names_float0(getattr(a, "dtype", None)):  # no plax array can have it, so only describe one
        a = ShapeDtypeStruct(np.shape(a), as_dtype(dtype))
    like = as_model(a, name)
    sizes = as_ints(like.shape if shape is None else shape, name)
    x = from_literal(ArrayType(sizes, as_dtype(dtype, like.dtype)), value)
    x = with_weakness(x, dtype is None and getattr(like, "weak_type", False))
    return placed_like(x, name, like, device, out_sharding)


@operation
def zeros(
    shape: int | Sequence[int],
    dtype: DTypeLike = None,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array of zeros. It takes no memory until something needs it.

    Args:
        shape: The size of each axis, or one integer for a vector. It must be static under `jit`.
        dtype: The dtype of the result. By default float32, or float64 under `enable_x64`.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        A new array of that shape and dtype.

    Examples:
        >>> import plax.numpy as np
        >>> np.zeros(3)
        Array([0., 0., 0.], dtype=float32)
        >>> np.zeros((2, 2), dtype=bool)
        Array([[False, False],
               [False, False]], dtype=bool)
    """
    if names_float0(dtype):
        return _of_float0(shape, "zeros")
    x = from_literal(ArrayType(as_ints(shape, "zeros"), as_dtype(dtype)), 0)
    return placed(x, "zeros", device, out_sharding)


@operation
def zeros_like(
    a: Any,
    dtype: DTypeLike = None,
    shape: int | Sequence[int] | None = None,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array of zeros with the shape, dtype and sharding of another.

    Args:
        a: The model: an array, a number, or anything with a shape and a dtype, such as a
            `ShapeDtypeStruct`. Its values are not read.
        dtype: The dtype of the result, if not that of `a`.
        shape: The shape of the result, if not that of `a`.
        device: The device or sharding to put the result on, if not that of `a`.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        A new array, which is weak if `a` is and there is no `dtype`.

    Examples:
        >>> import plax.numpy as np
        >>> np.zeros_like(np.array([4, 5, 6]))
        Array([0, 0, 0], dtype=int32)
    """
    return _constant_like("zeros_like", 0, a, dtype, shape, device, out_sharding)


@operation
def ones(
    shape: int | Sequence[int],
    dtype: DTypeLike = None,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array of ones. It takes no memory until something needs it.

    Args:
        shape: The size of each axis, or one integer for a vector. It must be static under `jit`.
        dtype: The dtype of the result. By default float32, or float64 under `enable_x64`.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        A new array of that shape and dtype.

    Examples:
        >>> import plax.numpy as np
        >>> np.ones((2, 3))
        Array([[1., 1., 1.],
               [1., 1., 1.]], dtype=float32)
        >>> np.ones(2, dtype=np.int8)
        Array([1, 1], dtype=int8)
    """
    if names_float0(dtype):
        return _of_float0(shape, "ones")
    x = from_literal(ArrayType(as_ints(shape, "ones"), as_dtype(dtype)), 1)
    return placed(x, "ones", device, out_sharding)


@operation
def ones_like(
    a: Any,
    dtype: DTypeLike = None,
    shape: int | Sequence[int] | None = None,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array of ones with the shape, dtype and sharding of another.

    Args:
        a: The model: an array, a number, or anything with a shape and a dtype, such as a
            `ShapeDtypeStruct`. Its values are not read.
        dtype: The dtype of the result, if not that of `a`.
        shape: The shape of the result, if not that of `a`.
        device: The device or sharding to put the result on, if not that of `a`.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        A new array, which is weak if `a` is and there is no `dtype`.

    Examples:
        >>> import plax.numpy as np
        >>> np.ones_like(np.array([4, 5, 6]), dtype=float)
        Array([1., 1., 1.], dtype=float32)
    """
    return _constant_like("ones_like", 1, a, dtype, shape, device, out_sharding)


@operation
def empty(
    shape: int | Sequence[int],
    dtype: DTypeLike = None,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array whose values do not matter. They are zeros, so it is no faster than `zeros`.

    Args:
        shape: The size of each axis, or one integer for a vector. It must be static under `jit`.
        dtype: The dtype of the result. By default float32, or float64 under `enable_x64`.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        A new array of that shape and dtype.
    """
    if names_float0(dtype):
        return _of_float0(shape, "empty")
    x = from_literal(ArrayType(as_ints(shape, "empty"), as_dtype(dtype)), 0)
    return placed(x, "empty", device, out_sharding)


@operation
def empty_like(
    a: Any,
    dtype: DTypeLike = None,
    shape: int | Sequence[int] | None = None,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """An array with the shape, dtype and sharding of another, whose values do not matter. They are
    zeros.

    Args:
        a: The model: an array, a number, or anything with a shape and a dtype, such as a
            `ShapeDtypeStruct`. Its values are not read.
        dtype: The dtype of the result, if not that of `a`.
        shape: The shape of the result, if not that of `a`.
        device: The device or sharding to put the result on, if not that of `a`.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        A new array, which is weak if `a` is and there is no `dtype`.
    """
    return _constant_like("empty_like", 0, a, dtype, shape, device, out_sharding)
