"""Smooth functions of one operand: each is a NumPy function and its slope."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.primitive import register
from txpr.primitives.elementwise import Unary
from txpr.tangents import Tangent
from txpr.types import FLOAT, INEXACT, NDArray, accumulator
from txpr.values import Value


class Smooth(Unary):
    def __init__(
        self,
        name: str,
        function: Callable[[NDArray], Any],
        derivative: Callable[[Value, Value, Value], Value],
        kinds: str = INEXACT,
    ) -> None:
        super().__init__(name)
        self.function = function
        self.derivative = derivative
        self.kinds = kinds

    def compute(self, x: NDArray) -> Any:
        return self.function(x.astype(accumulator(x.dtype), copy=False))

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        return self.derivative(out, x, dx)


def _special(name: str) -> Callable[[NDArray], Any]:
    def function(x: NDArray) -> Any:
        import scipy.special  # slower to import than all of plax

        return getattr(scipy.special, name)(x)

    return function


_ERF_SLOPE = 2 / math.sqrt(math.pi)

for _primitive in (
    Smooth("exp", np.exp, lambda out, x, dx: dx * out),
    # Not out + 1, which is zero long before the slope is.
    Smooth("expm1", np.expm1, lambda out, x, dx: dx * bind("exp", x)),
    Smooth("log", np.log, lambda out, x, dx: dx / x),
    Smooth("log1p", np.log1p, lambda out, x, dx: dx / (x + 1)),
    Smooth("sqrt", np.sqrt, lambda out, x, dx: dx * (0.5 / out)),
    Smooth("rsqrt", lambda x: 1 / np.sqrt(x), lambda out, x, dx: dx * (-0.5 * (out / x))),
    Smooth("sin", np.sin, lambda out, x, dx: dx * bind("cos", x)),
    Smooth("cos", np.cos, lambda out, x, dx: dx * -bind("sin", x)),
    Smooth("tan", np.tan, lambda out, x, dx: dx * (1 + out * out)),
    Smooth("tanh", np.tanh, lambda out, x, dx: dx * ((1 + out) * (1 - out))),
    Smooth("logistic", lambda x: 1 / (1 + np.exp(-x)), lambda out, x, dx: dx * (out * (1 - out))),
    Smooth(
        "erf", _special("erf"), lambda out, x, dx: dx * (_ERF_SLOPE * bind("exp", -(x * x))), FLOAT
    ),
    Smooth(
        "erf_inv",
        _special("erfinv"),
        lambda out, x, dx: dx * (bind("exp", out * out) / _ERF_SLOPE),
        FLOAT,
    ),
):
    register(_primitive)
