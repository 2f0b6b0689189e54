"""Running reductions along one axis, from its start or, with `reverse`, from its end.

The tangent of each but the sum is a `recurrence`. That involves no division, and so is exact at
zeros to any order.
"""

import abc
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from txpr.axes import ArrayAxes, Outline, Padded, PaddedValues, Padder, tie
from txpr.builder import bind
from txpr.compose import all_batched, convert, select
from txpr.factors import (
    Factors,
    Refuse,
    along,
    check_whole,
)
from txpr.padding import again, filled, flipped
from txpr.primitive import Producers, Simple, Values, primitive
from txpr.primitives.checks import check_axes, check_kind, check_same_dtype, check_same_shape
from txpr.primitives.movement import Rearranging
from txpr.sharding import ShardedDims
from txpr.tangents import Linear, Tangent, instantiate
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


def widest(dtype: DType) -> DType:
    """The dtype in which adding one element at a time is as accurate as a tree of additions."""
    return np.dtype({"f": "f8", "c": "c16"}.get(KINDS[dtype], dtype))


def delayed(x: Value, first: Any, axis: int, reverse: bool, by: int = 1) -> Value:
    """`x` moved on along `axis`, with `first` at the positions that it leaves."""
    padding = [(0, 0, 0)] * x.ndim
    if x.shape[axis]:
        padding[axis] = (-by, by, 0) if reverse else (by, -by, 0)
    return bind("pad", x, Literal(x.type.with_shape(()), first), padding=tuple(padding))


def scaled(factor: Value, x: Value) -> Value:
    """`factor * x`, where False gives zero even for an infinite `x`."""
    return select(factor, x, 0) if factor.dtype == BOOL else factor * x


class Cumulative(Simple):
    """Narrow floats are accumulated in float32."""

    kinds = NUMBER

    @abc.abstractmethod
    def identity(self, dtype: DType) -> Any:
        """The result for no elements."""

    def factors(self, op: Op) -> Factors:
        return along(op, [op.params["axis"]])

    def result_dims(self, op: Op, refuse: Refuse) -> Sequence[ShardedDims]:
        check_whole(op, op.operands[0], [op.params["axis"]], refuse)
        return super().result_dims(op, refuse)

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

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return operands

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        if not op.params["reverse"]:  # the padding comes last
            return None
        identity = self.identity(op.results[0].dtype)
        return again(op, [filled(operands[0], identity, [op.params["axis"]])])


@primitive("cumsum")
class Sum(Cumulative, Rearranging):
    repeats = True

    def identity(self, dtype: DType) -> Any:
        return 0

    def combine(self, x: Value, y: Value) -> Value:
        return x + y

    def accumulate(self, x: NDArray, axis: int) -> Any:
        return np.cumsum(x, axis, widest(x.dtype))

    def transpose(self, cotangent: Value, x: Linear, *, axis: int, reverse: bool) -> list[Value]:
        name = "cummax" if cotangent.dtype == BOOL else self.name
        return [bind(name, cotangent, axis=axis, reverse=not reverse)]


class Nonlinear(Cumulative):
    @abc.abstractmethod
    def tangent(self, out: Value, before: Value, x: Value, dx: Value, **way: Any) -> Value:
        """`before` is the result for the preceding elements; `way` is `axis` and `reverse`."""

    def jvp(self, out: Value, x: Value, dx: Value, **way: Any) -> Tangent:
        dtype, wide = x.dtype, accumulator(x.dtype)
        if dtype != wide:
            x, dx = convert(x, wide), convert(dx, wide)
            out = bind(self.name, x, **way)
        before = delayed(out, self.identity(wide), **way)
        return convert(self.tangent(out, before, x, dx, **way), dtype)


@primitive("cumprod")
class Product(Nonlinear):
    def identity(self, dtype: DType) -> Any:
        return 1

    def combine(self, x: Value, y: Value) -> Value:
        return x * y

    def accumulate(self, x: NDArray, axis: int) -> Any:
        return np.cumprod(x, axis, x.dtype)

    def tangent(self, out: Value, before: Value, x: Value, dx: Value, **way: Any) -> Value:
        return bind("recurrence", x, before * dx, **way)


