"""Making an array of data that exists."""

import array as standard_array
import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike, alias, from_host
from plax._core.buffers import separate_copy
from plax._core.coercion import as_array, check_fits
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import cast, converted, result_dtype
from plax._sharding.keywords import placed
from plax.errors import ArgumentError, ShapeError
from plax.numpy._joining import stack
from plax.numpy._shapes import is_column_major, with_rank
from txpr.types import (
    ANY,
    BITS,
    INTEGER,
    KINDS,
    DType,
)

__all__ = ["array", "asarray", "astype", "copy"]

_SEQUENCES = (list, tuple, range, collections.deque)
_BUFFERS = (memoryview, bytearray, standard_array.array)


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
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """`a` as an array: a number, nested sequences, or an array of any library, which is copied.

    Without `dtype`, NumPy's 64-bit data narrows to 32 bits; `plax.from_numpy` keeps it whole.
    """
    is_column_major(order, "array")  # which makes no difference: XLA chooses the layout
    dtype = None if dtype is None else as_dtype(dtype)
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
    device: Any = None,
    out_sharding: None = None,
) -> Array:
    """As `asarray`, with at least `ndmin` axes. A copy outlives the donation of its original."""
    x = asarray(object, dtype, order, copy=copy or None, device=device, out_sharding=out_sharding)
    return with_rank(x, ndmin)


@operation
def copy(a: ArrayLike, order: str | None = None) -> Array:
    """An equal array that outlives the donation of `a`, and any assignment to it."""
    return asarray(as_array(a, "copy"), None, order, copy=True)


@operation
def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = False, device: Any = None) -> Array:
    """Convert to another dtype. Floats saturate on the way to integers, and NaN becomes 0."""
    result = cast(as_array(x, "astype", ANY), as_dtype(dtype))
    return placed(separate_copy(result) if copy else alias(result, False), "astype", device)
