"""Lengths and angles."""

import math
from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.compose import select
from txpr.primitive import Expense, primitive
from txpr.primitives.checks import check_kind
from txpr.primitives.elementwise import Binary, Elementwise
from txpr.primitives.precision import in_float64
from txpr.tangents import Tangent, through
from txpr.types import FLOAT, ArrayType, NDArray, real_dtype
from txpr.values import Value


def _drawn_in(x: Value, y: Value) -> list[Value]:
    """A point in the direction of `(x, y)` whose distance from the origin does not overflow."""
    are_infinite = [bind("abs", part).equals(math.inf) for part in (x, y)]
    either = are_infinite[0] | are_infinite[1]
    return [
        select(either, select(is_infinite, bind("sign", part), 0), part * 0.5)
        for part, is_infinite in zip((x, y), are_infinite, strict=True)
    ]


def _outwards(radius: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
    """The tangent of the `radius` of the point `(x, y)`. At the origin it is zero."""
    # A radius that is infinite says nothing of the direction, but a smaller copy of the point does.
    is_far = radius.equals(math.inf)
    near_x, near_y = _drawn_in(x, y)
    x, y = select(is_far, near_x, x), select(is_far, near_y, y)
    radius = select(is_far, bind("hypot", x, y), select(radius.equals(0), 1, radius))
    return through(lambda d: d * (x / radius), dx) + through(lambda d: d * (y / radius), dy)


@primitive("abs")
class Absolute(Elementwise):
    expense = Expense.CHEAP

    def infer(self, x: ArrayType) -> ArrayType:
        check_kind(self.name, x, "ifc")
        return x.with_dtype(real_dtype(x.dtype))

    def compute(self, x: NDArray) -> Any:
        return np.abs(x)

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        if x.type.kind == FLOAT:
            return dx * select(x >= 0, 1, -1, like=x)
        return _outwards(out, *(bind(part, z) for z in (x, dx) for part in ("real", "imag")))


@primitive("hypot")
class Hypotenuse(Binary):
    kinds = FLOAT

    def compute(self, x: NDArray, y: NDArray) -> Any:
        return np.hypot(x, y)

    def jvp(self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
        return _outwards(out, x, y, dx, dy)


def angle(y: Value, x: Value) -> Value:
    """Record `atan2`, or for complex numbers its continuation, as StableHLO defines that."""
    if x.type.kind != "c":
        return bind("atan2", y, x)
    return -1j * bind("log", (x + 1j * y) / bind("sqrt", x * x + y * y))


@primitive("atan2")
class Angle(Binary):
    kinds = FLOAT

    def compute(self, y: NDArray, x: NDArray) -> Any:
        return in_float64(np.arctan2)(y, x)

    def needs_wide_slope(self, **params: Any) -> bool:
        return True

    def jvp(self, out: Value, y: Value, x: Value, dy: Tangent, dx: Tangent) -> Tangent:
        # Scaled, so that the squares neither overflow nor vanish.
        scale = bind("stop_gradient", bind("max", bind("abs", x), bind("abs", y)))
        is_far = scale.equals(math.inf)  # where the angle no longer changes
        across, up = (select(is_far, 1, part / scale) for part in (x, y))
        radius = (across * across + up * up) * scale
        return dy * (across / radius) - dx * (up / radius)
