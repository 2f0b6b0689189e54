"""Special functions of real operands, with derivatives of every order."""

from __future__ import annotations

from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax.lax._operands import elementwise_operands

__all__ = [
    "bessel_i0e", "bessel_i1e", "betainc", "digamma", "igamma", "igamma_grad_a", "igammac",
    "lgamma", "polygamma", "random_gamma_grad", "zeta",
]  # fmt: skip


def _elementwise(name: str, *operands: ArrayLike, **params: Any) -> Array:
    return apply(name, *elementwise_operands(name, *operands), **params)


@operation
def lgamma(x: ArrayLike) -> Array:
    """The logarithm of the absolute value of the gamma function.

    Args:
        x: Real floats.

    Returns:
        An array with the shape and dtype of `x`. It is infinite at 0 and at the negative whole
        numbers.
    """
    return _elementwise("lgamma", x)


@operation
def digamma(x: ArrayLike) -> Array:
    """The digamma function, which is the derivative of `lgamma`.

    Args:
        x: Real floats.

    Returns:
        An array with the shape and dtype of `x`. It is NaN at the negative whole numbers.
    """
    return _elementwise("digamma", x)


@operation
def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The `m`th derivative of `digamma`.

    Args:
        m: The order: whole numbers from 0, in the dtype of `x`. There is no derivative by it.
        x: Real floats.

    Returns:
        An array with the dtype of the operands and their broadcast shape. It is NaN where `m` is
        negative or not whole.
    """
    return _elementwise("polygamma", m, x)


@operation
def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """Hurwitz's zeta function: the sum of `(q + k) ** -x` over `k` from 0.

    Args:
        x: The exponent, as real floats above 1.
        q: The offset, in the dtype of `x`. With 1 this is Riemann's zeta function.

    Returns:
        An array with the dtype of the operands and their broadcast shape. It is infinite where `x`
        is 1, and NaN below.
    """
    return _elementwise("zeta", x, q)


@operation
def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function, which is the gamma distribution's CDF.

    It is the integral of `t**(a - 1) * exp(-t)` from 0 to `x`, divided by `gamma(a)`.

    Args:
        a: The shape parameter, as positive floats.
        x: The upper limit of the integral, in the dtype of `a`.

    Returns:
        Values from 0 to 1, with the broadcast shape. They are NaN where `a` or `x` is negative.
    """
    return _elementwise("igamma", a, x)


@operation
def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised upper incomplete gamma function `1 - igamma(a, x)`, accurate if tiny.

    Args:
        a: The shape parameter, as positive floats.
        x: The lower limit of the integral, in the dtype of `a`.

    Returns:
        Values from 0 to 1, with the broadcast shape. They are NaN where `a` or `x` is negative.
    """
    return _elementwise("igammac", a, x)


@operation
def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma(a, x)` by `a`.

    Args:
        a: The shape parameter, as positive floats.
        x: The upper limit of the integral, in the dtype of `a`, and not negative.

    Returns:
        An array with the dtype of the operands and their broadcast shape.
    """
    return _elementwise("igamma", a, x, by=(0,))


@operation
def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """How a sample from the gamma distribution moves with the shape parameter, at a fixed quantile.

    This is the implicit reparameterisation gradient: `-igamma_grad_a(a, x)` divided by the density
    at `x`.

    Args:
        a: The shape parameter, as positive floats.
        x: Samples from the distribution with that parameter and scale 1, in the dtype of `a`.

    Returns:
        The derivative of `x` by `a`, with the broadcast shape.
    """
    return _elementwise("random_gamma_grad", a, x)


@operation
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function, which is the beta distribution's CDF.

    It is the integral of `t**(a - 1) * (1 - t)**(b - 1)` from 0 to `x`, divided by that from 0 to
    1. It has derivatives by all three arguments.

    Args:
        a, b: The shape parameters, as positive floats of one dtype.
        x: The upper limit of the integral, from 0 to 1, in the same dtype.

    Returns:
        Values from 0 to 1, with the broadcast shape. They are NaN where an argument is out of
        range.
    """
    return _elementwise("betainc", a, b, x)


@operation
def bessel_i0e(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0, times `exp(-abs(x))`.

    Args:
        x: Real floats.

    Returns:
        An array with the shape and dtype of `x`. The scaling keeps it from overflowing.
    """
    return _elementwise("bessel_i0e", x)


@operation
def bessel_i1e(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 1, times `exp(-abs(x))`.

    Args:
        x: Real floats.

    Returns:
        An array with the shape and dtype of `x`. The scaling keeps it from overflowing.
    """
    return _elementwise("bessel_i1e", x)
