"""Running reductions along one axis, from its start or, with `reverse`, from its end.

The tangent of each but the sum obeys a recurrence `h[i] = a[i] * h[i - 1] + b[i]`, which is solved
without dividing, and so is exact at zeros to any order.
"""

import abc
import math
from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.compose import concatenate, convert, move_axis, reshape, select, slice_axis
from txpr.primitive import Producers, Simple, primitive
from txpr.primitives.checks import check_axes, check_kind
from txpr.primitives.movement import Rearranging
from txpr.tangents import Linear, Tangent
from txpr.tape import Op
from txpr.types import (
    BOOL,
    FLOAT,
    INEXACT,
    KINDS,
    NUMBER,
    ORDERED,
    ArrayType,
    DType,
    Flags,
    NDArray,
    accumulator,
    bounds,
)
from txpr.values import Literal, Value


class Cumulative(Simple):
    """Narrow floats are accumulated in float32."""

    kinds = NUMBER

    @abc.abstractmethod
    def identity(self, dtype: DType) -> Any:
        """The result for no elements."""

    @abc.abstractmethod
    def combine(self, x: Value, y: Value) -> Value:
        """The result for two elements."""

    @abc.abstractmethod
    def accumulate(self, x: NDArray, axis: int) -> Any:
        """The result by NumPy, from the start of the axis."""

    def infer(self, x: ArrayType, *, axis: int, reverse: bool = False) -> ArrayType:
        check_kind(self.name, x, self.kinds)
        check_axes(self.name, "axis", (axis,), x.ndim)
        return x

    def compute(self, x: NDArray, *, axis: int, reverse: bool) -> Any:
        x = x.astype(accumulator(x.dtype), copy=False)
        if reverse:
            return np.flip(self.accumulate(np.flip(x, axis), axis), axis)
        return self.accumulate(x, axis)

    def batch(self, size: int, batched: Flags, x: Value, *, axis: int, reverse: bool) -> Value:
        return bind(self.name, x, axis=axis + 1, reverse=reverse)

    def count_flops(self, op: Op) -> int:
        return op.operands[0].type.size

    def simplify(self, producer: Producers, x: Value, *, axis: int, reverse: bool) -> Value | None:
        return x if x.shape[axis] <= 1 else None


def _in_64_bits(x: NDArray) -> NDArray:
    """NumPy adds one element at a time, which loses digits that XLA's tree of additions keeps."""
    return x.astype(np.promote_types(x.dtype, "f8")) if KINDS[x.dtype] in INEXACT else x


@primitive("cumsum")
class Sum(Cumulative, Rearranging):
    repeats = True

    def identity(self, dtype: DType) -> Any:
        return 0

    def combine(self, x: Value, y: Value) -> Value:
        return x + y

    def accumulate(self, x: NDArray, axis: int) -> Any:
        x = _in_64_bits(x)
        return np.cumsum(x, axis, x.dtype)

    def transpose(self, cotangent: Value, x: Linear, *, axis: int, reverse: bool) -> list[Value]:
        name = "cummax" if cotangent.dtype == BOOL else self.name
        return [bind(name, cotangent, axis=axis, reverse=not reverse)]


class Nonlinear(Cumulative):
    @abc.abstractmethod
    def tangent(self, out: Value, before: Value, x: Value, dx: Value) -> Value:
        """The tangent along the first axis. `before` is the result for the preceding elements."""

    def jvp(self, out: Value, x: Value, dx: Value, *, axis: int, reverse: bool) -> Tangent:
        if x.shape[axis] <= 1:
            return dx
        dtype, wide = x.dtype, accumulator(x.dtype)

        def turned(v: Value) -> Value:
            return bind("rev", v, axes=(axis,)) if reverse else v

        if dtype != wide:
            out = bind(self.name, convert(x, wide), axis=axis, reverse=reverse)
        out, x, dx = (move_axis(turned(convert(v, wide)), axis, 0) for v in (out, x, dx))
        tangent = self.tangent(out, _delayed(out, self.identity(wide)), x, dx)
        return convert(turned(move_axis(tangent, 0, axis)), dtype)


