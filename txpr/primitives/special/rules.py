"""The rules that all special functions share.

Each is defined by a formula in other primitives, which is what XLA compiles. A derivative that has
no closed form is the same primitive with a longer `by`, and its formula is the derivative of the
formula. So it has every order, and reverse mode never looks inside a series.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from txpr.builder import bind, build
from txpr.compose import convert
from txpr.errors import ArgumentError, DerivativeError
from txpr.interpret import run
from txpr.passes.simplify import simplify
from txpr.primitive import register
from txpr.primitives.checks import check_kind, check_same_dtype, check_same_shape
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.special.series import Formula, derivative
from txpr.tangents import ZERO, Tangent, Zero
from txpr.tape import Tape
from txpr.types import FLOAT, ArrayType, NDArray, accumulator
from txpr.values import Value

# (scipy.special, *arrays in float64) -> the result, or None to leave these arrays to the formula
Shortcut: TypeAlias = Callable[..., Any]


class Special(Elementwise):
    """A real function, or its derivative by each of the operands at the positions `by`."""

    def __init__(
        self,
        name: str,
        formula: Formula,
        shortcut: Shortcut | None,
        slopes: Mapping[str, Formula | None],
    ) -> None:
        super().__init__(name)
        self.formula = formula
        self.shortcut = shortcut
        self.slopes = slopes

    @functools.cached_property
    def arguments(self) -> list[str]:
        return list(inspect.signature(self.formula).parameters)

    def infer(self, x: ArrayType, *others: ArrayType, by: tuple[int, ...] = ()) -> ArrayType:
        count = len(self.arguments)
        if 1 + len(others) != count or not all(0 <= position < count for position in by):
            raise ArgumentError(
                f"{self.name}: takes {count} operands, which `by` counts from 0, "
                f"got {1 + len(others)} and by={list(by)}."
            )
        for other in others:
            check_same_dtype(self.name, x, other)
            check_same_shape(self.name, x, other)
        check_kind(self.name, x, FLOAT, "operands" if others else "the operand")
        return x

    def compute(self, *arrays: NDArray, by: tuple[int, ...]) -> Any:
        if self.shortcut and not by:
            import scipy.special  # slower to import than all of plax

            result = self.shortcut(scipy.special, *(x.astype(np.float64) for x in arrays))
            if result is not None:
                return result
        return run(expansion(self, ArrayType(arrays[0].shape, arrays[0].dtype), by), arrays)[0]

    def jvp(self, out: Value, *values: Any, by: tuple[int, ...]) -> Tangent:
        operands, tangents = values[: len(self.arguments)], values[len(self.arguments) :]
        total: Tangent = ZERO
        for position, tangent in enumerate(tangents):
            if not isinstance(tangent, Zero):
                total += tangent * self._slope(position, out, operands, by)
        return total

    def _slope(
        self, position: int, out: Value, operands: tuple[Value, ...], by: tuple[int, ...]
    ) -> Value:
        argument = self.arguments[position]
        if argument in self.slopes:
            closed_form = self.slopes[argument]
            if closed_form is None:
                raise DerivativeError(
                    f"{self.name}: there is no derivative by `{argument}`, which is a whole number."
                    "\nPass it as an integer, or through lax.stop_gradient."
                )
            if not by:
                return closed_form(out, *operands)
        return bind(self.name, *operands, by=tuple(sorted((*by, position))))


@functools.lru_cache(maxsize=256)
def expansion(primitive: Special, type: ArrayType, by: tuple[int, ...]) -> Tape:
    """The tape of the formula, which works in float32 at the least."""
    formula = functools.reduce(derivative, by, primitive.formula)

    def widened(*operands: Value) -> list[Value]:
        wide = [convert(x, accumulator(type.dtype)) for x in operands]
        return [convert(formula(*wide), type.dtype)]

    return simplify(build(primitive.name, [type] * len(primitive.arguments), widened))


def special(
    shortcut: Shortcut | None = None, /, **slopes: Formula | None
) -> Callable[[Formula], Formula]:
    """Make a primitive of a formula, and give a function that records it.

    The shortcut spares eager runs the formula's many operations. A slope is `(result, *operands) ->
    derivative` for the operand that it is named after, or None if there is no derivative.
    """

    def decorate(formula: Formula) -> Formula:
        register(Special(formula.__name__, formula, shortcut, slopes))
        return functools.partial(bind, formula.__name__)

    return decorate
