"""What the formulae of special functions are written with."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from txpr.builder import bind, bind_all, build
from txpr.compose import broadcast, select, total
from txpr.passes.jvp import push_forward
from txpr.tangents import ZERO, instantiate
from txpr.values import Literal, Operand, Value

T = TypeVar("T")
Formula: TypeAlias = Callable[..., Value]

INF, NAN = math.inf, math.nan
EULER = 0.5772156649015329

absolute, exp, expm1, floor, log, log1p, power, sign, sqrt = (
    functools.partial(bind, name) for name in "abs exp expm1 floor log log1p pow sign sqrt".split()
)

# B(2), B(4) and so on.
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)

# Steps in one pass of a loop, which XLA fuses into one pass over memory.
_UNROLL = 4


def by_width(x: Value, single: T, double: T) -> T:
    """The choice that suits the precision of `x`."""
    return double if x.dtype.itemsize == 8 else single


def cases(*branches: tuple[Value, Operand], otherwise: Value) -> Value:
    """The value of the first branch whose condition holds."""
    for condition, value in reversed(branches):
        otherwise = select(condition, value, otherwise)
    return otherwise


def nearest(x: Value) -> Value:
    return bind("round", x, ties="even")


def fixed(x: Value) -> Value:
    """`x`, as a constant to derivatives."""
    return bind("stop_gradient", x)


def maximum(x: Value, y: Operand) -> Value:
    return select(x > y, x, y)


def minimum(x: Value, y: Operand) -> Value:
    return select(x < y, x, y)


def is_nan(x: Value) -> Value:
    return x.differs(x)


def is_whole(x: Value) -> Value:
    return floor(x).equals(x)


def is_pole(x: Value) -> Value:
    """Whether `x` is a pole of the gamma function."""
    return (x <= 0) & is_whole(x)


def is_odd(whole: Value) -> Value:
    return ~is_whole(whole * 0.5)


def scaled(factor: Value, x: Value) -> Value:
    """`factor * x`, where a zero factor outweighs an infinite `x`."""
    return select(factor.equals(0) & absolute(x).equals(INF), 0, factor * x)


def polynomial(coefficients: Sequence[Operand], x: Value) -> Value:
    """A polynomial at `x`, whose `coefficients` start with the constant term."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def sin_pi(x: Value) -> Value:
    """`sin(pi * x)` within a half of zero, where a polynomial is quicker than XLA's sine."""
    powers = range(1, by_width(x, 13, 23), 2)
    terms = [(-1) ** (k // 2) * math.pi**k / math.factorial(k) for k in powers]
    return x * polynomial(terms, x * x)


def beside_root(
    root: tuple[float, float], reach: float, terms: Sequence[float], x: Value
) -> tuple[Value, Value]:
    """Whether `x` is within `reach` of a root, and a Taylor series there from its linear term.

    The root is a float64, and what that leaves over.
    """
    rounded = float(x.dtype.type(root[0]))
    offset = x - rounded
    is_near = absolute(offset) < reach
    offset = select(is_near, offset, 0) - (root[0] - rounded + root[1])
    return is_near, offset * polynomial(terms, offset)


def nested(step: Formula, depth: int | Value, *operands: Value) -> Value:
    """`step(1, step(2, ... step(depth, 0)))`, where each step is also given the `operands`.

    Worked from the inside out, a series or a continued fraction is stable and has one carry. It
    never stops on a small term, as its derivative may not have converged by then. If each element
    has a depth of its own, all go to the greatest, or a little further.
    """
    type = operands[0].type
    if isinstance(depth, int):
        depth = Literal(type.with_shape(()), depth)
    else:
        known = select(is_nan(depth), 0, fixed(depth))
        depth = bind("reduce_max", known, axes=tuple(range(type.ndim)))

    def body(*values: Value) -> list[Value]:
        *shared, _, k, inner = values
        for _step in range(_UNROLL):
            k, inner = k - 1, step(broadcast(k, type.shape, ()), inner, *shared)
        return [k > 0, k, inner]

    start = bind("ceil", depth / _UNROLL) * _UNROLL
    inputs = [*operands, start > 0, start, Literal(type, 0)]
    region = build("step", [x.type for x in inputs], body)
    return bind_all("while", inputs, (region,), shared=len(operands), carried=3)[-1]


def iterate(
    step: Callable[..., tuple[Value, Sequence[Value]]],
    shared: Any,
    is_active: Value,
    state: Sequence[Value],
) -> Sequence[Value]:
    """Repeat `step(shared, *state) -> (goes on, state)`, for each element until its own end.

    `shared` is a named tuple of whatever the step reads and does not change.
    """
    axes = tuple(range(is_active.ndim))

    def body(*values: Value) -> list[Value]:
        _, was_active, *old = values[len(shared) :]
        goes_on, new = step(type(shared)(*values[: len(shared)]), *old)
        goes_on &= was_active
        kept = [x if x is y else select(was_active, x, y) for x, y in zip(new, old, strict=True)]
        return [total(goes_on, axes), goes_on, *kept]

    inputs = [*shared, total(is_active, axes), is_active, *state]
    region = build("step", [x.type for x in inputs], body)
    return bind_all("while", inputs, (region,), shared=len(shared), carried=2 + len(state))[2:]


def with_slope(formula: Formula, position: int, *operands: Value) -> tuple[Value, Value]:
    """The value of `formula`, and its derivative by the operand at `position`."""
    tape = build("formula", [x.type for x in operands], lambda *values: [formula(*values)])
    tangents = [Literal(x.type, 1) if i == position else ZERO for i, x in enumerate(operands)]
    (value,), (slope,) = push_forward(tape, operands, tangents)
    return value, instantiate(slope, value.type)


def derivative(formula: Formula, position: int) -> Formula:
    def slope(*operands: Value) -> Value:
        value, slope = with_slope(formula, position, *operands)
        return select(is_nan(value), NAN, slope)

    return slope
