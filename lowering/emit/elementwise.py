"""Elementwise primitives, with guards where XLA's own answer is wrong or depends on folding."""

import functools
from collections.abc import Callable

import numpy as np

from lowering.emit import complex_functions
from lowering.emit.barriers import behind_a_barrier, is_worth_a_kernel
from lowering.emit.emitter import ANY_PLATFORM, LOWERING_RULES, Emitter, Ssa, lowering_rule
from lowering.runtime.bindings.versions import CPU_LIBRARY_DROPS_NAN
from txpr.builder import bind
from txpr.compose import broadcast, convert, iota, select, total
from txpr.primitives.arithmetic import power_by_squaring
from txpr.tape import Op
from txpr.types import (
    BOOL,
    DTYPES,
    FLOAT,
    INTEGER,
    KINDS,
    SUB_BYTE,
    ArrayType,
    DType,
    accumulator,
    bit_width,
    bounds,
    real_dtype,
)
from txpr.values import Literal, Value

_SAME_NAME = (
    "add atan2 and or xor not floor ceil shift_left shift_right_logical shift_right_arithmetic"
)
_SAME_TYPE = {
    **{name: name for name in _SAME_NAME.split()},
    "neg": "negate",
    "sub": "subtract",
    "mul": "multiply",
    "clz": "count_leading_zeros",
}
_SMOOTH = {
    **{name: name for name in "log sqrt rsqrt cbrt tan tanh logistic".split()},
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sin": "sine",
    "cos": "cosine",
}


def _same_type(name: str) -> Callable[..., Ssa]:
    return lambda emitter, op, *operands: emitter.same(name, *operands)


LOWERING_RULES.update({name: _same_type(theirs) for name, theirs in _SAME_TYPE.items()})


@lowering_rule(*_SMOOTH, *"asin acos atan sinh cosh asinh acosh atanh".split())
def _smooth(emitter: Emitter, op: Op, x: Ssa) -> Ssa:
    def native(x: Ssa) -> Ssa:
        return emitter.same(_SMOOTH[op.name], x) if op.name in _SMOOTH else _chlo(emitter, op, x)

    if x.type.kind == "c":
        return complex_functions.smooth(emitter, op.name, x, native)
    if op.name in ("sinh", "cosh") and x.type.dtype.itemsize > 2:
        return emitter.expand(functools.partial(_far_out, op.name), x, native(x))[0]
    if op.name == "logistic":  # whose exponential XLA would let overflow float16
        return emitter.convert(native(emitter.convert(x, accumulator(x.type.dtype))), x.type.dtype)
    return native(x)


def _far_out(name: str, x: Value, near: Value) -> list[Value]:
    """`sinh` or `cosh` of `x`, from XLA's result `near` zero and by a formula further out.

    XLA takes `exp(x - log(2))`, where rounding the exponent costs up to nine bits.
    """
    size = bind("abs", x)
    root = bind("exp", size * 0.5)
    half = root * 0.5 * root
    far = half + 0.25 / half if name == "cosh" else bind("sign", x) * (half - 0.25 / half)
    return [select(size > 4, far, near)]


@lowering_rule("abs")
def _absolute(emitter: Emitter, op: Op, x: Ssa) -> Ssa:
    size = _other_type(emitter, op, x)
    return (
        emitter.expand(complex_functions.with_infinities, x, size)[0]
        if x.type.kind == "c"
        else size
    )


@lowering_rule("real", "imag", "complex", "select", "is_finite")
def _other_type(emitter: Emitter, op: Op, *operands: Ssa) -> Ssa:
    return emitter.op(op.name, operands, op.results[0].type)


@lowering_rule("conj", "erf", "erfc")
def _chlo(emitter: Emitter, op: Op, x: Ssa) -> Ssa:
    return emitter.define(f"chlo.{op.name} {x} : {x.mlir_type} -> {x.mlir_type}", x.type)


@lowering_rule("erf_inv")
def _erf_inv(emitter: Emitter, op: Op, x: Ssa) -> Ssa:
    y = _chlo(emitter, op, x)
    return behind_a_barrier(emitter, y) if is_worth_a_kernel(emitter, y.type) else y


