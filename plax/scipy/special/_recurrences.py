"""Functions that are found by a recurrence in their order."""

import math
from typing import Any

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_int
from plax._core.operation import operation
from plax._core.promotion import cast, common_shape
from plax._transforms.custom.jvp import custom_jvp
from plax.errors import ArgumentError
from plax.scipy._elementwise import in_double, inexact_arrays, polynomial, widened
from txpr.primitives.checks import check_kind
from txpr.types import F64, INTEGER

__all__ = ["bessel_jn", "sph_harm_y"]


# From here up, Hankel's asymptotic series is exact in double precision.
_FAR = 25
_UNROLLED_DEGREES = 12


def _hankel(order: int, x: Array) -> Array:
    """The Bessel function of order 0 or 1, far above zero."""
    terms = [1.0]
    for k in range(1, 20):
        terms.append(terms[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
    even, odd = (polynomial(terms[i::2], -1 / (x * x)) for i in (0, 1))
    # The phase is shifted by these sums, as subtracting from a huge `x` would round.
    sine, cosine = lax.sin(x), lax.cos(x)
    along, across = (sine - cosine, -sine - cosine) if order else (cosine + sine, sine - cosine)
    return (even * along - odd / x * across) / (math.sqrt(math.pi) * lax.sqrt(x))


def _upwards(x: Array, last: int) -> Array:
    """The recurrence is stable in this direction for orders under `x`."""

    def step(pair: tuple[Array, Array], order: Array) -> tuple[tuple[Array, Array], Array]:
        return (pair[1], 2 * order / x * pair[1] - pair[0]), pair[0]

    orders = xp.arange(1, last + 2, dtype=x.dtype)
    values: Array = lax.scan(step, (_hankel(0, x), _hankel(1, x)), orders)[1]
    return values


def _downwards(x: Array, last: int, reach: int) -> Array:
    """Miller's algorithm for `x` up to `reach`, in ratios of orders, which cannot overflow."""

    def step(carry: tuple[Array, Array], order: Array) -> tuple[tuple[Array, Array], Array]:
        # `evens` is the sum over the even orders from here up, in units of the order below.
        above, evens = carry
        divisor = 2 * order - x * above
        ratio = x / xp.where(divisor == 0, 1e-16, divisor)
        return (ratio, ratio * xp.where(order % 2 == 0, evens + 1, evens)), ratio

    start = reach + 10 + math.ceil(12 * reach ** (1 / 3))
    zeros, orders = xp.zeros_like(x), xp.arange(1, start + 1, dtype=x.dtype)
    (_, evens), ratios = lax.scan(step, (zeros, zeros), orders, reverse=True)
    return xp.cumprod(xp.concatenate([1 / (1 + 2 * evens[None]), ratios[:last]]), 0)


def _by_order(x: Array, last: int) -> Array:
    size, reach = abs(x), max(last, _FAR)
    values = xp.where(size > reach, _upwards(size, last), _downwards(size, last, reach))
    is_odd = xp.expand_dims(xp.arange(last + 1) % 2 == 1, tuple(range(1, values.ndim)))
    return xp.where(size == math.inf, 0, xp.where(is_odd & (x < 0), -values, values))


_bessel_j = custom_jvp(_by_order, nondiff_argnums=(1,))


@_bessel_j.defjvp
def _bessel_j_jvp(last: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The ratios have poles at the roots, where their own derivatives would cancel.
    values = _bessel_j(*primals, last + 1)
    below = xp.concatenate([-values[1:2], values[:last]])
    return values[:-1], 0.5 * (below - values[1:]) * tangents[0]


@operation
def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of the first kind, of orders 0 to `v` along a new first axis.

    They are accurate for any `z`, whatever `n_iter` is.
    """
    v = as_int(v, "bessel_jn")
    if v < 0:
        raise ArgumentError(f"bessel_jn: v must not be negative, got {v}.")
    (x,) = inexact_arrays("bessel_jn", z)
    return in_double(lambda x: _bessel_j(x, v), x)


def _legendre(n: Array, order: Array, theta: Array, n_max: int) -> Array:
    """Normalised Legendre functions: along the diagonal to the order, then up in degree."""
    # They know only the cosine, so the angle's sign does not count.
    sine, cosine = lax.sin(theta), lax.cos(theta)
    sine = xp.where(sine < 0, -sine, sine)

    def advanced(degree: Any, value: Array, behind: Array) -> tuple[Array, Array]:
        factor = lax.sqrt((4 * degree**2 - 1) / (degree**2 - order**2))
        diagonal = -((1 + 0.5 / degree) ** 0.5) * sine * value
        return (
            xp.where(degree <= order, diagonal, factor * (cosine * value - behind)),
            xp.where(degree <= order, 0, value / factor),
        )

    value = result = xp.full_like(theta, 0.5 / math.sqrt(math.pi))
    behind = zeros = xp.zeros_like(theta)
    if n_max <= _UNROLLED_DEGREES:
        for degree in range(1, n_max + 1):
            value, behind = advanced(degree, value, behind)
            result = xp.where(n == degree, value, result)
        return result

    def step(carry: tuple[Array, ...], degree: Array) -> tuple[tuple[Array, ...], None]:
        # The diagonal may underflow and the degrees after it recover, so a scale is kept apart.
        result, log_scale, *pair = carry
        value, behind = advanced(degree, *pair)
        size = lax.stop_gradient(abs(value) + abs(behind))
        size = xp.where(size > 1e-100, size, 1)
        result = xp.where(n == degree, value * lax.exp(log_scale), result)
        return (result, log_scale + lax.log(size), value / size, behind / size), None

    degrees = xp.arange(1, n_max + 1, dtype=theta.dtype)
    carry: tuple[Array, ...] = lax.scan(step, (result, zeros, value, behind), degrees)[0]
    return carry[0]


@operation
def sph_harm_y(
    n: ArrayLike,
    m: ArrayLike,
    theta: ArrayLike,
    phi: ArrayLike,
    diff_n: int | None = None,
    n_max: int | None = None,
) -> Array:
    """The spherical harmonic of degree `n` and order `m`, at the polar angle `theta`.

    If `n` is traced, `n_max` must bound it. Greater degrees give NaN.
    """
    name = "sph_harm_y"
    if diff_n:
        raise ArgumentError(f"{name}: diff_n is not supported.\nUse plax.jvp or plax.jacfwd.")
    n_max = as_int(xp.max(n, initial=0) if n_max is None else n_max, f"{name}: n_max")
    n, m = as_array(n, name), as_array(m, name)
    for whole in (n, m):
        check_kind(name, whole.type, INTEGER, "n and m")
    theta, phi = widened(name, theta, phi)[0]
    shape = common_shape(name, [n.shape, m.shape, theta.shape, phi.shape])
    dtype = np.promote_types(theta.dtype, np.complex64)
    if n_max > _UNROLLED_DEGREES:  # where single precision no longer suffices
        theta, phi = cast(theta, F64), cast(phi, F64)
    order = abs(cast(m, theta.dtype))
    result = _legendre(n, order, xp.broadcast_to(theta, shape), n_max)
    result = xp.where((m < 0) & (m % 2 == 1), -result, result)
    result = xp.where(n > n_max, math.nan, xp.where(order > n, 0, result))
    return cast(result * lax.exp(1j * (cast(m, phi.dtype) * phi)), dtype)
