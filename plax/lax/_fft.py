"""The discrete Fourier transform."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dispatch import apply
from plax._core.dtypes import is_wide, of_kind
from plax._core.operation import operation
from plax._core.promotion import cast
from plax._core.static_arguments import as_ints
from plax.errors import ArgumentError, DTypeError

__all__ = ["FftType", "fft"]


class FftType(enum.IntEnum):
    """The kinds of `fft`: complex to complex, real to complex, and their inverses."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


@operation
def fft(x: ArrayLike, fft_type: FftType | str, fft_lengths: Sequence[int]) -> Array:
    """The discrete Fourier transform over the last one, two or three axes.

    An inverse transform divides by the number of points. Nothing is padded or cropped, as it is by
    `plax.numpy.fft`.

    Args:
        x: The signal, or for an inverse its spectrum. It is converted to 32-bit parts, unless it
            has 64. For "rfft" it must be real.
        fft_type: An `FftType`, or its name: "fft", "ifft", "rfft" or "irfft".
        fft_lengths: The sizes of the signal along the transformed axes. They are the last sizes of
            `x`, except that "irfft" takes `n // 2 + 1` elements for a last length `n`.

    Returns:
        A complex array with the shape of `x`, except that "rfft" keeps `n // 2 + 1` elements of the
        last axis, and "irfft" gives `n` real ones.

    Examples:
        >>> from plax import lax, numpy as np
        >>> print(abs(lax.fft(np.ones(4), "rfft", [4])))
        [4. 0. 0.]
    """
    operand, lengths = as_array(x, "fft"), as_ints(fft_lengths, "fft")
    kind = (fft_type.name if isinstance(fft_type, FftType) else str(fft_type)).lower()
    if kind.upper() not in FftType.__members__:
        raise ArgumentError(f"fft: {fft_type!r} is not a kind of transform.\nUse lax.FftType.")
    if kind == "rfft" and operand.type.kind == "c":
        raise DTypeError(f"rfft: the input must be real, got {operand.type}.\nUse fft.")
    dtype = of_kind("f" if kind == "rfft" else "c", is_wide(operand.dtype))
    operand = cast(operand, dtype)
    return apply("fft", operand, kind=kind, lengths=lengths) if lengths else operand