@lowering_rule("nextafter")
def _next_after(emitter: Emitter, op: Op, x: Ssa, y: Ssa) -> Ssa:
    type = x.mlir_type
    return emitter.define(f"chlo.next_after {x}, {y} : {type}, {type} -> {type}", x.type)


@lowering_rule("reduce_precision")
def _reduce_precision(
    emitter: Emitter, op: Op, x: Ssa, *, exponent_bits: int, mantissa_bits: int
) -> Ssa:
    format = f"format = e{exponent_bits}m{mantissa_bits}"
    return emitter.define(f"stablehlo.reduce_precision {x}, {format} : {x.mlir_type}", x.type)


@lowering_rule("stop_gradient")
def _identity(emitter: Emitter, op: Op, x: Ssa) -> Ssa:
    return x


# A module for any platform may meet any jaxlib too.
_DROPPING_NAN = (ANY_PLATFORM, "cpu") if CPU_LIBRARY_DROPS_NAN else (ANY_PLATFORM,)


def may_drop_nan(emitter: Emitter, x: Ssa) -> bool:
    """Whether XLA's `max` and `min` of `x` may lose a NaN on this platform."""
    return x.type.kind == FLOAT and emitter.unit.platform in _DROPPING_NAN


@lowering_rule("max", "min")
def _extremum(emitter: Emitter, op: Op, x: Ssa, y: Ssa) -> Ssa:
    if x.type.kind == "c":
        return emitter.expand(functools.partial(complex_functions.extremum, op.name), x, y)[0]
    result = emitter.same(f"{op.name}imum", x, y)
    if may_drop_nan(emitter, x):
        for operand, value in zip((x, y), op.operands, strict=True):
            if not isinstance(value, Literal) or np.isnan(value.scalar):
                is_nan = compare(emitter, "NE", operand, operand)
                result = emitter.op("select", [is_nan, operand, result], x.type)
    return result


@lowering_rule("clamp")
def _clamp(emitter: Emitter, op: Op, *operands: Ssa) -> list[Ssa]:
    return emitter.expand(lambda low, x, high: [bind("min", bind("max", x, low), high)], *operands)


@lowering_rule("population_count")
def _count_ones(emitter: Emitter, op: Op, x: Ssa) -> Ssa:
    if x.type.dtype not in SUB_BYTE:
        return emitter.same("popcnt", x)
    # XLA would count the bits that extend the sign to a byte.
    unsigned = emitter.convert(x, DTYPES[f"u{bit_width(x.type.dtype)}"])
    return emitter.convert(emitter.same("popcnt", unsigned), x.type.dtype)


@lowering_rule("sign")
def _sign(emitter: Emitter, op: Op, x: Ssa) -> Ssa:
    if x.type.kind == "u":
        return emitter.same("minimum", x, emitter.filled(x.type, 1))
    return (
        emitter.expand(complex_functions.sign, x)[0]
        if x.type.kind == "c"
        else emitter.same("sign", x)
    )


@lowering_rule("round")
def _round(emitter: Emitter, op: Op, x: Ssa, *, ties: str) -> Ssa:
    return emitter.same("round_nearest_even" if ties == "even" else "round_nearest_afz", x)


@lowering_rule("eq", "ne", "lt", "le", "gt", "ge")
def _comparison(emitter: Emitter, op: Op, x: Ssa, y: Ssa) -> Ssa:
    if x.type.kind == "c" and op.name not in ("eq", "ne"):
        return emitter.expand(functools.partial(complex_functions.order, op.name), x, y)[0]
    return compare(emitter, op.name.upper(), x, y)


def compare(emitter: Emitter, direction: str, x: Ssa, y: Ssa) -> Ssa:
    return emitter.op(f"compare {direction},", [x, y], x.type.with_dtype(BOOL))


@lowering_rule("convert_element_type")
def _convert(emitter: Emitter, op: Op, x: Ssa, *, dtype: DType) -> Ssa:
    if x.type.kind == "c" and KINDS[dtype] != "c":
        if dtype == BOOL:  # XLA looks at the real part alone
            return compare(emitter, "NE", x, emitter.filled(x.type, 0))
        x = emitter.op("real", [x], x.type.with_dtype(real_dtype(x.type.dtype)))
    return emitter.convert(x, dtype)


