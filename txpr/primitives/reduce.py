"""Reductions over named axes. An empty list of axes reduces nothing."""

import math
from typing import Any

import numpy as np

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder
from txpr.builder import bind
from txpr.compose import (
    broadcast,
    concatenate,
    convert,
    reshape,
    slice_axis,
    total,
    transpose,
    unreduce,
)
from txpr.errors import ShapeError
from txpr.factors import (
    Factors,
    along,
)
from txpr.lists import at, shifted, without
from txpr.padding import again, filled
from txpr.primitive import Producers, Simple, Values, primitive
from txpr.primitives.checks import check_axes, check_kind
from txpr.primitives.movement import Rearranging
from txpr.tangents import ZERO, Linear, Tangent, only_where, through
from txpr.tape import Op
from txpr.types import (
    BITS,
    FLOAT,
    INTEGER,
    KINDS,
    NUMBER,
    ORDERED,
    ArrayType,
    Axes,
    DType,
    Flags,
    NDArray,
    accumulator,
    bounds,
)
from txpr.values import Value

# The reductions whose partial results the devices can combine, and by what.
_COMBINERS = {
    "reduce_sum": "sum",
    "reduce_max": "max",
    "reduce_or": "max",
    "reduce_min": "min",
    "reduce_and": "min",
}
_IDEMPOTENT = ("reduce_max", "reduce_min", "reduce_or", "reduce_and")


def reduction_factors(op: Op, axes: Axes, combiner: str | None) -> Factors:
    """The factors of a reduction over `axes`, which must be whole unless it has a `combiner`."""
    kept = without(range(op.operands[0].ndim), axes)
    return Factors(along(op, () if combiner else axes).operands, [kept], combiner or "sum")


class Reduction(Simple):
    """Narrow floats are accumulated in float32."""

    kinds = NUMBER
    ufunc: np.ufunc

    def identity(self, dtype: DType) -> Any:
        """The result for no elements."""
        return np.array(self.ufunc.identity).astype(dtype)

    def infer(self, x: ArrayType, *, axes: Axes) -> ArrayType:
        check_kind(self.name, x, self.kinds)
        check_axes(self.name, "axes", axes, x.ndim)
        return x.with_shape(without(x.shape, axes))

    def factors(self, op: Op) -> Factors:
        is_bitwise = self.kinds == BITS and op.operands[0].type.kind != "b"
        return reduction_factors(
            op, op.params["axes"], None if is_bitwise else _COMBINERS.get(self.name)
        )

    def compute(self, x: NDArray, *, axes: Axes) -> Any:
        dtype = accumulator(x.dtype)
        return self.ufunc.reduce(x, axes, dtype, initial=self.identity(dtype))

    def batch(self, size: int, batched: Flags, x: Value, *, axes: Axes) -> Value:
        return bind(self.name, x, axes=shifted(axes))

    def count_flops(self, op: Op) -> int:
        return op.operands[0].type.size

    def simplify(self, producer: Producers, x: Value, *, axes: Axes) -> Value | None:
        if all(x.shape[axis] == 1 for axis in axes):
            return reshape(x, without(x.shape, axes))
        op = producer(x) if self.name in _IDEMPOTENT else None
        if not (op and op.name == "broadcast_in_dim" and x.type.size > op.operands[0].type.size):
            return None
        # Copies cannot change the result. The mask of a cotangent often has them.
        dims, kept = op.params["dims"], without(range(x.ndim), axes)
        own = tuple(i for i, dim in enumerate(dims) if dim in axes)
        reduced = bind(self.name, *op.operands, axes=own) if own else op.operands[0]
        return broadcast(reduced, at(x.shape, kept), map(kept.index, without(dims, own)))

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [without(operands[0], op.params["axes"])]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        identity = self.identity(op.results[0].dtype)
        return again(op, [filled(operands[0], identity, op.params["axes"])])


@primitive("reduce_sum")
class Sum(Reduction, Rearranging):
    ufunc = np.add

    def transpose(self, cotangent: Value, x: Linear, *, axes: Axes) -> list[Value]:
        return [unreduce(cotangent, x.type.shape, axes)]


