"""The error function and the normal distribution."""

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax.scipy._elementwise import elementwise, evaluate, primitive

__all__ = ["erf", "erfc", "erfinv", "log_ndtr", "ndtr", "ndtri"]

_ROOT_HALF = math.sqrt(0.5)


@elementwise
def erf(x: Array) -> Array:
    """The error function."""
    return lax.erf(x)


@elementwise
def erfc(x: Array) -> Array:
    """`1 - erf(x)`, accurate where that is small."""
    return lax.erfc(x)


@elementwise
def erfinv(x: Array) -> Array:
    """The inverse of `erf`."""
    if x.dtype.itemsize < 8:
        return lax.erf_inv(x)
    # XLA's goes through `1 - x * x`, which loses half of the digits near 1.
    tail = -_ROOT_HALF * xp.sign(x) * ndtri(0.5 * (1 - abs(x)))
    return xp.where(abs(x) > 0.9, tail, lax.erf_inv(x))


@elementwise
def ndtr(x: Array) -> Array:
    """The distribution function of the standard normal distribution."""
    return 0.5 * lax.erfc(x * -_ROOT_HALF)


@elementwise
def ndtri(p: Array) -> Array:
    """The inverse of `ndtr`."""
    return primitive("ndtri", p)


@operation
def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """`log(ndtr(x))`, to full precision in both tails, whatever `series_order` is.

    >>> import plax
    >>> print(f"{plax.scipy.special.log_ndtr(-40.0):.3f}")
    -804.608
    """

    def formula(x: Array) -> Array:
        below = lax.log(0.5 * primitive("erfcx", x * -_ROOT_HALF)) - 0.5 * x * x
        return xp.where(x < 0, below, lax.log1p(-ndtr(-x)))

    return evaluate("log_ndtr", formula, (x,))