@lowering_rule("bitcast_convert_type")
def _bitcast(emitter: Emitter, op: Op, x: Ssa, *, dtype: DType) -> Ssa:
    if bit_width(x.type.dtype) != bit_width(dtype) and {x.type.dtype, dtype} & SUB_BYTE.keys():
        return emitter.expand(functools.partial(_regrouped, op.results[0].type), x)[0]
    return emitter.op("bitcast_convert", [x], op.results[0].type)


def _regrouped(result: ArrayType, x: Value) -> list[Value]:
    """A bitcast to or from pieces of under a byte, by shifts, as XLA merges two such wrongly."""
    narrow, wide = sorted((x.type, result), key=lambda type: bit_width(type.dtype))
    work = DTYPES[f"u{max(bit_width(wide.dtype), 8)}"]
    shifts = iota(narrow.shape, wide.ndim, work) * bit_width(narrow.dtype)
    bits = convert(bind("bitcast_convert_type", x, dtype=DTYPES[f"u{bit_width(x.dtype)}"]), work)
    if result is narrow:
        bits = broadcast(bits, narrow.shape, range(wide.ndim)) >> shifts
    else:
        bits = total(bits << shifts, [wide.ndim])
    bits = convert(bits, DTYPES[f"u{bit_width(result.dtype)}"])
    return [bind("bitcast_convert_type", bits, dtype=result.dtype)]


@lowering_rule("div", "rem")
def _divide(emitter: Emitter, op: Op, x: Ssa, y: Ssa) -> Ssa:
    name = "divide" if op.name == "div" else "remainder"
    divisor = op.operands[1]
    if x.type.kind not in INTEGER or (isinstance(divisor, Literal) and divisor.scalar > 0):
        return emitter.same(name, x, y)

    # The compiler dies of SIGFPE if it finds that it can fold a division that traps.
    def guard(x: Value, y: Value) -> list[Value]:
        traps = y.equals(0)
        if x.type.kind == "i":
            traps |= x.equals(bounds(x.dtype)[0]) & y.equals(-1)
        return [select(traps, 1, y), y.equals(0)]

    safe, by_zero = emitter.expand(guard, x, y)
    at_zero = emitter.same("not", emitter.filled(x.type, 0)) if op.name == "div" else x
    return emitter.op("select", [by_zero, at_zero, emitter.same(name, x, safe)], x.type)


@lowering_rule("mod")
def _modulo(emitter: Emitter, op: Op, *operands: Ssa) -> list[Ssa]:
    def floored(x: Value, y: Value) -> list[Value]:
        left = bind("rem", x, y)
        result = select((left < 0).differs(y < 0), left + y, left)
        if x.type.kind == FLOAT:
            return [select(left.equals(0), select(y < 0, -0.0, 0.0, like=x), result)]
        return [select(left.equals(0) | y.equals(0), 0, result)]

    return emitter.expand(floored, *operands)


@lowering_rule("pow")
def _power(emitter: Emitter, op: Op, x: Ssa, y: Ssa) -> Ssa:
    if x.type.kind in INTEGER:
        return emitter.expand(_integer_power, x, y)[0]
    return emitter.same("power", x, y)


def _integer_power(base: Value, exponent: Value) -> list[Value]:
    """Exponentiation by squaring, as XLA's own reads only six bits of the exponent."""
    result: Value = Literal(base.type, 1)
    square = base
    for bit in range(bit_width(base.dtype)):
        result = select(((exponent >> bit) & 1).equals(1), result * square, result)
        square = square * square
    if base.type.kind == "i":
        result = select((exponent < 0) & bind("abs", base).differs(1), 0, result)
    return [result]


@lowering_rule("integer_pow")
def _fixed_power(emitter: Emitter, op: Op, x: Ssa, *, exponent: int) -> Ssa:
    if exponent == 0:
        return emitter.filled(x.type, 1)

    def power(base: Value) -> list[Value]:
        wide = base if exponent == 2 else convert(base, accumulator(base.dtype))
        product = power_by_squaring(wide, abs(exponent))
        return [convert(product if exponent > 0 else 1 / product, base.dtype)]

    return emitter.expand(power, x)[0]
