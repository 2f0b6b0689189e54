"""The gamma function and its relatives."""

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_int
from plax._core.operation import operation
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


def _exact_if(is_integer: Array, x: Array) -> Array:
    """Take away the rounding error of what must be a whole number, and keep its derivative."""
    error: Array = lax.stop_gradient(xp.where(is_integer & xp.isfinite(x), x - xp.round(x), 0))
    return x - error


@elementwise
def gammaln(x: Array) -> Array:
    """`log(abs(gamma(x)))`."""
    return lax.lgamma(x)


def _complex_loggamma(z: Array) -> Array:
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
    turn = xp.where(xp.signbit(z.imag), -1j, xp.full_like(z, 1j)) * math.pi
    log_sine = lax.log(-lax.expm1(2 * turn * (z - xp.round(z.real)))) - turn * (z - 0.5)
    result = xp.where(z.real < 0, math.log(2 * math.pi) - log_sine - result, result)
    return xp.where(_is_pole(z.real) & (z.imag == 0), complex(math.nan, math.nan), result)


@elementwise_or_complex
def loggamma(x: Array) -> Array:
    """The logarithm of `gamma` whose one cut is the negative axis. NaN for a negative real."""
    if x.type.kind == "c":
        return in_double(_complex_loggamma, x)
    return xp.where(x < 0, math.nan, lax.lgamma(x))


@elementwise_or_complex
def gamma(x: Array) -> Array:
    """The gamma function, of a real or a complex argument."""
    if x.type.kind == "c":
        return in_double(lambda z: lax.exp(_complex_loggamma(z)), x)
    return primitive("gamma", x)


@elementwise
def gammasgn(x: Array) -> Array:
    """The sign of `gamma(x)`."""
    sign = xp.where(x < 0, _alternating(xp.floor(x)), xp.where(1 / x < 0, -1, 1))
    return xp.where(((x < 0) & is_whole(x)) | xp.isnan(x), math.nan, sign)


@elementwise
def digamma(x: Array) -> Array:
    """The derivative of `gammaln`."""
    return lax.digamma(x)


@elementwise
def polygamma(n: Array, x: Array) -> Array:
    """The `n`th derivative of `digamma`."""
    return primitive("polygamma", n, x)


@operation
def multigammaln(a: ArrayLike, d: int) -> Array:
    """The logarithm of the gamma function of dimension `d`."""
    d = as_int(d, "multigammaln")
    if d < 0:
        raise ArgumentError(f"multigammaln: the dimension must not be negative, got {d}.")

    def formula(a: Array) -> Array:
        terms = lax.lgamma(a[..., None] - 0.5 * xp.arange(d, dtype=a.dtype))
        return xp.sum(terms, -1) + d * (d - 1) / 4 * math.log(math.pi)

    return evaluate("multigammaln", formula, (a,))


@operation
def factorial(n: ArrayLike, exact: bool = False) -> Array:
    """`gamma(n + 1)`, or 0 for a negative `n`."""
    if exact:
        raise ArgumentError(
            "factorial: exact=True needs integers of any size.\nUse math.factorial on a Python int."
        )
    return evaluate("factorial", lambda n: xp.where(n < 0, 0, gamma(n + 1)), (n,))


def _poch_sign(z: Array, m: Array) -> Array:
    """Two poles cancel, by reflection."""
    # From the fractions, as the sum may round to a pole that it only lies beside.
    whole_z, whole_m = xp.round(z), xp.round(m)
    below = whole_z + whole_m + xp.floor((z - whole_z) + (m - whole_m))
    top = xp.where(below < 0, _alternating(below), 1)
    return xp.where(_is_pole(z) & is_whole(m), _alternating(m), top * gammasgn(z))


@elementwise_in_double
def poch(z: Array, m: Array) -> Array:
    """The rising factorial, `gamma(z + m) / gamma(z)`."""
    size = primitive("log_poch", z, m)
    sign = xp.where(xp.isinf(size), 1, _poch_sign(z, m))
    result = _exact_if(is_whole(z) & is_whole(m) & (m >= 0), sign * lax.exp(size))
    # At a pole of the divisor the result passes through zero with this slope.
    slope = _alternating(z) * gamma(1 - z) * gamma(z + m)
    return xp.where(_is_pole(z) & xp.isfinite(slope), (z - lax.stop_gradient(z)) * slope, result)


def _by_size(a: Array, b: Array) -> tuple[Array, Array]:
    is_first_less = abs(a) < abs(b)
    return xp.where(is_first_less, a, b), xp.where(is_first_less, b, a)


@elementwise
def betaln(a: Array, b: Array) -> Array:
    """`log(abs(beta(a, b)))`, accurate also where one argument dwarfs the other."""
    return primitive("log_beta", a, b)


@elementwise_in_double
def beta(a: Array, b: Array) -> Array:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    less, more = _by_size(a, b)
    size = primitive("log_beta", a, b)
    sign = gammasgn(less) * _poch_sign(more, less)
    return xp.where(xp.isinf(size), 1, sign) * lax.exp(size)


@operation
def comb(N: ArrayLike, k: ArrayLike, repetition: bool = False) -> Array:  # noqa: N803
    """The number of ways to choose `k` of `N` things, each once or with `repetition`."""

    def formula(n: Array, k: Array) -> Array:
        if repetition:
            n = xp.where((n == 0) & (k == 0), 0, n + k - 1)
        less, more = _by_size(k, n - k)
        logarithm = primitive("log_poch", more + 1, less) - lax.lgamma(less + 1)
        count = _exact_if(is_whole(n) & is_whole(k), lax.exp(logarithm))
        return xp.where((k < 0) | (k > n), 0, count)

    return evaluate("comb", formula, (N, k), is_delicate=True)


@elementwise
def gammainc(a: Array, x: Array) -> Array:
    """The regularised lower incomplete gamma function."""
    return primitive("igamma", a, x)


@elementwise
def gammaincc(a: Array, x: Array) -> Array:
    """`1 - gammainc(a, x)`, accurate where that is small."""
    return primitive("igammac", a, x)


@elementwise
def betainc(a: Array, b: Array, x: Array) -> Array:
    """The regularised incomplete beta function."""
    return primitive("betainc", a, b, x)


@elementwise
def betaincc(a: Array, b: Array, x: Array) -> Array:
    """`1 - betainc(a, b, x)`, accurate where that is small."""
    return primitive("betaincc", a, b, x)
