"""Making arrays from existing data: numbers, nested sequences and other arrays."""

from __future__ import annotations

import array as standard_array
import collections
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.exceptions import ComplexWarning

from lowering.runtime.client import Device
from lowering.runtime.sharding import Sharding
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike, alias, from_host
from plax._core.buffers import separate_copy
from plax._core.coercion import ARRAY_PROTOCOLS, as_array, check_fits
from plax._core.dtypes import DTypeLike, as_dtype, is_wide
from plax._core.operation import operation
from plax._core.promotion import cast, converted, result_dtype
from plax._core.requested_dtypes import narrow, narrows_for_caller
from plax._core.strict_promotion import is_users_call
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from plax.lax._operands import OutSharding
from plax.numpy._joining import stack
from plax.numpy._shapes import is_column_major, with_rank
from txpr.errors import warn
from txpr.types import ANY, BITS, INTEGER, KINDS, REAL, DType

__all__ = ["array", "asarray", "astype", "copy"]

_SEQUENCES = (list, tuple, range, collections.deque)
_BUFFERS = (memoryview, bytearray, standard_array.array)


def _leaves(items: Any) -> Iterator[Any]:
    for item in items:
        if isinstance(item, _SEQUENCES):
            yield from _leaves(item)
        else:
            yield item


def _is_or_wraps_array(leaf: Any) -> bool:
    return type(leaf) is Array or any(getattr(leaf, x, None) for x in ARRAY_PROTOCOLS)


