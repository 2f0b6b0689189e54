"""Modified Bessel functions of the first kind, of which NumPy has one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import cast, promote
from plax._transforms.custom.jvp import custom_jvp
from plax.numpy._arithmetic import sign
from plax.numpy._logic import isinf, where
from txpr.primitives.checks import check_kind
from txpr.types import FLOAT, accumulator

__all__ = ["i0"]


def _unscaled(scaled: Array, x: Array) -> Array:
    """`scaled * exp(abs(x))`, which undoes the scaling of `bessel_i0e` and `bessel_i1e`."""
    # In halves, as exp overflows before the result does. The kink matches that of `scaled`.
    half = lax.exp(0.5 * x * sign(x))
    return scaled * half * half


def bessel_i1(x: Array) -> Array:
    """The function of order 1, which is the derivative of `i0`."""
    return where(isinf(x), x, _unscaled(lax.bessel_i1e(x), x))


@custom_jvp
def _bessel_i0(x: Array) -> Array:
    return where(isinf(x), math.inf, _unscaled(lax.bessel_i0e(x), x))


@_bessel_i0.defjvp
def _bessel_i0_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    # Near zero the slopes of the two factors cancel.
    return _bessel_i0(*primals), tangents[0] * bessel_i1(*primals)


@operation
def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0.

    Args:
        x: Real numbers. Integers and bools are converted to floats.

    Returns:
        Floats from 1 up, in the shape of `x`. They grow almost as `exp(abs(x))` does;
        `plax.scipy.special.i0e` divides by that, and does not overflow.
    """
    (x,) = promote("i0", (x,), "f")
    check_kind("i0", x.type, FLOAT)
    return cast(_bessel_i0(cast(x, accumulator(x.dtype))), x.dtype, x.weak_type)
