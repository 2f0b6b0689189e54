"""Special functions of real operands, with derivatives of every order."""

from typing import Any

from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax.lax._operands import elementwise_operands

__all__ = [
    "bessel_i0e", "bessel_i1e", "betainc", "digamma", "igamma", "igamma_grad_a", "igammac",
    "lgamma", "polygamma", "random_gamma_grad", "zeta",
]  # fmt: skip


def _strict(name: str, *operands: ArrayLike, **params: Any) -> Array:
    return apply(name, *elementwise_operands(name, *operands), **params)


@operation
def lgamma(x: ArrayLike) -> Array:
    """`log(abs(gamma(x)))`."""
    return _strict("lgamma", x)


@operation
def digamma(x: ArrayLike) -> Array:
    """The derivative of `lgamma`."""
    return _strict("digamma", x)


@operation
def polygamma(m: ArrayLike, x: ArrayLike) -> Array:
    """The `m`th derivative of `digamma`. The order is a whole number in the dtype of `x`."""
    return _strict("polygamma", m, x)


@operation
def zeta(x: ArrayLike, q: ArrayLike) -> Array:
    """Hurwitz's zeta function: the sum of `(q + k) ** -x` over k from 0, for `x` over 1."""
    return _strict("zeta", x, q)


@operation
def igamma(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularised lower incomplete gamma function."""
    return _strict("igamma", a, x)


@operation
def igammac(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - igamma(a, x)`, accurate where that is small."""
    return _strict("igammac", a, x)


@operation
def igamma_grad_a(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative of `igamma` by `a`."""
    return _strict("igamma", a, x, by=(0,))


@operation
def random_gamma_grad(a: ArrayLike, x: ArrayLike) -> Array:
    """The derivative by `a` of a sample `x` from the gamma distribution, at a fixed quantile."""
    return _strict("random_gamma_grad", a, x)


@operation
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularised incomplete beta function."""
    return _strict("betainc", a, b, x)


@operation
def bessel_i0e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 0, times `exp(-abs(x))`."""
    return _strict("bessel_i0e", x)


@operation
def bessel_i1e(x: ArrayLike) -> Array:
    """The modified Bessel function of order 1, times `exp(-abs(x))`."""
    return _strict("bessel_i1e", x)
