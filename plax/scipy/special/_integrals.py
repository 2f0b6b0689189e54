"""Integrals that have names."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._array import Array, ArrayLike
from plax._operation import operation
from plax._promotion import promote
from plax.scipy._elementwise import elementwise, evaluate, primitive
from plax.scipy.special._normal import ndtr
from txpr.primitives.special.series import BERNOULLI, EULER
from txpr.types import INEXACT

__all__ = ["dawsn", "exp1", "expi", "expn", "fresnel", "owens_t", "sici", "spence", "wofz"]


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """The coefficients start with the constant term."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[::-1], xp.zeros_like(x))


@elementwise
def expn(n: Array, x: Array) -> Array:
    """The integral of `exp(-x * t) / t**n` over t from 1, for a whole number `n`."""
    return primitive("expn", n, x)


@elementwise
def exp1(x: Array) -> Array:
    """`expn(1, x)`."""
    return primitive("expn", 1, x)


@elementwise
def expi(x: Array) -> Array:
    """The principal value of the integral of `exp(t) / t` up to `x`."""
    return primitive("expi", x)


@elementwise
def spence(x: Array) -> Array:
    """The dilogarithm of `1 - x`."""
    # Reflection and inversion lead to a series in a logarithm under log(2).
    log = lax.log(x)
    u = xp.where(x < 0.5, -lax.log1p(-x), xp.where(x > 2, -lax.log1p(-1 / x), -log))
    terms = [1, *(b / math.factorial(2 * k + 1) for k, b in enumerate(BERNOULLI, 1))]
    series = u * (_polynomial(terms, u * u) - u / 4)
    below = math.pi**2 / 6 + xp.where(x == 0, 0, log * u) - series
    above = series - math.pi**2 / 6 + log * (xp.where(x == math.inf, 0, u) - log / 2)
    return xp.where(x < 0.5, below, xp.where(x > 2, above, series))


@functools.cache
def _weideman(count: int) -> tuple[float, list[float]]:
    """The scale and the coefficients of J. A. C. Weideman's rational series for `wofz` (1994)."""
    scale = math.sqrt(count / math.sqrt(2))
    angles = np.arange(1 - 2 * count, 2 * count) * (math.pi / (2 * count))
    squares = (scale * np.tan(angles / 2)) ** 2
    samples = [math.exp(-square) * (scale**2 + square) for square in squares.tolist()]
    cosines = np.cos(np.outer(np.arange(1, count + 1), angles))
    return scale, [math.fsum(row * samples) / (4 * count) for row in cosines]


def _upper_wofz(z: Array) -> Array:
    scale, terms = _weideman(40 if z.dtype.itemsize == 16 else 20)
    inverse = 1 / (scale - 1j * z)
    series = _polynomial(terms, 2 * scale * inverse - 1)
    return xp.where(xp.isinf(z), 0, inverse * (2 * series * inverse + 1 / math.sqrt(math.pi)))


def _as_complex(x: Array) -> Array:
    return lax.complex(x, xp.zeros_like(x))


@operation
def wofz(z: ArrayLike) -> Array:
    """Faddeeva's function, `exp(-z**2) * erfc(-1j * z)`."""

    def formula(z: Array) -> Array:
        upper = _upper_wofz(xp.where(z.imag < 0, -z, z))
        return xp.where(z.imag < 0, 2 * lax.exp(-z * z) - upper, upper)

    return evaluate("wofz", formula, promote("wofz", (z, 1j))[:1], INEXACT)


@elementwise
def dawsn(x: Array) -> Array:
    """`exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`."""
    return math.sqrt(math.pi) / 2 * xp.imag(_upper_wofz(_as_complex(x)))


@elementwise
def fresnel(x: Array) -> tuple[Array, Array]:
    """The integrals of the sine and of the cosine of `pi * t**2 / 2` from 0 to `x`."""
    phase = math.pi / 2 * x * x
    terms = [(-1) ** (k // 2) / (math.factorial(k) * (2 * k + 1)) for k in range(24)]
    near = x * phase * _polynomial(terms[1::2], phase**2), x * _polynomial(terms[::2], phase**2)
    # Through the error function of a complex argument, in terms of Faddeeva's function.
    along = math.sqrt(math.pi) / 2 * abs(x)
    spiral = lax.exp(1j * _as_complex(phase)) * _upper_wofz(lax.complex(along, along))
    far = xp.sign(x) * (0.5 + 0.5j) * (1 - xp.where(xp.isinf(phase), 0, spiral))
    return xp.where(abs(x) < 1, near[0], far.imag), xp.where(abs(x) < 1, near[1], far.real)


@elementwise
def sici(x: Array) -> tuple[Array, Array]:
    """The sine integral, and the real part of the cosine integral."""
    size = abs(x)
    terms = [(-1) ** (k // 2) / (math.factorial(k) * k) for k in range(1, 33)]
    sine = x * _polynomial(terms[::2], x * x)
    cosine = EULER + lax.log(size) + x * x * _polynomial(terms[1::2], x * x)
    # The continued fraction for exp1 on the imaginary axis.
    z = lax.complex(xp.zeros_like(x), size)
    rest = xp.zeros_like(z)
    for k in range(48 if x.dtype.itemsize == 8 else 12, 0, -1):
        rest = k * k / (z + (2 * k + 1) - rest)
    far = xp.where(xp.isinf(x), 0, lax.exp(-z) / (z + 1 - rest))
    return (
        xp.where(size < 4, sine, xp.sign(x) * (math.pi / 2 + far.imag)),
        xp.where(size < 4, cosine, -far.real),
    )


def _owens_integral(h: Array, a: Array) -> Array:
    """By Gauss-Legendre quadrature, for `a` up to 1, as far as the integrand counts."""
    count, reach = (28, 8.5) if a.dtype.itemsize == 8 else (14, 6)
    nodes, weights = (xp.asarray(x, a.dtype) for x in np.polynomial.legendre.leggauss(count))
    end = xp.where(h * a > reach, reach / h, a)
    spread = 1 + (end[..., None] * (nodes + 1) / 2) ** 2
    values = lax.exp(-0.5 * (h * h)[..., None] * spread) / spread
    return xp.sum(values * weights, -1) * end / (4 * math.pi)


@elementwise
def owens_t(h: Array, a: Array) -> Array:
    """Owen's T: the probability that two standard normals have `x > h` and `0 < y < a * x`."""
    h, slope = abs(h), abs(a)
    # A steep line is a shallow one with the axes exchanged.
    far = xp.where(xp.isinf(a), math.inf, h * slope)
    part = _owens_integral(xp.where(slope > 1, far, h), xp.where(slope > 1, 1 / slope, slope))
    near_tail, far_tail = ndtr(-h), ndtr(-far)
    size = xp.where(slope > 1, (near_tail + far_tail) / 2 - near_tail * far_tail - part, part)
    return xp.where(a < 0, -size, size)
