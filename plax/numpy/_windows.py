"""Symmetric windows, to taper a signal with."""

from collections.abc import Callable

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, from_host
from plax._core.coercion import as_int
from plax._core.dtypes import default
from plax._core.operation import named_operation, operation
from plax._core.promotion import promote
from txpr.types import NDArray

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser"]


def _positions(size: int, name: str) -> NDArray:
    """Evenly spaced from -1 to 1, or 0 alone."""
    count = as_int(size, name)
    return np.arange(1 - count, count, 2) / max(count - 1, 1)


def _window(name: str, shape: Callable[[NDArray], NDArray], summary: str) -> Callable[..., Array]:
    def window(M: int) -> Array:  # noqa: N803
        return from_host(shape(_positions(M, name)).astype(default("f")))

    return named_operation(window, name, f"`M` points of {summary}.")


def _cosines(*weights: float) -> Callable[[NDArray], NDArray]:
    return lambda x: np.cos(np.pi * np.outer(x, range(len(weights)))) @ weights


bartlett = _window("bartlett", lambda x: 1 - abs(x), "a triangle")
hanning = _window("hanning", _cosines(0.5, 0.5), "a raised cosine that ends at 0")
hamming = _window("hamming", _cosines(0.54, 0.46), "a raised cosine that ends at 0.08")
blackman = _window("blackman", _cosines(0.42, 0.5, 0.08), "Blackman's sum of cosines")


@operation
def kaiser(M: int, beta: ArrayLike) -> Array:  # noqa: N803
    """`M` points of Kaiser's window, which narrows as `beta` grows."""
    width, heights = promote("kaiser", (beta, np.sqrt(1 - _positions(M, "kaiser") ** 2)), "f")
    # The ratio of two values of i0, each of which would overflow long before it does.
    ratio = lax.bessel_i0e(width * heights) / lax.bessel_i0e(width)
    return ratio * lax.exp(width * lax.sign(width) * (heights - 1))
