"""Bits, eight to a byte."""

from __future__ import annotations

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_int
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.numpy._along import along
from plax.numpy._shapes import moveaxis
from txpr.primitives.checks import check_kind
from txpr.types import BITS, BOOL, DTYPES

__all__ = ["packbits", "unpackbits"]

_BYTE = DTYPES["u8"]


def _bit_positions(bitorder: str, name: str) -> Array:
    if bitorder not in ("big", "little"):
        raise ArgumentError(f"{name}: bitorder must be 'big' or 'little', got {bitorder!r}.")
    return lax.iota(_BYTE, 8) if bitorder == "little" else 7 - lax.iota(_BYTE, 8)


def _padded_rows(rows: Array, extra: int) -> Array:
    """`rows` with `extra` zeros at the end of each, or cropped if that is negative."""
    return lax.pad(rows, 0, [*[(0, 0, 0)] * (rows.ndim - 1), (0, extra, 0)])


@operation
def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    """Pack truth values into the bits of bytes.

    Args:
        a: An array of bool or integers. Each element that is not zero gives a bit of 1.
        axis: The axis to pack along. None flattens `a` first.
        bitorder: "big" puts the first of eight elements in the most significant bit, and "little"
            in the least.

    Returns:
        An array of uint8 that is an eighth as long along `axis`, rounded up. Zeros fill the last
        byte.

    Examples:
        >>> import plax.numpy as np
        >>> np.packbits(np.array([1, 0, 0, 0, 0, 0, 0, 1, 1]))
        Array([129, 128], dtype=uint8)
    """
    x, axis = along(a, axis, "packbits")
    check_kind("packbits", x.type, BITS)
    bits = _padded_rows(moveaxis(cast(cast(x, BOOL), _BYTE), axis, -1), -x.shape[axis] % 8)
    octets = lax.reshape(bits, (*bits.shape[:-1], bits.shape[-1] // 8, 8))
    return moveaxis(
        lax.reduce_or(octets << _bit_positions(bitorder, "packbits"), [x.ndim]), -1, axis
    )


@operation
def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """Unpack bytes into their bits. This undoes `packbits`.

    Args:
        a: An array of uint8.
        axis: The axis to unpack along. None flattens `a` first.
        count: How many bits to keep along the axis, with zeros after the last. A negative count
            drops that many from the end, and None keeps all. Static under `jit`.
        bitorder: "big" gives the most significant bit of each byte first, and "little" the least.

    Returns:
        An array of uint8 that holds zeros and ones.
    """
    x, axis = along(a, axis, "unpackbits")
    if x.dtype != _BYTE:
        raise DTypeError(f"unpackbits: the array must be uint8, got {x.type}.")
    octets = (moveaxis(x, axis, -1)[..., None] >> _bit_positions(bitorder, "unpackbits")) & 1
    size = 8 * x.shape[axis]
    count = size if count is None else as_int(count, "unpackbits")
    if count < -size:
        raise ShapeError(f"unpackbits: cannot drop {-count} of {size} bits.")
    bits = lax.reshape(octets, (*octets.shape[:-2], size))
    return moveaxis(_padded_rows(bits, count if count < 0 else count - size), -1, axis)
