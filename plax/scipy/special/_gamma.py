"""The gamma function and its relatives."""

from __future__ import annotations

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.static_arguments import as_int
from plax.errors import ArgumentError
from plax.scipy._elementwise import (
    elementwise,
    elementwise_in_double,
    elementwise_or_complex,
    evaluate,
    in_double,
    polynomial,
    primitive,
)
from txpr.primitives.special.log_gamma import LARGE, STIRLING, terms_about_two

__all__ = [
    "beta", "betainc", "betaincc", "betaln", "comb", "digamma", "factorial", "gamma", "gammainc",
    "gammaincc", "gammaln", "gammasgn", "loggamma", "multigammaln", "poch", "polygamma",
]  # fmt: skip


def is_whole(x: Array) -> Array:
    return xp.floor(x) == x


def _is_pole(x: Array) -> Array:
    return (x <= 0) & is_whole(x)


def _alternating(whole: Array) -> Array:
    """`(-1) ** whole`."""
    return xp.where(is_whole(0.5 * whole), 1, -xp.ones_like(whole))


def _round_where(is_integer: Array, x: Array) -> Array:
    """`x`, rounded where it must be a whole number, and with its own derivative."""
    error: Array = lax.stop_gradient(xp.where(is_integer & xp.isfinite(x), x - xp.round(x), 0))
    return x - error


@elementwise
def gammaln(x: Array) -> Array:
    """The logarithm of the gamma function's magnitude, which is finite where that overflows.

    Args:
        x: Real numbers. For complex ones, use `loggamma`.

    Returns:
        `log(abs(gamma(x)))`, which is inf at 0 and the negative integers. `gammasgn` gives the
        sign.
    """
    return lax.lgamma(x)


def _complex_loggamma(z: Array) -> Array:
    """By Stirling's series, the recurrence `gamma(z + 1) = z gamma(z)`, and Euler's reflection."""
    # Reflect, then step up to where Stirling's series holds.
    right = xp.where(z.real < 0, 1 - z, z)
    far = right + LARGE
    result = (far - 0.5) * lax.log(far) - far + math.log(2 * math.pi) / 2
    result += sum(term * (1 / far) ** (2 * k + 1) for k, term in enumerate(STIRLING))
    result -= sum(lax.log(right + k) for k in range(LARGE))
    # Beside the roots at 1 and 2 those terms cancel.
    offset = z - xp.where(z.real < 1.5, 1, 2)
    series = offset * polynomial(terms_about_two(12), offset)
    series -= xp.where(z.real < 1.5, lax.log1p(offset), 0)
    result = xp.where(abs(offset) < 0.1, series, result)
    # The logarithm of the sine, in the form that is continuous in each half plane.
    i_pi = xp.where(xp.signbit(z.imag), -1j, xp.full_like(z, 1j)) * math.pi
    log_sine = lax.log(-lax.expm1(2 * i_pi * (z - xp.round(z.real)))) - i_pi * (z - 0.5)
    result = xp.where(z.real < 0, math.log(2 * math.pi) - log_sine - result, result)
    return xp.where(_is_pole(z.real) & (z.imag == 0), complex(math.nan, math.nan), result)


@elementwise_or_complex
def loggamma(x: Array) -> Array:
    """The principal branch of the logarithm of the gamma function.

    Its one branch cut is the negative real axis, so it may differ from `log(gamma(x))` by a
    multiple of `2j * pi`.

    Args:
        x: Real or complex numbers.

    Returns:
        Values that are real for a real `x`, and then NaN below 0. Complex ones are NaN at the
        poles.
    """
    if x.type.kind == "c":
        return in_double(_complex_loggamma, x)
    return xp.where(x < 0, math.nan, lax.lgamma(x))


@elementwise_or_complex
def gamma(x: Array) -> Array:
    """The gamma function, which is `(x - 1)!` at a positive integer.

    Args:
        x: Real or complex numbers.

    Returns:
        The integral of `t**(x - 1) * exp(-t)` over positive `t`, continued to all `x`. It is NaN at
        the negative integers, infinite at a real 0, and overflows float32 just above 35.
    """
    if x.type.kind == "c":
        return in_double(lambda z: lax.exp(_complex_loggamma(z)), x)
    return primitive("gamma", x)


