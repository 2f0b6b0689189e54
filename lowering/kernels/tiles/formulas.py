"""Each elementwise primitive in terms of the kernel's steps.

A narrow float is held in float32 and rounded after each operation. A bool is a mask of all zeros or
all ones, which is also the integer 0 or -1.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from lowering.kernels.plan import ELEMENTS
from lowering.kernels.tiles.nodes import Code, Extent, Function, Node, Origin
from txpr.primitives.smooth import ERF_INV_CENTRE, ERF_INV_TAILS
from txpr.tape import Op
from txpr.types import BOOL, DTYPES, F32, KINDS, DType, NDArray
from txpr.values import Literal

_SIGN, _ALL = 2**31, 2**32 - 1
_ROUNDING = {DTYPES["bf16"]: Function.ROUND_TO_BFLOAT16, DTYPES["f16"]: Function.ROUND_TO_FLOAT16}


def is_rounding(node: Node) -> bool:
    return node.code is Code.FUNCTION and node.detail in _ROUNDING.values()


class Lanes:
    """Makes the nodes of one kernel. `extent` is that of the steps being made."""

    def __init__(self) -> None:
        self.extent = Extent.ELEMENT
        self._constants: dict[int, Node] = {}

    def bits(self, bits: int) -> Node:
        if bits not in self._constants:
            self._constants[bits] = Node(Origin.CONSTANT, (), Extent.SCALAR, bits)
        return self._constants[bits]

    def number(self, number: float) -> Node:
        return self.bits(int(np.float32(number).view(np.uint32)))

    def literal(self, scalar: NDArray) -> Node:
        if KINDS[scalar.dtype] == "f":
            return self.number(float(scalar))
        return self.bits(-int(scalar) & _ALL if scalar.dtype == BOOL else int(scalar) & _ALL)

    def step(self, code: Code, *args: Node) -> Node:
        return Node(code, args, self.extent)

    def call(self, function: Function, x: Node) -> Node:
        return Node(Code.FUNCTION, (x,), self.extent, function)

    def flipped(self, x: Node, bits: int = _ALL) -> Node:
        return self.step(Code.XOR, x, self.bits(bits))

    def magnitude(self, x: Node) -> Node:
        return self.step(Code.AND, x, self.bits(_SIGN - 1))

    def is_finite(self, x: Node) -> Node:
        return self.step(Code.LESS, self.magnitude(x), self.number(math.inf))

    def rounded(self, x: Node, dtype: DType) -> Node:
        return self.call(_ROUNDING[dtype], x) if dtype in _ROUNDING else x

    def select(self, mask: Node, x: Node, y: Node) -> Node:
        if y is self.bits(0):
            return mask if x is self.bits(_ALL) else self.step(Code.AND, x, mask)
        if mask.code is Code.XOR and mask.args[1] is self.bits(_ALL):
            return self.select(mask.args[0], y, x)
        return self.step(Code.CHOOSE, mask, x, y)


# (lanes, op, *operands) -> the result, or both of them
_Formula: TypeAlias = Callable[..., Node | tuple[Node, Node]]


def _step(code: Code) -> _Formula:
    return lambda lanes, op, *operands: lanes.step(code, *operands)


def _call(function: Function) -> _Formula:
    return lambda lanes, op, x: lanes.call(function, x)


def _negated(formula: _Formula) -> _Formula:
    return lambda lanes, op, x, y: lanes.flipped(formula(lanes, op, x, y))


def _ordering(code: Code) -> Callable[..., Node]:
    """A comparison of integers. Unsigned ones compare as signed ones with the top bit flipped."""

    def formula(lanes: Lanes, op: Op, *operands: Node) -> Node:
        is_signed = op.operands[0].type.kind == "i"
        return lanes.step(code, *(x if is_signed else lanes.flipped(x, _SIGN) for x in operands))

    return formula


def _integer_extremum(code: Code) -> _Formula:
    return lambda lanes, op, x, y: lanes.select(_ordering(code)(lanes, op, x, y), x, y)


def _integer_magnitude(lanes: Lanes, op: Op, x: Node) -> Node:
    zero = lanes.bits(0)
    negated = lanes.step(Code.SUBTRACT_INTEGERS, zero, x)
    return lanes.select(_ordering(Code.LESS_INTEGERS)(lanes, op, x, zero), negated, x)


def _sign(lanes: Lanes, op: Op, x: Node) -> Node:
    zero = lanes.number(0)
    unless_positive = lanes.select(lanes.step(Code.LESS, x, zero), lanes.number(-1), x)
    return lanes.select(lanes.step(Code.GREATER, x, zero), lanes.number(1), unless_positive)


def _divide(lanes: Lanes, op: Op, x: Node, y: Node) -> Node:
    if isinstance(divisor := op.operands[1], Literal):
        fraction, exponent = math.frexp(float(divisor.scalar))
        if abs(fraction) == 0.5 and abs(exponent) < 126:  # whose reciprocal is exact
            return lanes.step(Code.MULTIPLY, x, lanes.number(1 / float(divisor.scalar)))
    return lanes.step(Code.DIVIDE, x, y)


def _fixed_power(lanes: Lanes, op: Op, x: Node) -> Node:
    """By squaring, with the roundings of `power_by_squaring`."""
    exponent, result = op.params["exponent"], x
    if exponent == 0:
        return lanes.number(1)
    for bit in f"{abs(exponent):b}"[1:]:
        result = lanes.step(Code.SQUARE, result)
        if bit == "1":
            result = lanes.step(Code.MULTIPLY, result, x)
    return result if exponent > 0 else lanes.step(Code.DIVIDE, lanes.number(1), result)


def _erf_inv(lanes: Lanes, op: Op, x: Node) -> Node:
    """By Giles's two polynomials, as XLA does."""

    def polynomial(coefficients: Sequence[float], at: Node, origin: float) -> Node:
        total, *others = map(lanes.number, coefficients)
        at = lanes.step(Code.SUBTRACT, at, lanes.number(origin))
        for coefficient in others:
            total = lanes.step(Code.ADD, lanes.step(Code.MULTIPLY, total, at), coefficient)
        return total

    square = lanes.flipped(lanes.step(Code.SQUARE, x), _SIGN)
    w = lanes.flipped(lanes.call(Function.LOG1P, square), _SIGN)
    tails = polynomial(ERF_INV_TAILS, lanes.call(Function.SQRT, w), 3)
    tails = lanes.select(lanes.step(Code.EQUAL, w, lanes.number(math.inf)), w, tails)
    is_central = lanes.step(Code.LESS, w, lanes.number(5))
    ratio = lanes.select(is_central, polynomial(ERF_INV_CENTRE, w, 2.5), tails)
    return lanes.step(Code.MULTIPLY, ratio, x)


