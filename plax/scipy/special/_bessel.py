"""Bessel functions."""

from plax import lax
from plax._core.array import Array
from plax.numpy._bessel import bessel_i1, i0
from plax.scipy._elementwise import elementwise

__all__ = ["i0", "i0e", "i1", "i1e"]


@elementwise
def i1(x: Array) -> Array:
    """The modified Bessel function of the first kind and order 1."""
    return bessel_i1(x)


@elementwise
def i0e(x: Array) -> Array:
    """`i0(x) * exp(-abs(x))`."""
    return lax.bessel_i0e(x)


@elementwise
def i1e(x: Array) -> Array:
    """`i1(x) * exp(-abs(x))`."""
    return lax.bessel_i1e(x)
