"""Keeping NaN, infinity and extreme scales from LAPACK, and giving NaN for a matrix that failed."""

import functools
import math

import numpy as np

from lowering.emit.emitter import Emitter, Ssa
from txpr.builder import bind
from txpr.compose import convert, select, signed_bits
from txpr.primitives.linalg.matrices import is_finite, per_matrix, triangle
from txpr.values import Value


def screened(emitter: Emitter, a: Ssa, lower: bool | None = None) -> list[Ssa]:
    """`a` with zeros for each matrix that is not finite, and a mask of those that are finite.

    With `lower`, only that triangle of `a` is kept.
    """

    def screen(a: Value) -> list[Value]:
        a = a if lower is None else triangle(a, lower)
        is_sound = bind("reduce_and", is_finite(a), axes=(a.ndim - 2, a.ndim - 1))
        return [select(per_matrix(is_sound, a), a, 0), is_sound]

    return emitter.expand(screen, a)


def within_reach(emitter: Emitter, a: Ssa, reach: int) -> list[Ssa]:
    """`a` with its largest magnitude within `2 ** ±reach`, and the power of two that undoes it."""
    return emitter.expand(lambda a: _scaled(a, _leading_power(a), reach), a)


def screened_within_reach(
    emitter: Emitter, a: Ssa, reach: int, lower: bool | None = None
) -> list[Ssa]:
    """`screened` and then `within_reach`, by one reduction: the matrices, the power, the mask."""

    def guard(a: Value) -> list[Value]:
        a = a if lower is None else triangle(a, lower)
        power = _leading_power(a)
        is_sound = power < math.inf
        a, excess = _scaled(a, power, reach)
        return [select(per_matrix(is_sound, a), a, 0), excess, is_sound]

    return emitter.expand(guard, a)


def _leading_power(a: Value) -> Value:
    """The greatest power of two in each matrix's real and imaginary parts. NaN has infinity."""
    parts = [bind("real", a), bind("imag", a)] if a.type.kind == "c" else [a]
    dtype, bits = parts[0].dtype, list(map(signed_bits, parts))
    of_exponent = np.array(math.inf, dtype).view(bits[0].dtype).item()
    exponents = functools.reduce(functools.partial(bind, "max"), (x & of_exponent for x in bits))
    greatest = bind("reduce_max", exponents, axes=(a.ndim - 2, a.ndim - 1))
    return bind("bitcast_convert_type", greatest, dtype=dtype)


def _scaled(a: Value, power: Value, reach: int) -> list[Value]:
    is_small = (power > 0) & (power < 2.0**-reach)
    is_large = (power < math.inf) & (power > 2.0**reach)
    excess = select(is_small, power * 2.0**reach, select(is_large, power * 2.0**-reach, 1))
    return [times(a, 1 / excess), excess]


def times(x: Value, factors: Value) -> Value:
    """`x` times a real factor for each matrix."""
    return x * per_matrix(convert(factors, x.dtype), x)


def nan_unless(is_sound: Value, *results: Value) -> list[Value]:
    return [select(per_matrix(is_sound, x), x, math.nan) for x in results]