def _convert(lanes: Lanes, op: Op, x: Node) -> Node:
    match op.operands[0].type.kind, op.results[0].type.kind:
        case "b", "f":
            return lanes.step(Code.AND, x, lanes.number(1))
        case "b", "i" | "u":
            return lanes.step(Code.AND, x, lanes.bits(1))
        case "f", "b":
            return lanes.flipped(lanes.step(Code.EQUAL, x, lanes.bits(0)))
        case "i" | "u", "b":
            return lanes.flipped(lanes.step(Code.EQUAL_INTEGERS, x, lanes.bits(0)))
        case "f", "i":
            return lanes.call(Function.TO_SIGNED, x)
        case "i", "f":
            return lanes.call(Function.FROM_SIGNED, x)
        case "u", "f":
            return lanes.call(Function.FROM_UNSIGNED, x)
    return x


def _threefry(lanes: Lanes, op: Op, key0: Node, key1: Node, a: Node, b: Node) -> tuple[Node, Node]:
    first = lanes.step(Code.THREEFRY, b, key0, key1, a)
    first.detail = Node(Origin.SECOND, (first,), lanes.extent)
    return first, first.detail


_FUNCTIONS = "exp expm1 log log1p tanh logistic sech_squared erf erfc sqrt sin cos floor".split()
_OF_FLOATS: dict[str, _Formula] = {
    **{name: _call(Function[name.upper()]) for name in _FUNCTIONS},
    "add": _step(Code.ADD),
    "sub": _step(Code.SUBTRACT),
    "mul": _step(Code.MULTIPLY),
    "div": _divide,
    "max": _step(Code.MAXIMUM),
    "min": _step(Code.MINIMUM),
    "pow": _step(Code.POWER),
    "eq": _step(Code.EQUAL),
    "ne": _negated(_step(Code.EQUAL)),
    "lt": _step(Code.LESS),
    "gt": _step(Code.GREATER),
    "le": _step(Code.AT_MOST),
    "ge": _step(Code.AT_LEAST),
    "abs": lambda lanes, op, x: lanes.magnitude(x),
    "sign": _sign,
    "erf_inv": _erf_inv,
    "integer_pow": _fixed_power,
    "round": _call(Function.ROUND_TO_EVEN),
    "neg": lambda lanes, op, x: lanes.flipped(x, _SIGN),
    "rsqrt": lambda lanes, op, x: lanes.step(
        Code.DIVIDE, lanes.number(1), lanes.call(Function.SQRT, x)
    ),
    "clamp": lambda lanes, op, low, x, high: lanes.step(
        Code.MINIMUM, lanes.step(Code.MAXIMUM, x, low), high
    ),
    "is_finite": lambda lanes, op, x: lanes.is_finite(x),
    "convert_element_type": _convert,
}
_OF_MASKS: dict[str, _Formula] = {
    "and": _step(Code.AND),
    "or": _step(Code.OR),
    "xor": _step(Code.XOR),
    "not": lambda lanes, op, x: lanes.flipped(x),
    "eq": _step(Code.EQUAL_INTEGERS),
    "ne": _negated(_step(Code.EQUAL_INTEGERS)),
    "convert_element_type": _convert,
}
_OF_INTEGERS: dict[str, _Formula] = {
    **_OF_MASKS,
    "add": _step(Code.ADD_INTEGERS),
    "sub": _step(Code.SUBTRACT_INTEGERS),
    "mul": _step(Code.MULTIPLY_INTEGERS),
    "neg": lambda lanes, op, x: lanes.step(Code.SUBTRACT_INTEGERS, lanes.bits(0), x),
    "lt": _ordering(Code.LESS_INTEGERS),
    "gt": _ordering(Code.GREATER_INTEGERS),
    "le": _negated(_ordering(Code.GREATER_INTEGERS)),
    "ge": _negated(_ordering(Code.LESS_INTEGERS)),
    "max": _integer_extremum(Code.GREATER_INTEGERS),
    "min": _integer_extremum(Code.LESS_INTEGERS),
    "abs": _integer_magnitude,
    "shift_left": _step(Code.SHIFT_LEFT),
    "shift_right_logical": _step(Code.SHIFT_RIGHT),
    "threefry2x32": _threefry,
}
# By the kind of the first operand.
_FORMULAS: dict[str, dict[str, _Formula]] = {
    "f": _OF_FLOATS,
    "i": _OF_INTEGERS,
    "u": _OF_INTEGERS,
    "b": {**_OF_MASKS, "select": lambda lanes, op, *operands: lanes.select(*operands)},
}
# These give one of their operands, perhaps with another sign, and so need no rounding.
_EXACT = frozenset("select max min clamp neg abs sign".split())


def has_formula(op: Op) -> bool:
    """Whether `op` is elementwise, and the kernel can compute it."""
    if not op.operands or op.regions or not op.results:
        return False
    name, given, result = op.primitive.name, op.operands[0].type, op.results[0].type
    if given.dtype not in ELEMENTS or result.dtype not in ELEMENTS:
        return False
    if name == "bitcast_convert_type":
        return given.dtype.itemsize == result.dtype.itemsize == F32.itemsize
    if name == "convert_element_type":
        return (given.kind, result.kind) != ("f", "u")
    return name in _FORMULAS[given.kind] and op.params.get("ties") != "away"


def record(lanes: Lanes, op: Op, operands: list[Node]) -> tuple[Node, ...]:
    """The nodes of the results of `op`, which `has_formula`."""
    name = op.primitive.name
    if name == "bitcast_convert_type":
        return (operands[0],)
    made = _FORMULAS[op.operands[0].type.kind][name](lanes, op, *operands)
    if isinstance(made, tuple):
        return made
    return (made if name in _EXACT else lanes.rounded(made, op.results[0].dtype),)
