"""Divisors and bits of integers."""

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.operation import operation
from plax._core.promotion import align, cast
from plax.numpy._logic import where
from txpr.primitives.checks import check_kind
from txpr.types import INTEGER

__all__ = ["bitwise_count", "gcd", "lcm"]


def _euclid(x: Array, y: Array) -> Array:
    def step(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        x, y = pair
        return where(y == 0, x, y), x % y

    divisor: Array = lax.while_loop(lambda pair: pair[1].any(), step, (x, y))[0]
    return divisor


def _integers(name: str, *operands: ArrayLike) -> list[Array]:
    arrays = align(name, operands, "i")
    check_kind(name, arrays[0].type, INTEGER, "each operand")
    return arrays


@operation
def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor."""
    return abs(_euclid(*_integers("gcd", x1, x2)))


@operation
def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple."""
    x, y = _integers("lcm", x1, x2)
    return abs(x) * abs(y // gcd(x, y))


@operation
def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of bits that are set in the absolute value, as uint8."""
    return cast(lax.population_count(abs(*_integers("bitwise_count", x))), np.dtype(np.uint8))
