"""Extrema of floats as those of integers, for a mesh: XLA's all-reduce of floats drops NaN."""

from collections.abc import Callable, Sequence

from txpr.builder import bind
from txpr.compose import convert, select, signed_bits
from txpr.types import accumulator, bounds
from txpr.values import Literal, Value


def on_integers(extremum: Callable[..., Value], floats: Sequence[Value], is_max: bool) -> Value:
    """`extremum(*floats)`, by integers in the same order, of which the one for NaN wins."""
    dtype = floats[0].dtype

    def ordered(x: Value) -> Value:
        bits = signed_bits(convert(x, accumulator(dtype)))
        lowest, highest = bounds(bits.dtype)  # both of which are NaNs on the way back
        return select(x.differs(x), highest if is_max else lowest, _mirrored(bits))

    bits = _mirrored(extremum(*map(ordered, floats)))
    return convert(bind("bitcast_convert_type", bits, dtype=accumulator(dtype)), dtype)


def _mirrored(bits: Value) -> Value:
    """Turn the bits of floats into integers in the same order, or back.

    A negative float has its magnitude in the low bits, and so counts the wrong way.
    """
    return select(bits < 0, bind("xor", bits, Literal(bits.type, bounds(bits.dtype)[1])), bits)
