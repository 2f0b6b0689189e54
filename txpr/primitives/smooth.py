"""Smooth functions of one operand: each is a NumPy function and its slope."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.primitive import Expense, register
from txpr.primitives.elementwise import Unary
from txpr.primitives.precision import exact_at_powers, in_float64
from txpr.tangents import Tangent
from txpr.types import F32, FLOAT, INEXACT, NDArray, accumulator
from txpr.values import Literal, Value


class Smooth(Unary):
    def __init__(
        self,
        name: str,
        function: Callable[[NDArray], Any],
        derivative: Callable[[Value, Value, Value], Value],
        kinds: str = INEXACT,
        expense: Expense = Expense.HIGH,
    ) -> None:
        super().__init__(name)
        self.function = function
        self.derivative = derivative
        self.kinds = kinds
        self.expense = expense

    def compute(self, x: NDArray) -> Any:
        return self.function(x.astype(accumulator(x.dtype), copy=False))

    def needs_wide_slope(self, **params: Any) -> bool:
        return self.name in ("atan", "atanh", "erf", "erfc", "erf_inv")

    def jvp(self, out: Value, x: Value, dx: Value) -> Tangent:
        return self.derivative(out, x, dx)


def _special(name: str) -> Callable[[NDArray], Any]:
    def function(x: NDArray) -> Any:
        import scipy.special  # slower to import than all of plax

        return getattr(scipy.special, name)(x)

    return function


# Giles's approximation of the inverse error function, highest power first.
ERF_INV_CENTRE = (
    2.81022636e-08,
    3.43273939e-07,
    -3.5233877e-06,
    -4.39150654e-06,
    2.1858087e-04,
    -1.25372503e-03,
    -4.17768164e-03,
    0.246640727,
    1.50140941,
)
ERF_INV_TAILS = (
    -2.00214257e-04,
    1.00950558e-04,
    1.34934322e-03,
    -3.67342844e-03,
    5.73950773e-03,
    -7.6224613e-03,
    9.43887047e-03,
    1.00167406,
    2.83297682,
)


def _erf_inv(x: NDArray) -> Any:
    """In float32, the approximation that XLA uses, so that normal samples agree in the tails.

    lowering/kernels/native/exact.cc takes the same steps.
    """
    if x.dtype != F32:
        return _special("erfinv")(x)
    w = np.asarray(-np.log1p(-x * x, dtype=np.float64), F32)
    ratio = _polynomial(ERF_INV_CENTRE, w - 2.5)
    if np.count_nonzero(is_tail := w >= 5):
        tails = _polynomial(ERF_INV_TAILS, np.sqrt(w[is_tail]) - 3)
        ratio[is_tail] = np.where(w[is_tail] == np.inf, np.inf, tails)
    return x * ratio


def _polynomial(coefficients: tuple[float, ...], x: NDArray) -> NDArray:
    """As `np.polyval` in float64, without an array for each step."""
    first, *others = _as_arrays(coefficients)
    x, total = x.astype(np.float64), np.empty(x.shape)
    total[...] = first
    for coefficient in others:
        total *= x
        total += coefficient
    return total


@functools.cache
def _as_arrays(numbers: tuple[float, ...]) -> list[NDArray]:
    """On a small array, NumPy takes as long to convert a Python number as to add it."""
    return [np.array(number) for number in numbers]


def _expm1(x: NDArray) -> Any:
    result = np.asarray(np.expm1(x))
    if x.dtype.kind == "c":  # where NumPy keeps a real part of -0, and makes NaN of infinities
        result.real += 0.0
        return np.where(np.abs(x.real) < 1, result, np.exp(x) - 1)
    return result


def _tanh(x: NDArray) -> Any:
    result = np.asarray(np.tanh(x))
    if x.dtype.kind == "c":  # the Array API standard gives the limit's zero the sign of `x.imag`
        result.imag = np.where(np.isinf(x.real), np.copysign(0, x.imag), result.imag)
    return result


def _sech_squared(x: NDArray) -> Any:
    size = np.where(x.real < 0, -x, x) if x.dtype.kind == "c" else np.abs(x)
    decay = np.exp(-2 * size)
    return 4 * decay / np.square(1 + decay)


def _log1p(x: NDArray) -> Any:
    result = np.asarray(np.log1p(x))
    if x.dtype.kind == "c":  # of which NumPy rounds 1 + x first
        a, b = x.real, x.imag
        result.real = np.where(np.abs(x) < 0.5, np.log1p(a * (2 + a) + b * b) / 2, result.real)
    return result


def _root_of_one_minus_square(x: Value) -> Value:
    """`sqrt(1 - x**2)`, in factors that keep their digits near 1."""
    if x.type.kind == FLOAT:
        return bind("sqrt", (1 - x) * (1 + x))
    # Subtracting keeps the sign of a zero imaginary part, and so the side of the cut.
    return bind("sqrt", -(x - 1)) * bind("sqrt", x - -1)


def _root_of_one_plus_square(x: Value) -> Value:
    if x.type.kind == FLOAT:
        return bind("hypot", x, Literal(x.type, 1))
    return _root_of_one_minus_square(bind("complex", -bind("imag", x), bind("real", x)))


_ERF_SLOPE = 2 / math.sqrt(math.pi)

for _primitive in (
    Smooth("exp", np.exp, lambda out, x, dx: dx * out, expense=Expense.MODERATE),
    # Not out + 1, which is zero long before the slope is.
    Smooth(
        "expm1",
        in_float64(_expm1),
        lambda out, x, dx: dx * bind("exp", x),
        expense=Expense.MODERATE,
    ),
    Smooth("log", np.log, lambda out, x, dx: dx / x, expense=Expense.MODERATE),
    Smooth("log1p", in_float64(_log1p), lambda out, x, dx: dx / (x + 1), expense=Expense.MODERATE),
    Smooth("exp2", exact_at_powers(np.exp2), lambda out, x, dx: dx * (out * math.log(2)), FLOAT),
    Smooth(
        "log2", exact_at_powers(np.log2), lambda out, x, dx: dx * (math.log2(math.e) / x), FLOAT
    ),
    Smooth(
        "log10", exact_at_powers(np.log10), lambda out, x, dx: dx * (math.log10(math.e) / x), FLOAT
    ),
    Smooth("cbrt", exact_at_powers(np.cbrt), lambda out, x, dx: dx / (3 * out * out), FLOAT),
    Smooth("sqrt", np.sqrt, lambda out, x, dx: dx * (0.5 / out), expense=Expense.MODERATE),
    Smooth(
        "rsqrt",
        lambda x: 1 / np.sqrt(x),
        lambda out, x, dx: dx * (-0.5 * (out / x)),
        expense=Expense.MODERATE,
    ),
    Smooth("sin", np.sin, lambda out, x, dx: dx * bind("cos", x)),
    Smooth("cos", np.cos, lambda out, x, dx: dx * -bind("sin", x)),
    Smooth("tan", in_float64(np.tan), lambda out, x, dx: dx * (1 + out * out)),
    Smooth("asin", in_float64(np.arcsin), lambda out, x, dx: dx / _root_of_one_minus_square(x)),
    Smooth("acos", in_float64(np.arccos), lambda out, x, dx: dx / -_root_of_one_minus_square(x)),
    Smooth("atan", in_float64(np.arctan), lambda out, x, dx: dx / (1 + x * x)),
    Smooth("sinh", in_float64(np.sinh), lambda out, x, dx: dx * bind("cosh", x)),
    Smooth("cosh", in_float64(np.cosh), lambda out, x, dx: dx * bind("sinh", x)),
    Smooth("asinh", in_float64(np.arcsinh), lambda out, x, dx: dx / _root_of_one_plus_square(x)),
    Smooth(
        "acosh",
        in_float64(np.arccosh),
        lambda out, x, dx: dx / (bind("sqrt", x - 1) * bind("sqrt", x - -1)),
    ),
    Smooth("atanh", in_float64(np.arctanh), lambda out, x, dx: dx / ((1 - x) * (1 + x))),
    # Not through 1 - out, which is zero long before the slope is: in bfloat16, from tanh(3.5) on.
    Smooth(
        "tanh", _tanh, lambda out, x, dx: dx * bind("sech_squared", x), expense=Expense.MODERATE
    ),
    Smooth(
        "logistic",
        lambda x: 1 / (1 + np.exp(-x)),
        lambda out, x, dx: dx * (0.25 * bind("sech_squared", 0.5 * x)),
        expense=Expense.MODERATE,
    ),
    Smooth(
        "sech_squared",
        _sech_squared,
        lambda out, x, dx: dx * (-2 * out * bind("tanh", x)),
        expense=Expense.MODERATE,
    ),
    Smooth(
        "erf",
        _special("erf"),
        lambda out, x, dx: dx * (_ERF_SLOPE * bind("exp", -(x * x))),
        FLOAT,
        expense=Expense.MODERATE,
    ),
    Smooth(
        "erfc",
        _special("erfc"),
        lambda out, x, dx: dx * (-_ERF_SLOPE * bind("exp", -(x * x))),
        FLOAT,
    ),
    Smooth(
        "erf_inv",
        _erf_inv,
        lambda out, x, dx: dx * (bind("exp", out * out) / _ERF_SLOPE),
        FLOAT,
    ),
):
    register(_primitive)