@elementwise
def gammasgn(x: Array) -> Array:
    """The sign of the gamma function, which `gammaln` leaves out.

    Args:
        x: Real numbers.

    Returns:
        1 or -1, as floats, and NaN at the negative integers. A zero gives its own sign.
    """
    sign = xp.where(x < 0, _alternating(xp.floor(x)), xp.where(1 / x < 0, -1, 1))
    return xp.where(((x < 0) & is_whole(x)) | xp.isnan(x), math.nan, sign)


@elementwise
def digamma(x: Array) -> Array:
    """The digamma function, psi: the derivative of `gammaln`.

    Args:
        x: Real numbers.

    Returns:
        `gamma'(x) / gamma(x)`, which is NaN at the negative integers and infinite at 0.
    """
    return lax.digamma(x)


@elementwise
def polygamma(n: Array, x: Array) -> Array:
    """The polygamma function: the `n`th derivative of `digamma`.

    Args:
        n: The order, a whole number from 0 up. There is no derivative by it.
        x: Real numbers.

    Returns:
        The derivative at `x`, or NaN if the order is negative or a fraction.
    """
    return primitive("polygamma", n, x)


@operation
def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the multivariate gamma function, which normalises a Wishart density.

    Args:
        a: Real numbers above `(d - 1) / 2`. That is not checked.
        d: The dimension, a Python int.

    Returns:
        `d * (d - 1) / 4 * log(pi)`, plus the sum of `gammaln(a - j / 2)` for `j` from 0 to `d - 1`.
    """
    d = as_int(d, "multigammaln")
    if d < 0:
        raise ArgumentError(f"multigammaln: the dimension must not be negative, got {d}.")

    def formula(a: Array) -> Array:
        terms = lax.lgamma(a[..., None] - 0.5 * xp.arange(d, dtype=a.dtype))
        return xp.sum(terms, -1) + d * (d - 1) / 4 * math.log(math.pi)

    return evaluate("multigammaln", formula, (a,))


@operation
def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """The factorial, as a float.

    Args:
        n: Real numbers, which need not be whole.
        exact: Must be False. For an exact integer, use `math.factorial`.

    Returns:
        `gamma(n + 1)`, or 0 for a negative `n`. Float32 overflows from 35 on.
    """
    if exact:
        raise ArgumentError(
            "factorial: exact=True needs integers of any size.\nUse math.factorial on a Python int."
        )
    return evaluate("factorial", lambda n: xp.where(n < 0, 0, gamma(n + 1)), (n,))


def _poch_sign(z: Array, m: Array) -> Array:
    """The sign of `gamma(z + m) / gamma(z)`. Where both are poles, it is that of the limit."""
    # From the fractions, as the sum may round to a pole that it only lies beside.
    whole_z, whole_m = xp.round(z), xp.round(m)
    below = whole_z + whole_m + xp.floor((z - whole_z) + (m - whole_m))
    top = xp.where(below < 0, _alternating(below), 1)
    return xp.where(_is_pole(z) & is_whole(m), _alternating(m), top * gammasgn(z))


@elementwise_in_double
def poch(z: Array, m: Array) -> Array:
    """Pochhammer's symbol, the rising factorial: `z * (z + 1) * ... * (z + m - 1)` for a whole `m`.

    Args:
        z: The first factor, any real number.
        m: The number of factors, which may be negative or a fraction.

    Returns:
        `gamma(z + m) / gamma(z)`, also where each of those overflows. Where both have a pole, it is
        their limit.
    """
    size = primitive("log_poch", z, m)
    sign = xp.where(xp.isinf(size), 1, _poch_sign(z, m))
    result = _round_where(is_whole(z) & is_whole(m) & (m >= 0), sign * lax.exp(size))
    # At a pole of the divisor the result passes through zero with this slope.
    slope = _alternating(z) * gamma(1 - z) * gamma(z + m)
    return xp.where(_is_pole(z) & xp.isfinite(slope), (z - lax.stop_gradient(z)) * slope, result)


def _by_magnitude(a: Array, b: Array) -> tuple[Array, Array]:
    """The one of lesser magnitude and the other, at each position."""
    is_first_less = abs(a) < abs(b)
    return xp.where(is_first_less, a, b), xp.where(is_first_less, b, a)


@elementwise
def betaln(a: Array, b: Array) -> Array:
    """The logarithm of the magnitude of the beta function.

    Args:
        a, b: Real numbers, in either order.

    Returns:
        `log(abs(beta(a, b)))`. Unlike a sum of `gammaln`s, it is accurate where one argument dwarfs
        the other.
    """
    return primitive("log_beta", a, b)


@elementwise_in_double
def beta(a: Array, b: Array) -> Array:
    """The beta function, `gamma(a) * gamma(b) / gamma(a + b)`.

    Args:
        a, b: Real numbers, in either order.

    Returns:
        For positive arguments, the integral of `t**(a - 1) * (1 - t)**(b - 1)` from 0 to 1. It is
        inf at a pole.
    """
    less, more = _by_magnitude(a, b)
    size = primitive("log_beta", a, b)
    sign = gammasgn(less) * _poch_sign(more, less)
    return xp.where(xp.isinf(size), 1, sign) * lax.exp(size)


@operation
def comb(N: ArrayLike, k: ArrayLike, repetition: bool = False) -> Array:  # noqa: N803
    """The binomial coefficient: the number of ways to choose `k` of `N` things, in any order.

    Args:
        N: How many there are to choose from. The gamma function extends it to fractions.
        k: How many are chosen.
        repetition: Whether a thing may be chosen again, which gives `comb(N + k - 1, k)`.

    Returns:
        The count as a float, which is 0 if the choice is impossible or `k` is negative.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy import special
        >>> print(special.comb(4, np.arange(6)))
        [1. 4. 6. 4. 1. 0.]
    """

    def formula(n: Array, k: Array) -> Array:
        if repetition:
            n = xp.where((n == 0) & (k == 0), 0, n + k - 1)
        less, more = _by_magnitude(k, n - k)
        logarithm = primitive("log_poch", more + 1, less) - lax.lgamma(less + 1)
        count = _round_where(is_whole(n) & is_whole(k), lax.exp(logarithm))
        return xp.where((k < 0) | (k > n), 0, count)

    return evaluate("comb", formula, (N, k), needs_double=True)


@elementwise
def gammainc(a: Array, x: Array) -> Array:
    """The regularised lower incomplete gamma function, P: the gamma distribution's `cdf`.

    Args:
        a: The shape, which is positive. There is a derivative by it too.
        x: The upper limit of the integral, from 0 up.

    Returns:
        The integral of `t**(a - 1) * exp(-t) / gamma(a)` from 0 to `x`, or NaN for a negative
        argument.
    """
    return primitive("igamma", a, x)


@elementwise
def gammaincc(a: Array, x: Array) -> Array:
    """The regularised upper incomplete gamma function, Q: `1 - gammainc`, accurate where small.

    Args:
        a: The shape, which is positive. There is a derivative by it too.
        x: The lower limit of the integral, from 0 up.

    Returns:
        The integral of `t**(a - 1) * exp(-t) / gamma(a)` from `x` up, or NaN for a negative
        argument.
    """
    return primitive("igammac", a, x)


@elementwise
def betainc(a: Array, b: Array, x: Array) -> Array:
    """The regularised incomplete beta function: the beta distribution's `cdf`.

    Args:
        a, b: The shapes, which are positive. There are derivatives by them too.
        x: The upper limit of the integral, from 0 to 1.

    Returns:
        The integral of `t**(a - 1) * (1 - t)**(b - 1) / beta(a, b)` from 0 to `x`, or NaN for an
        argument out of range.
    """
    return primitive("betainc", a, b, x)


@elementwise
def betaincc(a: Array, b: Array, x: Array) -> Array:
    """The complement of the regularised incomplete beta function, accurate where it is small.

    Args:
        a, b: The shapes, which are positive. There are derivatives by them too.
        x: The lower limit of the integral, from 0 to 1.

    Returns:
        `1 - betainc(a, b, x)`, or NaN for an argument out of range.
    """
    return primitive("betaincc", a, b, x)
