"""Bessel functions of the first kind: ordinary ones of any whole order, and modified ones."""

from __future__ import annotations

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.static_arguments import as_int
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ArgumentError
from plax.numpy._bessel import bessel_i1, i0
from plax.scipy._elementwise import elementwise, in_double, inexact_arrays, polynomial

__all__ = ["bessel_jn", "i0", "i0e", "i1", "i1e"]

# From here up, Hankel's asymptotic series is exact in double precision.
_ASYMPTOTIC_FROM = 25


@elementwise
def i1(x: Array) -> Array:
    """The modified Bessel function of the first kind and order 1, which is the derivative of `i0`.

    Args:
        x: Real numbers.

    Returns:
        An odd function of `x`. It grows almost as `exp(x)` and so overflows, where `i1e` does not.
    """
    return bessel_i1(x)


@elementwise
def i0e(x: Array) -> Array:
    """The modified Bessel function of the first kind and order 0, scaled against overflow.

    Args:
        x: Real numbers.

    Returns:
        `i0(x) * exp(-abs(x))`, which is 1 at 0 and falls on both sides.
    """
    return lax.bessel_i0e(x)


@elementwise
def i1e(x: Array) -> Array:
    """The modified Bessel function of the first kind and order 1, scaled against overflow.

    Args:
        x: Real numbers.

    Returns:
        `i1(x) * exp(-abs(x))`, which has the sign of `x`.
    """
    return lax.bessel_i1e(x)


def _hankel(nu: int, x: Array) -> Array:
    """`J(nu, x)` for the order 0 or 1 and a large `x`, by Hankel's asymptotic expansion.

    That is `sqrt(2 / (pi x)) (P cos(chi) - Q sin(chi))`, with `chi = x - (2 nu + 1) pi / 4`
    (Abramowitz and Stegun, 9.2.5).
    """
    a = [1.0]
    for k in range(1, 20):
        a.append(a[-1] * (4 * nu**2 - (2 * k - 1) ** 2) / (8 * k))
    p, q = polynomial(a[::2], -1 / (x * x)), polynomial(a[1::2], -1 / (x * x)) / x
    # Each times sqrt(2), by the addition formulae, as subtracting from a huge `x` would round.
    sine, cosine = lax.sin(x), lax.cos(x)
    if nu == 0:
        cos_chi, sin_chi = cosine + sine, sine - cosine
    else:
        cos_chi, sin_chi = sine - cosine, -sine - cosine
    return (p * cos_chi - q * sin_chi) / (math.sqrt(math.pi) * lax.sqrt(x))


def _forward_recurrence(x: Array, n: int) -> Array:
    """The orders 0 to `n` by `J(k + 1) = 2 k / x J(k) - J(k - 1)`, which is stable for `k < x`."""

    def step(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        j_below, j_k = pair
        return (j_k, 2 * k / x * j_k - j_below), j_below

    orders = xp.arange(1, n + 2, dtype=x.dtype)
    values: Array = lax.scan(step, (_hankel(0, x), _hankel(1, x)), orders)[1]
    return values


def _backward_recurrence(x: Array, n: int, x_max: int) -> Array:
    """The orders 0 to `n` by Miller's algorithm, for `x` up to `x_max`.

    It runs down from a high order in the ratios `r = J(k) / J(k - 1)`, which cannot overflow, and
    finds the scale from `J(0) + 2 J(2) + 2 J(4) + ... = 1`.
    """

    def step(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        # `evens` becomes the sum over the even orders from `k` up, in units of `J(k - 1)`.
        r_above, evens = carry
        divisor = 2 * k - x * r_above
        r = x / xp.where(divisor == 0, 1e-16, divisor)
        return (r, r * xp.where(k % 2 == 0, evens + 1, evens)), r

    start = x_max + 10 + math.ceil(12 * x_max ** (1 / 3))
    zeros, orders = xp.zeros_like(x), xp.arange(1, start + 1, dtype=x.dtype)
    (_, evens), ratios = lax.scan(step, (zeros, zeros), orders, reverse=True)
    return xp.cumprod(xp.concatenate([1 / (1 + 2 * evens[None]), ratios[:n]]), 0)


def _orders_up_to(x: Array, n: int) -> Array:
    """`J(0, x)` to `J(n, x)` along a new first axis, each by the recurrence that is stable."""
    size, x_max = abs(x), max(n, _ASYMPTOTIC_FROM)
    forward, backward = _forward_recurrence(size, n), _backward_recurrence(size, n, x_max)
    values = xp.where(size > x_max, forward, backward)
    is_odd = xp.expand_dims(xp.arange(n + 1) % 2 == 1, tuple(range(1, values.ndim)))
    return xp.where(size == math.inf, 0, xp.where(is_odd & (x < 0), -values, values))


_bessel_j = custom_jvp(_orders_up_to, nondiff_argnums=(1,))


@_bessel_j.defjvp
def _bessel_j_jvp(n: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # J'(k) = (J(k - 1) - J(k + 1)) / 2. The ratios have poles at the roots, where their own
    # derivatives would cancel.
    values = _bessel_j(*primals, n + 1)
    below = xp.concatenate([-values[1:2], values[:n]])
    return values[:-1], 0.5 * (below - values[1:]) * tangents[0]


@operation
def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of the first kind, J, of all the whole orders from 0 to `v`.

    Args:
        z: Real numbers, of any size.
        v: The highest order, a Python int from 0 up.
        n_iter: Ignored: the recurrence takes as many steps as full accuracy needs.

    Returns:
        An array of shape `(v + 1, *z.shape)`, whose row `k` is the function of order `k`.

    Examples:
        >>> from plax.scipy import special
        >>> print([f"{j:.4f}" for j in special.bessel_jn(1.0, v=2)])
        ['0.7652', '0.4401', '0.1149']
    """
    v = as_int(v, "bessel_jn")
    if v < 0:
        raise ArgumentError(f"bessel_jn: v must not be negative, got {v}.")
    (x,) = inexact_arrays("bessel_jn", z)
    return in_double(lambda x: _bessel_j(x, v), x)