@primitive("cumprod")
class Product(Nonlinear):
    def identity(self, dtype: DType) -> Any:
        return 1

    def combine(self, x: Value, y: Value) -> Value:
        return x * y

    def accumulate(self, x: NDArray, axis: int) -> Any:
        return np.cumprod(x, axis, x.dtype)

    def tangent(self, out: Value, before: Value, x: Value, dx: Value) -> Value:
        return _recurrence(x, before * dx)


@primitive("cummax", "cummin")
class Extremum(Nonlinear):
    """NaN wins. Tied elements share the derivative evenly, as in `reduce_max`."""

    kinds = ORDERED

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.is_max = name == "cummax"

    def identity(self, dtype: DType) -> Any:
        return bounds(dtype)[not self.is_max]

    def combine(self, x: Value, y: Value) -> Value:
        return bind("max" if self.is_max else "min", x, y)

    def accumulate(self, x: NDArray, axis: int) -> Any:
        result = (np.maximum if self.is_max else np.minimum).accumulate(x, axis)
        if KINDS[x.dtype] != FLOAT or np.all(result):
            return result
        # NumPy takes either zero, where -0 should be below 0.
        has_winner = np.logical_or.accumulate((x == 0) & (np.signbit(x) != self.is_max), axis)
        return np.where(result == 0, np.where(has_winner == self.is_max, 0.0, -0.0), result)

    def tangent(self, out: Value, before: Value, x: Value, dx: Value) -> Value:
        wins, stands = (v.equals(out) | v.differs(v) for v in (x, before))
        ties = _recurrence(stands, convert(wins, x.dtype))
        return _recurrence(stands, select(wins, dx, 0)) / ties


@primitive("cumlogsumexp")
class LogSumExp(Nonlinear):
    kinds = FLOAT

    def identity(self, dtype: DType) -> Any:
        return -math.inf

    def combine(self, x: Value, y: Value) -> Value:
        gap = select(x.equals(y), 0, bind("abs", x - y))
        return bind("max", x, y) + bind("log1p", bind("exp", -gap))

    def accumulate(self, x: NDArray, axis: int) -> Any:
        return np.logaddexp.accumulate(_in_64_bits(x), axis)

    def tangent(self, out: Value, before: Value, x: Value, dx: Value) -> Value:
        # Between equal infinities, all the weight goes to the later one.
        are_infinite = x.equals(before) & bind("abs", x).equals(math.inf)
        lead = select(are_infinite, math.inf, x - before)
        return _recurrence(bind("logistic", -lead), bind("logistic", lead) * dx)


def _delayed(x: Value, first: Any) -> Value:
    """`first`, and then all rows of `x` but the last."""
    padding = ((1, -1, 0), *[(0, 0, 0)] * (x.ndim - 1))
    return bind("pad", x, Literal(x.type.with_shape(()), first), padding=padding)


def _recurrence(a: Value, b: Value) -> Value:
    """The `h` with `h[0] = b[0]` and `h[i] = a[i] * h[i - 1] + b[i]`; a bool `a` selects.

    Two steps are one step of the same form, which gives the odd rows from a problem of half the
    size; each even row is then one more step (R. Ladner and M. Fischer, 1980).
    """
    count, *rest = b.shape
    if count == 1:
        return b

    def times(factor: Value, x: Value) -> Value:
        return select(factor, x, 0) if factor.dtype == BOOL else factor * x

    def alternate(x: Value, start: int, stop: int) -> Value:
        starts, strides = (start, *[0] * len(rest)), (2, *[1] * len(rest))
        return bind("slice", x, starts=starts, stops=(stop, *rest), strides=strides)

    half = count // 2
    (a0, a1), (b0, b1) = ([alternate(v, i, 2 * half) for i in (0, 1)] for v in (a, b))
    odd = _recurrence(times(a1, a0), times(a1, b0) + b1)
    # The first row is kept out of the product, where an infinite factor would make it NaN.
    stepped = times(alternate(a, 2, count), slice_axis(odd, 0, (count - 1) // 2, 0))
    even = concatenate([slice_axis(b, 0, 1, 0), stepped + alternate(b, 2, count)], 0)
    pairs = [reshape(v, (half, 1, *rest)) for v in (slice_axis(even, 0, half, 0), odd)]
    woven = reshape(concatenate(pairs, 1), (2 * half, *rest))
    return concatenate([woven, slice_axis(even, half, half + 1, 0)], 0) if count % 2 else woven