def _from_sequence(items: Any, dtype: DType | None) -> Array:
    """An array from nested sequences, whose leaves are numbers or arrays."""
    # One leaf of each sort decides the dtype: a NumPy scalar is stronger than a Python number.
    samples = {
        (type(leaf), getattr(leaf, "dtype", None), getattr(leaf, "weak_type", None)): leaf
        for leaf in _leaves(items)
    }.values()
    if dtype is None:
        dtype = result_dtype("array", [*samples] or [0.0])[0]
    if any(map(_is_or_wraps_array, samples)):
        return stack([asarray(item, dtype) for item in items])
    kinds = {"i" if type(x) is int else as_array(x, "array", ANY).type.kind for x in samples}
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
def asarray(
    a: Any,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Convert a value to an array, without copying one that already is.

    Args:
        a: A number, nested sequences of numbers or arrays, a buffer, or an array of any library.
            All but plax's own arrays are copied.
        dtype: The dtype of the result. By default it is that of the data, with 64 bits narrowed to
            32 unless `a` is a plax array or `enable_x64` is on. `plax.from_numpy` keeps all 64.
        order: "C", "F", "A", "K" or None. It has no effect, as XLA chooses the layout in memory.
        copy: True always copies, None copies only if it must, and False raises an error if it must.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        An array with the values of `a`. A Python number without a `dtype` gives a weak one, which
        takes the dtype of the arrays that it is combined with.

    Examples:
        >>> import numpy, plax.numpy as np
        >>> np.asarray(numpy.array([0.5, 1.5]))
        Array([0.5, 1.5], dtype=float32)
        >>> np.asarray([1, 2], dtype=np.float16)
        Array([1., 2.], dtype=float16)
    """
    is_column_major(order, "array")  # which makes no difference: XLA chooses the layout
    if dtype is not None:
        dtype = as_dtype(dtype)
        if is_wide(dtype) and narrows_for_caller(2):
            dtype = as_dtype(narrow(dtype))
    if isinstance(a, _SEQUENCES):
        x = _from_sequence(a, dtype)
    else:
        data = np.asarray(a) if isinstance(a, _BUFFERS) else a
        x = as_array(data, "array") if dtype is None else converted(data, dtype, "array")
    if copy is False:
        if type(a) is not Array or x.dtype != a.dtype or device not in (None, a.device):
            raise ArgumentError(
                "asarray: only a plax array of the right dtype and device needs no copy.\n"
                "Leave copy as None."
            )
        device = None
    return placed(separate_copy(x) if copy else x, "array", device, out_sharding)


@operation
def array(
    object: Any,
    dtype: DTypeLike = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Device | Sharding | None = None,
    out_sharding: OutSharding = None,
) -> Array:
    """Make an array from a number, nested sequences or another array.

    Most functions of `plax.numpy` refuse lists, so convert them with this first.

    Args:
        object: The data. Sequences may hold numbers or arrays, traced ones too, and must nest to
            one shape.
        dtype: The dtype of the result. By default it is that of the data, with 64 bits narrowed to
            32 unless they are a plax array's or `enable_x64` is on. A Python integer that does not
            fit is an error.
        copy: Whether a plax array gets memory of its own, so that the result outlives its donation.
            Other data is always copied.
        order: "C", "F", "A", "K" or None. It has no effect, as XLA chooses the layout in memory.
        ndmin: The least number of axes. Any that are missing are added in front, with size 1.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.
        out_sharding: A `NamedSharding`, or a `PartitionSpec` on the current mesh, for the result.
            It overrides `device`.

    Returns:
        A new array. A Python number without a `dtype` gives a weak one, which takes the dtype of
        the arrays that it is combined with.

    Examples:
        >>> import plax.numpy as np
        >>> np.array([[1, 2], [3, 4]])
        Array([[1, 2],
               [3, 4]], dtype=int32)
        >>> np.array([1, 2.5])
        Array([1. , 2.5], dtype=float32)
        >>> np.array([1, 2], dtype=np.float64)
        Array([1., 2.], dtype=float64)
    """
    x = asarray(object, dtype, order, copy=copy or None, device=device, out_sharding=out_sharding)
    return with_rank(x, ndmin)


@operation
def copy(a: ArrayLike, order: str | None = None) -> Array:
    """Copy an array, so that it can be assigned to, or kept when the original is donated.

    Args:
        a: The array to copy.
        order: "C", "F", "A", "K" or None. It has no effect, as XLA chooses the layout in memory.

    Returns:
        An equal array with memory of its own.
    """
    return asarray(as_array(a, "copy"), None, order, copy=True)


def warn_of_lost_part(x: Array, dtype: DTypeLike) -> None:
    """Warn if complex `x` is to become real, and it is the user who has called our caller."""
    if x.type.kind == "c" and KINDS[as_dtype(dtype)] in REAL and is_users_call(sys._getframe(1)):
        warn(f"astype: the imaginary part of {x.type} is lost. Take .real first.", ComplexWarning)


@operation
def astype(
    x: ArrayLike,
    dtype: DTypeLike,
    /,
    *,
    copy: bool = False,
    device: Device | Sharding | None = None,
) -> Array:
    """Convert an array to another dtype.

    A float becomes an integer by rounding towards zero; it saturates at the ends of the range, and
    NaN becomes 0. An integer that does not fit a narrower one wraps. A complex number loses its
    imaginary part, with a `ComplexWarning`. Whatever is not zero becomes True.

    Args:
        x: The array to convert.
        dtype: The dtype to convert to, which may have 64 bits. Python's `int` and `float` mean the
            default dtypes.
        copy: Whether the result must have memory of its own even if the dtype does not change.
        device: The device or sharding to put the result on. Inside a transform, a sharding is a
            constraint and a single device is ignored.

    Returns:
        An array with the shape of `x`, which is never weak.

    Examples:
        >>> import plax.numpy as np
        >>> np.astype(np.array([-1.7, 2.7, 300.0, np.nan]), np.int8)
        Array([ -1,   2, 127,   0], dtype=int8)
    """
    x = as_array(x, "astype", ANY)
    warn_of_lost_part(x, dtype)
    result = cast(x, as_dtype(dtype))
    return placed(separate_copy(result) if copy else alias(result, False), "astype", device)
