"""The bits and the divisors of integers."""

from __future__ import annotations

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.dispatch import apply
from plax._core.operation import operation
from plax._core.promotion import align, cast, promote
from plax.numpy._builtin_ufuncs import as_ufunc
from plax.numpy._logic import where
from txpr.primitives.checks import check_kind
from txpr.types import INTEGER

__all__ = [
    "bitwise_and", "bitwise_count", "bitwise_invert", "bitwise_left_shift", "bitwise_not",
    "bitwise_or", "bitwise_right_shift", "bitwise_xor", "gcd", "invert", "lcm", "left_shift",
    "right_shift",
]  # fmt: skip


@as_ufunc
def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The bits that are set in both operands, as `x1 & x2` gives. It is a `ufunc`.

    Args:
        x1, x2: Integers or bools. They are broadcast together and promoted to one dtype.

    Returns:
        An array of that dtype. For bools, it is their logical `and`.
    """
    return apply("and", *align("bitwise_and", (x1, x2)))


@as_ufunc
def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The bits that are set in either operand, as `x1 | x2` gives. It is a `ufunc`.

    Args:
        x1, x2: Integers or bools. They are broadcast together and promoted to one dtype.

    Returns:
        An array of that dtype. For bools, it is their logical `or`.
    """
    return apply("or", *align("bitwise_or", (x1, x2)))


@as_ufunc
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The bits that are set in just one operand, as `x1 ^ x2` gives. It is a `ufunc`.

    Args:
        x1, x2: Integers or bools. They are broadcast together and promoted to one dtype.

    Returns:
        An array of that dtype. For bools, it is true where they differ.
    """
    return apply("xor", *align("bitwise_xor", (x1, x2)))


@operation
def invert(x: ArrayLike, /) -> Array:
    """Flip every bit, as `~x` does.

    Args:
        x: Integers or bools.

    Returns:
        An array with the shape and dtype of `x`: `-x - 1` for signed integers, and `not x` for
        bools.
    """
    return apply("not", *promote("invert", (x,)))


@operation
def left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Shift the bits of integers to the left, as `x1 << x2` does.

    Args:
        x1: The integers to shift.
        x2: By how many places. The two are broadcast together and promoted to one integer dtype.

    Returns:
        The shifted integers, without the bits that leave the dtype. A count that is negative, or at
        least the width of the dtype, gives 0.
    """
    return apply("shift_left", *align("left_shift", (x1, x2), "i"))


@operation
def right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Shift the bits of integers to the right, as `x1 >> x2` does.

    Args:
        x1: The integers to shift. Signed ones keep their sign.
        x2: By how many places. The two are broadcast together and promoted to one integer dtype.

    Returns:
        `x1 // 2**x2`. A count that is negative, or at least the width of the dtype, gives 0, or -1
        where `x1` is negative.
    """
    x, y = align("right_shift", (x1, x2), "i")
    return apply("shift_right_arithmetic" if x.type.kind == "i" else "shift_right_logical", x, y)


@operation
def bitwise_count(x: ArrayLike, /) -> Array:
    """Count the bits that are set in the absolute value of each element.

    Args:
        x: Integers or bools.

    Returns:
        The counts, as uint8 in the shape of `x`.

    Examples:
        >>> import plax.numpy as np
        >>> np.bitwise_count(np.array([0, 7, -7, 8]))
        Array([0, 3, 3, 1], dtype=uint8)
    """
    return cast(lax.population_count(abs(*_integers("bitwise_count", x))), np.dtype(np.uint8))


def _euclid(x: Array, y: Array) -> Array:
    """The greatest common divisor up to its sign, by Euclid's algorithm."""

    def step(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        x, y = pair
        return where(y == 0, x, y), x % y

    divisor: Array = lax.while_loop(lambda pair: pair[1].any(), step, (x, y))[0]
    return divisor


def _integers(name: str, *operands: ArrayLike) -> list[Array]:
    """The operands in one integer dtype and one shape."""
    arrays = align(name, operands, "i")
    check_kind(name, arrays[0].type, INTEGER, "each operand")
    return arrays


@operation
def gcd(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The greatest common divisor of each pair of integers.

    Args:
        x1, x2: Integers of either sign. They are broadcast together and promoted to one dtype.

    Returns:
        The divisors of the absolute values. That of 0 and 0 is 0.
    """
    return abs(_euclid(*_integers("gcd", x1, x2)))


@operation
def lcm(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The least common multiple of each pair of integers.

    Args:
        x1, x2: Integers of either sign. They are broadcast together and promoted to one dtype.

    Returns:
        The multiples of the absolute values, which wrap on overflow, or 0 where either is 0.
    """
    x, y = _integers("lcm", x1, x2)
    return abs(x) * abs(y // gcd(x, y))


bitwise_invert = bitwise_not = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
