"""Functions that StableHLO lacks. For those with a base, its powers come out exactly."""

import math
from collections.abc import Callable

import numpy as np

from lowering.emit.emitter import LOWERING_RULES, Emitter, LoweringRule, Ssa
from txpr.builder import bind
from txpr.compose import convert, select, signed_bits
from txpr.tape import Op
from txpr.types import FLOAT, accumulator
from txpr.values import Literal, Value


def _exp2(x: Value) -> Value:
    limits = np.finfo(x.dtype)
    # Two factors reach every result, from zero to infinity.
    low, high = (Literal(x.type, 2 * limit) for limit in (limits.minexp, limits.maxexp - 1))
    limited = select(x < low, low, select(x > high, high, x))
    whole = bind("round", limited, ties="even")
    exponent = convert(whole, np.dtype(f"i{x.dtype.itemsize}"))
    half = bind("shift_right_arithmetic", exponent, Literal(exponent.type, 1))
    result = bind("exp", (limited - whole) * math.log(2))
    for part in (half, exponent - half):
        bits = (part + (limits.maxexp - 1)) << limits.nmant
        result = result * bind("bitcast_convert_type", bits, dtype=x.dtype)
    return result


def _split(x: Value) -> tuple[Value, Value]:
    """A whole number `k` and a small `r`, with `log(x) = k * log(2) + r`."""
    limits, bits = np.finfo(x.dtype), signed_bits(x)
    above = bits - signed_bits(Literal(x.type, math.sqrt(0.5)))
    exponent = bind("shift_right_arithmetic", above, Literal(bits.type, limits.nmant))
    exponent = select((x >= float(limits.smallest_normal)) & (x < math.inf), exponent, 0)
    near_one = bind("bitcast_convert_type", bits - (exponent << limits.nmant), dtype=x.dtype)
    return convert(exponent, x.dtype), bind("log", near_one)


def _log2(x: Value) -> Value:
    whole, rest = _split(x)
    return whole + rest * math.log2(math.e)


# log10(2), as a part whose multiples are exact and the remainder.
_LOG10_2 = (1233 / 4096, 4.6050389811952137e-06)


def _log10(x: Value) -> Value:
    whole, rest = _split(x)
    return whole * _LOG10_2[0] + (whole * _LOG10_2[1] + rest * math.log10(math.e))


def _hypot(x: Value, y: Value) -> Value:
    return bind("abs", bind("complex", x, y))


def _sech_squared(x: Value) -> Value:
    """`1 / cosh(x)**2`, by an exponential that cannot overflow, as the function is even."""
    size = bind("abs", x) if x.type.kind == FLOAT else select(bind("real", x) < 0, -x, x)
    decay = bind("exp", -2 * size)
    return 4 * decay / ((1 + decay) * (1 + decay))


def _widened(function: Callable[..., Value]) -> LoweringRule:
    """The lowering rule for a composition that must be computed in at least 32 bits."""

    def composition(*operands: Value) -> list[Value]:
        dtype = operands[0].dtype
        return [convert(function(*(convert(x, accumulator(dtype)) for x in operands)), dtype)]

    def rule(emitter: Emitter, op: Op, *operands: Ssa) -> list[Ssa]:
        return emitter.expand(composition, *operands)

    return rule


LOWERING_RULES.update(
    exp2=_widened(_exp2),
    log2=_widened(_log2),
    log10=_widened(_log10),
    hypot=_widened(_hypot),
    sech_squared=_widened(_sech_squared),
)
