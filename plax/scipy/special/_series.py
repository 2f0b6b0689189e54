"""Functions that are defined by a series, and the Bernoulli numbers."""

import math
from fractions import Fraction

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_int
from plax._core.operation import operation
from plax._core.trace import current_trace
from plax._transforms.jit.jit import jit
from plax.errors import ArgumentError
from plax.scipy._elementwise import elementwise, evaluate, primitive

__all__ = ["bernoulli", "hyp1f1", "hyp2f1", "zeta"]

# Later Bernoulli numbers overflow float64.
_LAST_FINITE = 258

_compiled = jit(primitive, static_argnums=0)


@operation
def zeta(x: ArrayLike, q: ArrayLike | None = None) -> Array:
    """The sum of `(q + k) ** -x` over k from 0, where `q` is 1 by default. NaN for `x` under 1."""
    return evaluate("zeta", lambda x, q: primitive("zeta", x, q), (x, 1 if q is None else q))


def _hypergeometric(name: str, *operands: Array) -> Array:
    # Large parameters take thousands of steps, which are quicker to compile than to interpret.
    is_long = current_trace() is None and any(xp.any(abs(x) > 100) for x in operands[:-1])
    result: Array = (_compiled if is_long else primitive)(name, *operands)
    return result


@elementwise
def hyp1f1(a: Array, b: Array, x: Array) -> Array:
    """Kummer's function. NaN where huge parameters leave its methods without enough digits."""
    return _hypergeometric("hyp1f1", a, b, x)


@elementwise
def hyp2f1(a: Array, b: Array, c: Array, x: Array) -> Array:
    """Gauss's function. NaN where huge parameters leave its methods without enough digits."""
    return _hypergeometric("hyp2f1", a, b, c, x)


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
