"""Functions that are defined by a series, and the Bernoulli numbers."""

import math
from fractions import Fraction

from plax import numpy as xp
from plax._array import Array, ArrayLike
from plax._entry import as_int
from plax._operation import operation
from plax.errors import ArgumentError
from plax.scipy._elementwise import elementwise, evaluate, primitive

__all__ = ["bernoulli", "hyp1f1", "hyp2f1", "zeta"]

# Later Bernoulli numbers overflow float64.
_LAST_FINITE = 258


@operation
def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """The sum of `(q + k) ** -x` over k from 0, where `q` is 1 by default. NaN for `x` under 1."""
    return evaluate("zeta", lambda x, q: primitive("zeta", x, q), (x, 1 if q is None else q))


@elementwise
def hyp1f1(a: Array, b: Array, x: Array) -> Array:
    """Kummer's function. Where it oscillates its series loses digits, and at last gives NaN."""
    return primitive("hyp1f1", a, b, x)


@elementwise
def hyp2f1(a: Array, b: Array, c: Array, x: Array) -> Array:
    """Gauss's function, by its series: slow near 1, and NaN very near it or far below -1000."""
    return primitive("hyp2f1", a, b, c, x)


@operation
def bernoulli(n: int) -> Array:
    """The Bernoulli numbers up to the `n`th, of which the first after 1 is -1/2."""
    n = as_int(n, "bernoulli")
    if n < 0:
        raise ArgumentError(f"bernoulli: n must not be negative, got {n}.")
    exact = [Fraction(1)]
    for m in range(1, min(n, _LAST_FINITE) + 1):
        exact.append(-sum(math.comb(m + 1, k) * b for k, b in enumerate(exact)) / Fraction(m + 1))
    beyond = [(-math.inf, 0, math.inf, 0)[m % 4] for m in range(len(exact), n + 1)]
    return xp.array([*map(float, exact), *beyond])
