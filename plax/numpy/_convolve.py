"""Convolution and cross-correlation of two signals."""

from __future__ import annotations

from collections.abc import Sequence

from plax import lax
from plax._base.precision import PrecisionLike
from plax._core.array import Array, ArrayLike
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.operation import operation
from plax._core.promotion import converted, promote
from plax.errors import ArgumentError, ShapeError
from plax.numpy._arithmetic import conj
from plax.numpy._rearranging import flip
from plax.numpy._shapes import ravel

__all__ = ["convolve", "correlate"]


def check_mode(name: str, mode: str) -> None:
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f'{name}: mode must be "full", "same" or "valid", got {mode!r}.')


def part_of_convolution(
    x: Array, y: Array, spans: Sequence[range], precision: PrecisionLike
) -> Array:
    """The entries of the full convolution that are in `spans`, without computing the others."""
    signal, kernel = (x, y) if x.size >= y.size else (y, x)
    padding = [
        (window - 1 - span.start, span.stop - size)
        for size, window, span in zip(signal.shape, kernel.shape, spans, strict=True)
    ]
    operands = signal[None, None], flip(kernel)[None, None]
    out = lax.conv_general_dilated(*operands, (1,) * x.ndim, padding, precision=precision)
    return lax.reshape(out, out.shape[2:])


def _convolve(
    name: str, a: ArrayLike, v: ArrayLike, mode: str, precision: PrecisionLike, dtype: DTypeLike
) -> Array:
    """`convolve` or `correlate`, whichever `name` says."""
    check_mode(name, mode)
    if dtype is None:
        x, y = promote(name, (a, v), "f")
    else:
        x, y = (converted(operand, as_dtype(dtype), name) for operand in (a, v))
    if max(x.ndim, y.ndim) > 1 or 0 in (x.size, y.size):
        raise ShapeError(
            f"{name}: takes two vectors that are not empty, got {x.type} and {y.type}.\n"
            f"For more axes use plax.scipy.signal.{name}, or vmap."
        )
    short, long = sorted((x.size, y.size))
    # NumPy correlates the longer with the shorter, and flips the result if that was a swap.
    middle = short // 2 if name == "correlate" and x.size < y.size else (short - 1) // 2
    span = {
        "full": range(long + short - 1),
        "same": range(middle, middle + long),
        "valid": range(short - 1, long),
    }[mode]
    y = conj(flip(y)) if name == "correlate" else y
    return part_of_convolution(ravel(x), ravel(y), [span], precision)


@operation
def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """The discrete convolution of two vectors: the sum over `n` of `a[n] * v[k - n]`, for each `k`.

    Args:
        a, v: Vectors that are not empty. For more axes, use `plax.scipy.signal.convolve`.
        mode: Which entries to keep. "full" keeps all `len(a) + len(v) - 1`, "same" as many from the
            middle as the longer vector has, and "valid" those for which one vector lies wholly
            within the other.
        precision: A `lax.Precision` or its name: how exactly an accelerator multiplies float32. It
            has no effect on the CPU.
        preferred_element_type: The dtype to convert both vectors to, and so that of the result. By
            default they are promoted, and integers become floats.

    Returns:
        A vector of the length that `mode` gives.

    Examples:
        >>> import plax.numpy as np
        >>> np.convolve(np.array([1, 2, 3]), np.array([1, 10]))
        Array([ 1., 12., 23., 30.], dtype=float32)
    """
    return _convolve("convolve", a, v, mode, precision, preferred_element_type)


@operation
def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    """The cross-correlation of two vectors: the sum over `n` of `a[n + k] * conj(v[n])`, for each
    `k`.

    Args:
        a, v: Vectors that are not empty. For more axes, use `plax.scipy.signal.correlate`.
        mode: Which lags `k` to keep. "valid" keeps those for which one vector lies wholly within
            the other, "same" as many from the middle as the longer vector has, and "full" all
            `len(a) + len(v) - 1`.
        precision: A `lax.Precision` or its name: how exactly an accelerator multiplies float32. It
            has no effect on the CPU.
        preferred_element_type: The dtype to convert both vectors to, and so that of the result. By
            default they are promoted, and integers become floats.

    Returns:
        A vector with an entry for each of those lags, in increasing order.

    Examples:
        >>> import plax.numpy as np
        >>> np.correlate(np.array([1, 2, 3]), np.array([1, 10]))
        Array([21., 32.], dtype=float32)
    """
    return _convolve("correlate", a, v, mode, precision, preferred_element_type)
