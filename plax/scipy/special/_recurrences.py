"""Functions that are found by a recurrence in their order."""

import math

from plax import lax
from plax import numpy as xp
from plax._array import Array, ArrayLike
from plax._entry import as_array, as_int
from plax._operation import operation
from plax._promotion import cast, common_shape
from plax.errors import ArgumentError
from plax.scipy._elementwise import inexact_arrays
from txpr.primitives.checks import check_kind
from txpr.types import INTEGER, accumulator

__all__ = ["bessel_jn", "sph_harm_y"]


@operation
def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """The Bessel functions of the first kind, of orders 0 to `v` along a new first axis.

    The recurrence starts at the order `n_iter`. Where that is too low for `z`, the result is NaN.
    """
    v, n_iter = as_int(v, "bessel_jn"), as_int(n_iter, "bessel_jn")
    if not 0 <= v < n_iter:
        raise ArgumentError(
            f"bessel_jn: v must be from 0 to under n_iter, got v={v} and n_iter={n_iter}."
        )
    (given,) = inexact_arrays("bessel_jn", z)
    x = cast(given, accumulator(given.dtype))
    eps = float(xp.finfo(x.dtype).eps)

    # Miller's algorithm, in ratios of neighbouring orders, which cannot overflow.
    def step(above: Array, order: Array) -> tuple[Array, Array]:
        divisor = 2 * order - x * above
        ratio = x / xp.where(divisor == 0, divisor + eps, divisor)
        return ratio, ratio

    orders = xp.arange(1, n_iter + 1, dtype=x.dtype)
    ratios = lax.scan(step, xp.zeros_like(x), orders, reverse=True)[1]
    values = xp.cumprod(xp.concatenate([xp.ones_like(x)[None], ratios]), 0)
    values /= 2 * xp.sum(values[::2], 0) - 1
    has_converged = (abs(x) < n_iter) & (abs(values[-1]) < math.sqrt(eps))
    return cast(xp.where(has_converged, values[: v + 1], math.nan), given.dtype)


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
        check_kind(name, whole._type, INTEGER, "n and m")
    theta, phi = (cast(x, accumulator(x.dtype)) for x in inexact_arrays(name, theta, phi))
    shape = common_shape(name, [n.shape, m.shape, theta.shape, phi.shape])
    order = abs(cast(m, theta.dtype))
    sine, cosine = lax.sin(theta), lax.cos(theta)

    # Normalised Legendre functions: along the diagonal to the order, then up in degree.
    value = result = xp.full(shape, 0.5 / math.sqrt(math.pi), theta.dtype)
    behind = xp.zeros_like(value)
    for degree in range(1, n_max + 1):
        factor = lax.sqrt((4 * degree**2 - 1) / (degree**2 - order**2))
        diagonal = -math.sqrt(1 + 0.5 / degree) * sine * value
        value, behind = (
            xp.where(degree <= order, diagonal, factor * (cosine * value - behind)),
            xp.where(degree <= order, 0, value / factor),
        )
        result = xp.where(n == degree, value, result)
    result = xp.where((m < 0) & (m % 2 == 1), -result, result)
    result = xp.where(n > n_max, math.nan, xp.where(order > n, 0, result))
    return result * lax.exp(1j * (cast(m, phi.dtype) * phi))