@primitive("cummax", "cummin")
class Extremum(Nonlinear):
    """NaN wins. Tied elements share the derivative evenly, as in `reduce_max`."""

    kinds = ORDERED

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.is_max = name == "cummax"

    def identity(self, dtype: DType) -> Any:
        least, greatest = bounds(dtype)
        return least if self.is_max else greatest

    def combine(self, x: Value, y: Value) -> Value:
        return bind("max" if self.is_max else "min", x, y)

    def accumulate(self, x: NDArray, axis: int) -> Any:
        result = (np.maximum if self.is_max else np.minimum).accumulate(x, axis)
        if KINDS[x.dtype] != FLOAT or np.all(result):
            return result
        # NumPy takes either zero, where -0 should be below 0.
        has_winner = np.logical_or.accumulate((x == 0) & (np.signbit(x) != self.is_max), axis)
        return np.where(result == 0, np.where(has_winner == self.is_max, 0.0, -0.0), result)

    def tangent(self, out: Value, before: Value, x: Value, dx: Value, **way: Any) -> Value:
        wins, stands = (v.equals(out) | v.differs(v) for v in (x, before))
        ties = bind("recurrence", stands, convert(wins, x.dtype), **way)
        return bind("recurrence", stands, select(wins, dx, 0), **way) / ties


@primitive("cumlogsumexp")
class LogSumExp(Nonlinear):
    kinds = FLOAT

    def identity(self, dtype: DType) -> Any:
        return -math.inf

    def combine(self, x: Value, y: Value) -> Value:
        gap = select(x.equals(y), 0, bind("abs", x - y))
        return bind("max", x, y) + bind("log1p", bind("exp", -gap))

    def accumulate(self, x: NDArray, axis: int) -> Any:
        return np.logaddexp.accumulate(x, axis, widest(x.dtype))

    def tangent(self, out: Value, before: Value, x: Value, dx: Value, **way: Any) -> Value:
        # Between equal infinities, all the weight goes to the later one.
        are_infinite = x.equals(before) & bind("abs", x).equals(math.inf)
        lead = select(are_infinite, math.inf, x - before)
        return bind("recurrence", bind("logistic", -lead), bind("logistic", lead) * dx, **way)


@primitive("recurrence")
class Recurrence(Simple):
    """The `h` with `h[0] = b[0]` and `h[i] = a[i] * h[i - 1] + b[i]`, where `a` may be bool."""

    def infer(self, a: ArrayType, b: ArrayType, *, axis: int, reverse: bool = False) -> ArrayType:
        check_kind(self.name, b, INEXACT)
        check_same_shape(self.name, a, b)
        if a.dtype != BOOL:
            check_same_dtype(self.name, a, b)
        check_axes(self.name, "axis", (axis,), b.ndim)
        return b

    def factors(self, op: Op) -> Factors:
        return along(op, [op.params["axis"]])

    def compute(self, a: NDArray, b: NDArray, *, axis: int, reverse: bool) -> Any:
        result, step = b.astype(widest(b.dtype)), -1 if reverse else 1
        a, h = (np.moveaxis(v, axis, 0)[::step] for v in (a.astype(widest(a.dtype)), result))
        # Two steps are one step of the same form, so each round reaches twice as far back.
        for bit in range(max(len(h) - 1, 0).bit_length()):
            reach = 1 << bit
            factor, earlier = a[reach:], h[:-reach]
            h[reach:] += np.where(factor, earlier, 0) if a.dtype == BOOL else factor * earlier
            a[reach:] *= a[:-reach]
        return result

    def jvp(self, out: Value, a: Value, b: Value, da: Tangent, db: Tangent, **way: Any) -> Tangent:
        return bind(self.name, a, instantiate(da * delayed(out, 0, **way) + db, b.type), **way)

    def transpose(
        self, cotangent: Value, a: Value | Linear, b: Value | Linear, *, axis: int, reverse: bool
    ) -> list[Value | None]:
        if isinstance(a, Linear):
            raise self.not_linear()
        following = delayed(a, 0, axis, not reverse)
        return [None, bind(self.name, following, cotangent, axis=axis, reverse=not reverse)]

    def batch(self, size: int, batched: Flags, *operands: Value, axis: int, reverse: bool) -> Value:
        a, b = all_batched(operands, batched, size)
        return bind(self.name, a, b, axis=axis + 1, reverse=reverse)

    def count_flops(self, op: Op) -> int:
        return 2 * op.results[0].type.size

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [tie(*operands)]

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        (axes,), along = results, [op.params["axis"]]
        if not (op.params["reverse"] and axes[along[0]].varies):
            return None
        # Zeros in the padding would not do, as the last real factor may be infinite.
        (forward,) = again(op, [flipped(x, along) for x in operands], reverse=False)
        return [flipped(Padded(forward, axes), along)]
