"""Symmetric windows, to taper a signal with."""

from __future__ import annotations

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, from_host
from plax._core.dtypes import default
from plax._core.operation import operation
from plax._core.promotion import promote
from plax._core.static_arguments import as_count
from txpr.types import NDArray

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser"]


def _positions(size: int, name: str) -> NDArray:
    """`size` points evenly spaced from -1 to 1. A single point is at 0."""
    count = as_count(size, name)
    return np.arange(1 - count, count, 2) / max(count - 1, 1)


def _sum_of_cosines(size: int, weights: list[float], name: str) -> Array:
    """The window `sum(weights[k] * cos(k * pi * x))` for `x` from -1 to 1."""
    cosines = np.cos(np.pi * np.outer(_positions(size, name), range(len(weights))))
    return from_host((cosines @ weights).astype(default("f")))


@operation
def bartlett(M: int) -> Array:  # noqa: N803
    """Bartlett's window: a triangle that rises from 0 to 1 and falls back.

    Args:
        M: The number of points, which must be static under `jit`.

    Returns:
        A symmetric vector of the default floating dtype. It is `[1]` if `M` is 1, and empty if `M`
        is less.

    Examples:
        >>> import plax.numpy as np
        >>> np.bartlett(5)
        Array([0. , 0.5, 1. , 0.5, 0. ], dtype=float32)
    """
    return from_host((1 - abs(_positions(M, "bartlett"))).astype(default("f")))


@operation
def hanning(M: int) -> Array:  # noqa: N803
    """Hann's window, `0.5 - 0.5 * cos(2 * pi * n / (M - 1))`, which ends at 0.

    Args:
        M: The number of points, which must be static under `jit`.

    Returns:
        A symmetric vector of the default floating dtype. It is `[1]` if `M` is 1, and empty if `M`
        is less.
    """
    return _sum_of_cosines(M, [0.5, 0.5], "hanning")


@operation
def hamming(M: int) -> Array:  # noqa: N803
    """Hamming's window, `0.54 - 0.46 * cos(2 * pi * n / (M - 1))`, which ends at 0.08.

    Args:
        M: The number of points, which must be static under `jit`.

    Returns:
        A symmetric vector of the default floating dtype. It is `[1]` if `M` is 1, and empty if `M`
        is less.
    """
    return _sum_of_cosines(M, [0.54, 0.46], "hamming")


@operation
def blackman(M: int) -> Array:  # noqa: N803
    """Blackman's window, a sum of three cosines that leaks less than Hann's and has a wider peak.

    Args:
        M: The number of points, which must be static under `jit`.

    Returns:
        A symmetric vector of the default floating dtype. It is `[1]` if `M` is 1, and empty if `M`
        is less.
    """
    return _sum_of_cosines(M, [0.42, 0.5, 0.08], "blackman")


@operation
def kaiser(M: int, beta: ArrayLike) -> Array:  # noqa: N803
    """Kaiser's window, `i0(beta * sqrt(1 - x**2)) / i0(beta)` for `x` from -1 to 1.

    Args:
        M: The number of points, which must be static under `jit`.
        beta: A scalar that sets the taper. 0 gives a rectangle, and the window narrows as it grows.
            It may be traced.

    Returns:
        A symmetric vector of floats. It is `[1]` if `M` is 1, and empty if `M` is less.
    """
    width, heights = promote("kaiser", (beta, np.sqrt(1 - _positions(M, "kaiser") ** 2)), "f")
    # The ratio of two values of i0, each of which would overflow long before it does.
    ratio = lax.bessel_i0e(width * heights) / lax.bessel_i0e(width)
    return ratio * lax.exp(width * lax.sign(width) * (heights - 1))
