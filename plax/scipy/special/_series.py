"""The zeta and hypergeometric functions, which are defined by series, and the Bernoulli numbers."""

from __future__ import annotations

import math
from fractions import Fraction

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.static_arguments import as_int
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
    """Hurwitz's zeta function: the sum of `(q + k) ** -x` over `k` from 0 up.

    Args:
        x: The exponent, above 1.
        q: The offset. None means 1, which gives Riemann's function. It may be negative only if `x`
            is a whole number.

    Returns:
        The sum. It is inf where `x` is 1, and NaN below that: the function is not continued there.
    """
    return evaluate("zeta", lambda x, q: primitive("zeta", x, q), (x, 1 if q is None else q))


def _hypergeometric(name: str, *operands: Array) -> Array:
    # Large parameters take thousands of steps, which are quicker to compile than to interpret.
    is_long = current_trace() is None and any(xp.any(abs(x) > 100) for x in operands[:-1])
    result: Array = (_compiled if is_long else primitive)(name, *operands)
    return result


@elementwise
def hyp1f1(a: Array, b: Array, x: Array) -> Array:
    """Kummer's confluent hypergeometric function, 1F1.

    It is the sum of `poch(a, k) / poch(b, k) * x**k / k!` over `k` from 0 up.

    Args:
        a: The parameter of the numerator.
        b: The parameter of the denominator. The function has poles at 0 and the negative integers.
        x: Real numbers.

    Returns:
        The function's value, with derivatives by every argument. It is NaN where huge parameters
        leave too few correct digits.
    """
    return _hypergeometric("hyp1f1", a, b, x)


@elementwise
def hyp2f1(a: Array, b: Array, c: Array, x: Array) -> Array:
    """Gauss's hypergeometric function, 2F1.

    It is the sum of `poch(a, k) * poch(b, k) / poch(c, k) * x**k / k!` over `k` from 0 up.

    Args:
        a, b: The parameters of the numerator, in either order.
        c: The parameter of the denominator. The function has poles at 0 and the negative integers.
        x: Real numbers up to 1. Below -1 the sum is continued analytically. Above 1 the result is
            inf, unless the series ends and so is a polynomial.

    Returns:
        The function's value, with derivatives by every argument. It is NaN where huge parameters
        leave too few correct digits.
    """
    return _hypergeometric("hyp2f1", a, b, c, x)


@operation
def bernoulli(n: int) -> Array:
    """The Bernoulli numbers, from B_0 to B_n, with the convention that B_1 is -1/2.

    Args:
        n: The last index, a Python int from 0 up.

    Returns:
        A vector of `n + 1` numbers in the default floating dtype. Float32 overflows from B_66 on.

    Examples:
        >>> from plax.scipy import special
        >>> print((30 * special.bernoulli(4)).round())
        [ 30. -15.   5.   0.  -1.]
    """
    n = as_int(n, "bernoulli")
    if n < 0:
        raise ArgumentError(f"bernoulli: n must not be negative, got {n}.")
    exact = [Fraction(1)]
    for m in range(1, min(n, _LAST_FINITE) + 1):
        exact.append(-sum(math.comb(m + 1, k) * b for k, b in enumerate(exact)) / Fraction(m + 1))
    beyond = [(-math.inf, 0, math.inf, 0)[m % 4] for m in range(len(exact), n + 1)]
    return xp.array([*map(float, exact), *beyond])
