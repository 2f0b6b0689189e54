"""Bits, eight to a byte."""

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_int
from plax._core.operation import operation
from plax._core.promotion import cast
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
    """The truth of the elements along an axis, as the bits of uint8. Zeros fill the last byte."""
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
    """Undo `packbits`, and keep `count` bits or, if that is negative, drop so many."""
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
