"""Elementwise operations of StableHLO and CHLO."""

import math
from typing import Any

import numpy as np

from lowering.importer.reader import IMPORT_RULES, ImportRule, Operation, import_rule
from txpr.builder import bind
from txpr.compose import broadcast, convert, select, signed_bits
from txpr.primitive import Values
from txpr.primitives.linalg.matrices import conjugate, real
from txpr.primitives.polar import angle
from txpr.primitives.sliding import on_elements
from txpr.types import DTYPES, DType, bit_width, bounds
from txpr.values import Literal, Value, is_literal

_SAME_NAME = """
    abs and ceil complex exp2 floor is_finite log log2 logistic not or rsqrt shift_left
    shift_right_arithmetic shift_right_logical sign sqrt tan tanh xor"""
_STABLEHLO = {
    **{name: name for name in _SAME_NAME.split()},
    "cosine": "cos",
    "count_leading_zeros": "clz",
    "divide": "div",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "maximum": "max",
    "minimum": "min",
    "negate": "neg",
    "popcnt": "population_count",
    "power": "pow",
    "remainder": "rem",
    "sine": "sin",
    "subtract": "sub",
}
_CHLO_SAME_NAME = """
    acos acosh asin asinh atan atanh bessel_i1e cosh digamma erf erf_inv erfc lgamma polygamma
    sinh tan zeta"""
_CHLO = {**{name: name for name in _CHLO_SAME_NAME.split()}, "next_after": "nextafter"}


def _as(name: str) -> ImportRule:
    return lambda op, *operands: bind(name, *operands)


IMPORT_RULES.update({f"stablehlo.{theirs}": _as(ours) for theirs, ours in _STABLEHLO.items()})
IMPORT_RULES.update({f"chlo.{theirs}": _as(ours) for theirs, ours in _CHLO.items()})


@import_rule("add")
def _add(op: Operation, x: Value, y: Value) -> Value:
    return x | y if x.type.kind == "b" else x + y


@import_rule("multiply")
def _multiply(op: Operation, x: Value, y: Value) -> Value:
    return x & y if x.type.kind == "b" else x * y


@import_rule("fma")
def _multiply_add(op: Operation, x: Value, y: Value, z: Value) -> Value:
    return x * y + z


@import_rule("atan2")
def _angle(op: Operation, y: Value, x: Value) -> Value:
    return angle(y, x)


@import_rule("cbrt")
def _cube_root(op: Operation, x: Value) -> Value:
    return bind("pow", x, Literal(x.type, 1 / 3)) if x.type.kind == "c" else bind("cbrt", x)


@import_rule("real")
def _real(op: Operation, x: Value) -> Value:
    return real(x)


@import_rule("imag")
def _imaginary(op: Operation, x: Value) -> Value:
    return bind("imag", x) if x.type.kind == "c" else Literal(x.type, 0)


@import_rule("round_nearest_even", "round_nearest_afz")
def _round(op: Operation, x: Value) -> Value:
    return bind("round", x, ties="even" if op.name.endswith("even") else "away")


@import_rule("reduce_precision")
def _reduce_precision(op: Operation, x: Value) -> Value:
    return bind(op.name, x, exponent_bits=op["exponent_bits"], mantissa_bits=op["mantissa_bits"])


@import_rule("convert")
def _convert(op: Operation, x: Value) -> Value:
    return converted(x, op.type.dtype)


def converted(x: Value, dtype: DType) -> Value:
    """As StableHLO converts: a complex number is true only if its real part is."""
    return convert(real(x) if dtype.kind == "b" else x, dtype)


@import_rule("bitcast_convert")
def _bitcast(op: Operation, x: Value) -> Value:
    return x if x.type is op.type else bind("bitcast_convert_type", x, dtype=op.type.dtype)


def _spread(x: Value, like: Value) -> Value:
    """`x`, broadcast to the shape of `like` if it is a scalar."""
    return x if x.ndim else broadcast(x, like.shape, ())


@import_rule("select")
def _select(op: Operation, mask: Value, x: Value, y: Value) -> Value:
    return select(_spread(mask, x), x, y)


@import_rule("clamp")
def _clamp(op: Operation, low: Value, x: Value, high: Value) -> Value:
    low, high = _spread(low, x), _spread(high, x)
    if x.type.kind == "c":
        return bind("min", bind("max", x, low), high)
    return bind("clamp", low, x, high)


def total_order(x: Value) -> Value:
    """Integers that compare as IEEE's total order has floats: -NaN first, and -0 before 0."""
    if x.type.kind != "f":
        return x
    bits = signed_bits(x)
    return select(bits < 0, bits ^ bounds(bits.dtype)[1], bits)


@import_rule("compare")
def _compare(op: Operation, x: Value, y: Value) -> Value:
    if x.type.kind == "b" and is_literal(y, 0) and op["comparison_direction"] == "NE":
        return x  # as JAX converts a weak bool, which would hide a loop's bound
    if op.get("compare_type") == "TOTALORDER":
        x, y = total_order(x), total_order(y)
    return bind(op["comparison_direction"].lower(), x, y)


@import_rule("map")
def _map(op: Operation, *operands: Value) -> Values:
    return on_elements(op.scalar_function(), (), operands)


@import_rule("conj", dialect="chlo")
def _conjugate(op: Operation, x: Value) -> Value:
    return conjugate(x)


@import_rule("square", dialect="chlo")
def _square(op: Operation, x: Value) -> Value:
    return bind("integer_pow", x, exponent=2)


@import_rule("is_inf", "is_pos_inf", "is_neg_inf", dialect="chlo")
def _is_infinite(op: Operation, x: Value) -> Value:
    signed = bind("abs", x) if op.name == "is_inf" else -x if op.name == "is_neg_inf" else x
    return signed.equals(math.inf)


@import_rule("constant_like", dialect="chlo")
def _constant_like(op: Operation, x: Value) -> Value:
    return Literal(op.type, np.array(op["value"]).astype(op.type.dtype))


@import_rule("mulhi", dialect="chlo")
def _high_product(op: Operation, x: Value, y: Value) -> Value:
    """The upper half of the product in twice the width."""
    bits = bit_width(x.dtype)
    if bits < 64:
        wide = DTYPES[f"{x.type.kind}{2 * bits}"]
        return convert((convert(x, wide) * convert(y, wide)) >> bits, x.dtype)
    mask = 2**32 - 1
    (a, b), (c, d) = ((v >> 32, v & mask) for v in (x, y))
    middle = a * d + ((b * d) >> 32)
    high = a * c + (middle >> 32) + ((b * c + (middle & mask)) >> 32)
    return high - select(x < 0, y, 0) - select(y < 0, x, 0) if x.type.kind == "i" else high


_BROADCASTING = """
    add and atan2 compare complex divide maximum minimum multiply next_after or polygamma power
    remainder select shift_left shift_right_arithmetic shift_right_logical subtract xor zeta"""


@import_rule(*(f"broadcast_{name}" for name in _BROADCASTING.split()), dialect="chlo")
def _broadcasting(op: Operation, *operands: Value) -> Any:
    shape, dims = op.type.shape, op.get("broadcast_dimensions")

    def spread(x: Value) -> Value:
        is_placed = dims is not None and x.ndim < len(shape)
        return broadcast(x, shape, dims if is_placed else range(len(shape) - x.ndim, len(shape)))

    name = op.name.removeprefix("broadcast_")
    read = IMPORT_RULES.get(f"stablehlo.{name}") or IMPORT_RULES[f"chlo.{name}"]
    return read(op, *map(spread, operands))
