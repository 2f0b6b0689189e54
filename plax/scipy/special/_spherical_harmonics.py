"""Spherical harmonics, from a recurrence for the associated Legendre functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plax import lax
from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.operation import operation
from plax._core.promotion import cast, common_shape
from plax._core.static_arguments import as_int
from plax.errors import ArgumentError
from plax.scipy._elementwise import widened
from txpr.primitives.checks import check_kind
from txpr.types import F64, INTEGER

__all__ = ["sph_harm_y"]

# Up to this degree the recurrence is unrolled, and single precision is enough.
_UNROLLED_DEGREES = 12


def _legendre(n: Array, m: Array, theta: Array, n_max: int) -> Array:
    """The associated Legendre function `P(n, m)` of `cos(theta)`, normalised over the sphere.

    It climbs the diagonal to the order `m`, and then goes up in the degree `k`:

        P(k, k) = -sqrt(1 + 1 / (2 k)) sin(theta) P(k - 1, k - 1)
        P(k, m) = a(k) (cos(theta) P(k - 1, m) - P(k - 2, m) / a(k - 1))

    where `a(k) = sqrt((4 k**2 - 1) / (k**2 - m**2))`. Below, `p` is `P(k, m)`, and `q` is the last
    term of the next step, `P(k - 1, m) / a(k)`.
    """
    # The functions depend only on the cosine, so the angle's sign must not count.
    sine, cosine = lax.sin(theta), lax.cos(theta)
    sine = xp.where(sine < 0, -sine, sine)

    def next_degree(k: Any, p: Array, q: Array) -> tuple[Array, Array]:
        a = lax.sqrt((4 * k**2 - 1) / (k**2 - m**2))
        diagonal = -((1 + 0.5 / k) ** 0.5) * sine * p
        return xp.where(k <= m, diagonal, a * (cosine * p - q)), xp.where(k <= m, 0, p / a)

    p = result = xp.full_like(theta, 0.5 / math.sqrt(math.pi))
    q = zeros = xp.zeros_like(theta)
    if n_max <= _UNROLLED_DEGREES:
        for k in range(1, n_max + 1):
            p, q = next_degree(k, p, q)
            result = xp.where(n == k, p, result)
        return result

    def step(carry: tuple[Array, ...], k: Array) -> tuple[tuple[Array, ...], None]:
        # The diagonal may underflow and the degrees after it recover, so a scale is kept apart.
        result, log_scale, p, q = carry
        p, q = next_degree(k, p, q)
        size = lax.stop_gradient(abs(p) + abs(q))
        size = xp.where(size > 1e-100, size, 1)
        result = xp.where(n == k, p * lax.exp(log_scale), result)
        return (result, log_scale + lax.log(size), p / size, q / size), None

    degrees = xp.arange(1, n_max + 1, dtype=theta.dtype)
    carry: tuple[Array, ...] = lax.scan(step, (result, zeros, p, q), degrees)[0]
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
    """The spherical harmonic of degree `n` and order `m`.

    The harmonics are orthonormal over the sphere, and have the Condon-Shortley phase.

    Args:
        n: The degrees, which are integers from 0 up.
        m: The orders, which are integers. One beyond `-n` to `n` gives 0.
        theta: The polar angle, from 0 to pi.
        phi: The azimuth.
        diff_n: Must be None or 0. For derivatives by the angles, use `plax.jvp` or `plax.jacfwd`.
        n_max: A Python int that bounds the degrees. None takes their maximum, and so does not work
            for a traced `n`.

    Returns:
        Complex values, in the shape to which the first four arguments broadcast. They are NaN for a
        degree above `n_max`.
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
