"""Lengths and angles."""

from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.compose import select
from txpr.primitive import primitive
from txpr.primitives.checks import check_kind
from txpr.primitives.elementwise import Binary, Elementwise
from txpr.tangents import Tangent, through
from txpr.types import FLOAT, ArrayType, NDArray, real_dtype
from txpr.values import Value


def _outwards(radius: Value, x: Value, y: Value, dx: Tangent, dy: Tangent) -> Tangent:
    """How fast a point leaves the origin; at the origin, not at all."""
    radius = select(radius.equals(0), 1, radius)
    return through(lambda d: d * (x / radius), dx) + through(lambda d: d * (y / radius), dy)


@primitive("abs")
class Absolute(Elementwise):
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


@primitive("atan2")
class Angle(Binary):
    kinds = FLOAT

    def compute(self, y: NDArray, x: NDArray) -> Any:
        return np.arctan2(y, x)

    def jvp(self, out: Value, y: Value, x: Value, dy: Tangent, dx: Tangent) -> Tangent:
        # Scaled, so that the squares neither overflow nor vanish.
        scale = bind("stop_gradient", bind("max", bind("abs", x), bind("abs", y)))
        across, up = x / scale, y / scale
        radius = (across * across + up * up) * scale
        return dy * (across / radius) - dx * (up / radius)
