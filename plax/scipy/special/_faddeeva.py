"""The error function of a complex argument, in Faddeeva's form, and what is made of it."""

from __future__ import annotations

import math

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import promote
from plax.scipy._elementwise import (
    elementwise_in_double,
    elementwise_or_complex,
    evaluate,
    in_double,
    polynomial,
    primitive,
    with_slope_of,
)
from txpr.primitives.special.normal import weideman
from txpr.types import INEXACT

__all__ = ["dawsn", "erfcx", "fresnel", "wofz"]

_ROOT_PI = math.sqrt(math.pi)


def _gaussian(z: Array) -> Array:
    """`exp(-z**2)`."""
    x, y = z.real, z.imag
    size, angle = lax.exp((y - x) * (y + x)), -2 * x * y
    cosine, sine = size * lax.cos(angle), size * lax.sin(angle)
    is_real = (angle == 0) & xp.isinf(size) | (x == 0) & xp.isinf(y)
    result = lax.complex(xp.where(is_real, size, cosine), xp.where(is_real, 0, sine))
    return xp.where(size == 0, 0, result)


def _upper_wofz(z: Array) -> Array:
    """Faddeeva's `w(z)` in the upper half plane, in double precision.

    Near the origin it is Weideman's rational series (1994),
    `2 p(Z) / (L - iz)**2 + 1 / (sqrt(pi) (L - iz))`, for a polynomial `p` in
    `Z = (L + iz) / (L - iz)`.
    """
    L, a = weideman(40)  # noqa: N806
    inverse = 1 / (L - 1j * z)
    near = inverse * (2 * polynomial(a, 2 * L * inverse - 1) * inverse + 1 / _ROOT_PI)
    # Beside the real axis the real part is far below that series' error. Dawson's function, from
    # the imaginary part, gives it: w(z) is exp(-z**2) + 2j * dawsn(z) / sqrt(pi).
    x, y, gaussian = z.real, z.imag, _gaussian(z)
    slope = 2 / _ROOT_PI - 2 * x * (near.imag - gaussian.imag)
    is_near_axis = y < 1e-6
    real = gaussian.real - y * slope
    near = xp.where(
        is_near_axis,
        lax.complex(with_slope_of(lax.stop_gradient(real), near.real), near.imag),
        near,
    )
    # The asymptotic series, which keeps each part's own digits.
    inverse = 1 / z
    terms = [math.prod(range(1, 2 * k, 2)) / 2**k / _ROOT_PI for k in range(18)]
    far = 1j * inverse * polynomial(terms, inverse * inverse) + xp.where(is_near_axis, gaussian, 0)
    return xp.where(xp.isinf(z), 0, xp.where(abs(z) < 8, near, far))


def _wofz(z: Array) -> Array:
    """`w(z)` in the whole plane, by `w(z) = 2 exp(-z**2) - w(-z)`."""
    upper = _upper_wofz(xp.where(z.imag < 0, -z, z))
    gaussian = _gaussian(z)
    return xp.where(z.imag < 0, gaussian + gaussian - upper, upper)


@operation
def wofz(z: ArrayLike) -> Array:
    """Faddeeva's function, `exp(-z**2) * erfc(-1j * z)`, whose real part gives the Voigt profile.

    Args:
        z: Real or complex numbers.

    Returns:
        Complex values, even for a real `z`. They overflow far down in the lower half plane.
    """
    return evaluate("wofz", _wofz, promote("wofz", (z, 1j))[:1], INEXACT, needs_double=True)


@elementwise_or_complex
def erfcx(x: Array) -> Array:
    """The scaled complementary error function, `exp(x**2) * erfc(x)`.

    Args:
        x: Real or complex numbers.

    Returns:
        Values that fall as `1 / (x * sqrt(pi))` where `erfc` underflows. They overflow for a very
        negative `x`.
    """
    if x.type.kind == "c":
        return in_double(lambda z: _wofz(lax.complex(-z.imag, z.real)), x)
    return primitive("erfcx", x)


@elementwise_in_double
def dawsn(x: Array) -> Array:
    """Dawson's integral: `exp(-x**2)` times the integral of `exp(t**2)` from 0 to `x`.

    Args:
        x: Real numbers.

    Returns:
        An odd function of `x`, which peaks at about 0.54 and then falls as `1 / (2 * x)`.
    """
    return _ROOT_PI / 2 * xp.imag(_upper_wofz(lax.complex(x, xp.zeros_like(x))))


def _square_mod_4(x: Array) -> Array:
    """`x**2`, less a multiple of 4, from products that are exact."""
    high = lax.reduce_precision(lax.stop_gradient(x), 11, 25)
    low = x - high
    return sum((part - 4 * xp.round(part / 4) for part in (high * high, 2 * high * low)), low * low)


@elementwise_in_double
def fresnel(x: Array) -> tuple[Array, Array]:
    """The Fresnel integrals, of `sin(pi * t**2 / 2)` and of `cos(pi * t**2 / 2)` from 0 to `x`.

    Args:
        x: The upper limit, a real number.

    Returns:
        `(S, C)`: the integral of the sine, then that of the cosine. Both are odd, and tend to 1/2.
    """
    phase = math.pi / 2 * x * x
    terms = [(-1) ** (k // 2) / (math.factorial(k) * (2 * k + 1)) for k in range(24)]
    near = x * phase * polynomial(terms[1::2], phase**2), x * polynomial(terms[::2], phase**2)
    # C + iS = (1 + i) / 2 (1 - exp(i pi x**2 / 2) w(u + iu)), with u = sqrt(pi) x / 2.
    u, angle = _ROOT_PI / 2 * abs(x), math.pi / 2 * _square_mod_4(x)
    spiral = lax.complex(lax.cos(angle), lax.sin(angle)) * _upper_wofz(lax.complex(u, u))
    far = xp.sign(x) * (0.5 + 0.5j) * (1 - xp.where(xp.isinf(phase), 0, spiral))
    return xp.where(abs(x) < 1, near[0], far.imag), xp.where(abs(x) < 1, near[1], far.real)