@primitive("reduce_prod")
class Product(Reduction):
    ufunc = np.multiply

    def jvp(self, out: Value, x: Value, dx: Value, *, axes: Axes) -> Tangent:
        # The product rule over a tree of pairs. Unlike out / x, it is exact at zeros, to any order.
        count = math.prod(at(x.shape, axes))
        if count == 0:
            return ZERO
        order = (*axes, *without(range(x.ndim), axes))
        x, dx = (convert(v, accumulator(out.dtype)) for v in (x, dx))
        x, dx = (reshape(transpose(v, order), (count, *out.shape)) for v in (x, dx))
        while count > 1:
            half = count // 2
            spans = (0, half), (half, 2 * half), (2 * half, count)
            (a, b, odd), (da, db, dodd) = ([slice_axis(v, *s, 0) for s in spans] for v in (x, dx))
            x, dx = a * b, da * b + db * a
            if count % 2:
                x, dx = concatenate([x, odd], 0), concatenate([dx, dodd], 0)
            count -= half
        return convert(reshape(dx, out.shape), out.dtype)


@primitive("reduce_max", "reduce_min")
class Extremum(Reduction):
    """NaN wins. Tied elements share the derivative evenly."""

    kinds = ORDERED
    is_selection = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.ufunc = np.maximum if name == "reduce_max" else np.minimum

    def identity(self, dtype: DType) -> Any:
        least, greatest = bounds(dtype)
        return least if self.ufunc is np.maximum else greatest

    def compute(self, x: NDArray, *, axes: Axes) -> Any:
        result = super().compute(x, axes=axes)
        if KINDS[x.dtype] != FLOAT or np.all(result):
            return result
        # NumPy takes either zero, where -0 should be below 0.
        is_max = self.ufunc is np.maximum
        has_winner = np.any((x == 0) & (np.signbit(x) != is_max), axes)
        return np.where(result == 0, np.where(has_winner == is_max, 0.0, -0.0), result)

    def jvp(self, out: Value, x: Value, dx: Value, *, axes: Axes) -> Tangent:
        wins = x.equals(unreduce(out, x.shape, axes)) | x.differs(x)
        wide = accumulator(x.dtype)  # float16 cannot count past 2,048 ties
        shared = through(lambda d: total(d, axes), only_where(wins, convert(dx, wide)))
        return through(lambda d: convert(d, x.dtype), shared / total(convert(wins, wide), axes))


@primitive("reduce_and", "reduce_or", "reduce_xor")
class Logical(Reduction):
    kinds = BITS

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.ufunc = getattr(np, name.replace("reduce", "bitwise"))

    def jvp(self, *args: Any, **params: Any) -> Tangent:
        return ZERO


@primitive("argmax", "argmin")
class IndexOfExtremum(Simple):
    """The index of the first NaN or, if there is none, of the first extremum."""

    def infer(self, x: ArrayType, *, axis: int, dtype: DType) -> ArrayType:
        check_kind(self.name, x, ORDERED)
        check_axes(self.name, "axis", (axis,), x.ndim)
        result = ArrayType(without(x.shape, [axis]), dtype)
        check_kind(self.name, result, INTEGER, "the index dtype")
        if not 0 < x.shape[axis] <= bounds(dtype)[1] + 1:
            raise ShapeError(
                f"{self.name}: axis {axis} of {x} must have at least one element, "
                f"and no more than {dtype} can number."
            )
        return result

    def factors(self, op: Op) -> Factors:
        return reduction_factors(op, (op.params["axis"],), None)

    def compute(self, x: NDArray, *, axis: int, dtype: DType) -> Any:
        return getattr(np, self.name)(x.astype(accumulator(x.dtype), copy=False), axis)

    def jvp(self, *args: Any, **params: Any) -> Tangent:
        return ZERO

    def batch(self, size: int, batched: Flags, x: Value, *, axis: int, dtype: DType) -> Value:
        return bind(self.name, x, axis=axis + 1, dtype=dtype)

    def count_flops(self, op: Op) -> int:
        return op.operands[0].type.size

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [without(operands[0], [op.params["axis"]])]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        # Where the padding ties with real elements, those come first.
        least, greatest = bounds(op.operands[0].dtype)
        loser = least if self.name == "argmax" else greatest
        return again(op, [filled(operands[0], loser, [op.params["axis"]])])
