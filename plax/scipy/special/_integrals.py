"""The exponential, sine and cosine integrals, the dilogarithm, and Owen's T."""

import math

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array
from plax._transforms.custom.jvp import custom_jvp
from plax.scipy._elementwise import elementwise, elementwise_in_double, polynomial, primitive
from plax.scipy.special._normal import ndtr
from txpr.primitives.special.series import BERNOULLI, EULER

__all__ = ["exp1", "expi", "expn", "owens_t", "sici", "spence"]


@elementwise
def expn(n: Array, x: Array) -> Array:
    """The generalised exponential integral E_n: that of `exp(-x * t) / t**n` over `t` from 1 up.

    Args:
        n: The order, a whole number from 0 up. There is no derivative by it.
        x: Numbers from 0 up.

    Returns:
        The integral, or NaN for an argument out of range. At 0 it is `1 / (n - 1)`, or inf if `n`
        is under 2.
    """
    return primitive("expn", n, x)


@elementwise
def exp1(x: Array) -> Array:
    """The exponential integral E_1: that of `exp(-t) / t` from `x` up.

    Args:
        x: The lower limit, a real number from 0 up.

    Returns:
        `expn(1, x)`, which is inf at 0 and NaN below it.
    """
    return primitive("expn", 1, x)


@elementwise
def expi(x: Array) -> Array:
    """The exponential integral Ei: the principal value of that of `exp(t) / t` from -inf to `x`.

    Args:
        x: The upper limit, a real number.

    Returns:
        The integral, which is -inf at 0, and `-exp1(-x)` below it.
    """
    return primitive("expi", x)


@elementwise
def spence(x: Array) -> Array:
    """Spence's function: the integral of `log(t) / (1 - t)` from 1 to `x`.

    Args:
        x: The upper limit, a real number from 0 up.

    Returns:
        The dilogarithm of `1 - x`: `pi**2 / 6` at 0, 0 at 1, and NaN for a negative `x`.
    """
    # Reflection and inversion lead to a series in a logarithm under log(2).
    log = lax.log(x)
    u = xp.where(x < 0.5, -lax.log1p(-x), xp.where(x > 2, -lax.log1p(-1 / x), -log))
    terms = [1, *(b / math.factorial(2 * k + 1) for k, b in enumerate(BERNOULLI, 1))]
    series = u * (polynomial(terms, u * u) - u / 4)
    below = math.pi**2 / 6 + xp.where(x == 0, 0, log * u) - series
    above = series - math.pi**2 / 6 + log * (xp.where(x == math.inf, 0, u) - log / 2)
    return xp.where(x < 0.5, below, xp.where(x > 2, above, series))


@custom_jvp
def _sici(x: Array) -> tuple[Array, Array]:
    """By Taylor series below 4, and above it from `exp1(ix) = -Ci(x) + i (Si(x) - pi / 2)`."""
    size = abs(x)
    terms = [(-1) ** (k // 2) / (math.factorial(k) * k) for k in range(1, 33)]
    sine = x * polynomial(terms[::2], x * x)
    cosine = EULER + lax.log(size) + x * x * polynomial(terms[1::2], x * x)
    # The continued fraction for exp1 on the imaginary axis.
    z = lax.complex(xp.zeros_like(x), size)

    def level(rest: Array, k: Array) -> tuple[Array, None]:
        return k * k / (z + (2 * k + 1) - rest), None

    rest, _ = lax.scan(level, xp.zeros_like(z), xp.arange(48, 0, -1, dtype=x.dtype))
    far = xp.where(xp.isinf(x), 0, lax.exp(-z) / (z + 1 - rest))
    return (
        xp.where(size < 4, sine, xp.sign(x) * (math.pi / 2 + far.imag)),
        xp.where(size < 4, cosine, xp.where(x == -math.inf, math.nan, -far.real)),
    )


@_sici.defjvp
def _sici_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (x,), (dx,) = primals, tangents
    near = polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(9)], x * x)
    angle = xp.where(xp.isinf(x), 0, x)
    return _sici(x), (dx * xp.where(abs(x) < 1, near, lax.sin(angle) / x), dx * lax.cos(angle) / x)


@elementwise_in_double
def sici(x: Array) -> tuple[Array, Array]:
    """The sine integral Si and the cosine integral Ci.

    Args:
        x: Real numbers.

    Returns:
        `(si, ci)`: the integral of `sin(t) / t` from 0 to `x`, and minus that of `cos(t) / t` from
        `abs(x)` up. For a negative `x`, that is the real part of Ci.
    """
    integrals: tuple[Array, Array] = _sici(x)
    return integrals


def _owens_integral(h: Array, a: Array) -> Array:
    """Owen's T for `a` up to 1, by Gauss-Legendre quadrature over where the integrand matters."""
    count, reach = (28, 8.5) if a.dtype.itemsize == 8 else (14, 6)
    nodes, weights = (xp.asarray(x, a.dtype) for x in np.polynomial.legendre.leggauss(count))
    end = xp.where(h * a > reach, reach / h, a)
    one_plus_t2 = 1 + (end[..., None] * (nodes + 1) / 2) ** 2
    values = lax.exp(-0.5 * (h * h)[..., None] * one_plus_t2) / one_plus_t2
    return xp.sum(values * weights, -1) * end / (4 * math.pi)


@elementwise
def owens_t(h: Array, a: Array) -> Array:
    """Owen's T function, which gives probabilities of the bivariate normal distribution.

    It is the integral of `exp(-h**2 * (1 + t**2) / 2) / (1 + t**2) / (2 * pi)` from 0 to `a`.

    Args:
        h: Real numbers, whose sign makes no difference.
        a: The upper limit, which may be infinite. The result has its sign.

    Returns:
        For positive arguments, the probability that two independent standard normal draws have
        `x > h` and `0 < y < a * x`.
    """
    # Beyond 40 the result underflows.
    h, slope = xp.minimum(abs(h), 40), xp.where(a < 0, -a, a)
    # A steep line is a shallow one with the axes exchanged.
    far = xp.where(xp.isinf(a) | (h * slope > 40), 40, h * slope)
    part = _owens_integral(xp.where(slope > 1, far, h), xp.where(slope > 1, 1 / slope, slope))
    near_tail, far_tail = ndtr(-h), ndtr(-far)
    size = xp.where(slope > 1, (near_tail + far_tail) / 2 - near_tail * far_tail - part, part)
    return xp.where(a < 0, -size, size)
