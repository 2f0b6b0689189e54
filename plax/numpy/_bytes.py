"""The methods that see an array as bytes."""

from __future__ import annotations

from plax import lax
from plax._core.array import Array, alias
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.promotion import cast
from plax._core.static_arguments import check_choice
from plax.errors import ShapeError
from txpr.types import BOOL, DTYPES, KINDS, DType, bit_width, real_dtype

_BYTE = DTYPES["u8"]


def _bitcast(x: Array, dtype: DType) -> Array:
    """The bytes of `x` as another real dtype. The last axis grows or shrinks with the width."""
    if x.dtype == dtype:
        return x
    have, want = bit_width(x.dtype), bit_width(dtype)
    if have < want:
        group = want // have
        x = lax.reshape(x, (*x.shape[:-1], x.shape[-1] // group, group))
    cast_bits = lax.bitcast_convert_type(x, dtype)
    return lax.collapse(cast_bits, -2) if have > want else cast_bits


def view(x: Array, dtype: DTypeLike = None, type: None = None) -> Array:
    """The same bytes read as another dtype. Unlike NumPy's, the result shares no changes.

    Args:
        dtype: The dtype to read them as. If its width differs, the last axis must hold a whole
            number of it. Elements of under a byte are packed, with the first in the low bits.
        type: Must be None, as there are no subclasses of `Array`.

    Returns:
        An array of that dtype, whose last axis is longer or shorter by the ratio of the widths.

    Examples:
        >>> import plax.numpy as np
        >>> np.array([1.0, -2.0]).view(np.uint32) >> 31
        Array([0, 1], dtype=uint32)
    """
    check_choice("view", "type", type, (None,))
    dtype = as_dtype(dtype, x.dtype)
    if dtype == x.dtype:
        return alias(x, False)
    have, want = bit_width(x.dtype), bit_width(dtype)
    if have != want and (x.ndim == 0 or x.shape[-1] * have % want):
        raise ShapeError(
            f"view: the last axis of {x.type} does not hold a whole number of {dtype}.\n"
            "Reshape it first."
        )
    shape = (*x.shape[:-1], x.shape[-1] * have // want) if x.ndim else ()
    rows = lax.broadcast_to_rank(cast(x, _BYTE) if x.dtype == BOOL else x, 1)
    if x.type.kind == "c":
        rows = lax.collapse(lax.stack([rows.real, rows.imag], -1), -2)
    rows = _bitcast(rows, _BYTE if dtype == BOOL else real_dtype(dtype))
    if KINDS[dtype] == "c":
        rows = lax.complex(rows[..., 0::2], rows[..., 1::2])
    return lax.reshape(cast(rows, dtype), shape)


def byteswap(x: Array) -> Array:
    """The array with the bytes of each real number in reverse order."""
    if (width := real_dtype(x.dtype).itemsize) == 1:
        return alias(x, False)
    numbers = lax.reshape(view(x.ravel(), _BYTE), (x.nbytes // width, width))
    return lax.reshape(view(lax.rev(numbers, [1]).ravel(), x.dtype), x.shape)
