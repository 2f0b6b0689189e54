"""Pooling. Padding and base dilation are a `pad` beforehand, with the combiner's identity."""

import functools
import math
import typing
from typing import Any, TypeAlias

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder
from txpr.builder import bind, build
from txpr.compose import broadcast, convert, reshape, select
from txpr.factors import Factors
from txpr.interpret import run
from txpr.padding import again, resized
from txpr.primitive import PRIMITIVES, Values, primitive
from txpr.primitives.checks import check_kind
from txpr.primitives.movement import Rearranging
from txpr.primitives.reduce import Reduction
from txpr.primitives.sliding import (
    check_positive,
    covered_shape,
    fold_windows,
    pooling_factors,
    window_axes,
    window_counts,
)
from txpr.primitives.winners import numbered
from txpr.tangents import ZERO, Linear, Tangent
from txpr.tape import Op, Tape
from txpr.types import BOOL, ArrayType, DType, Flags, NDArray, Shape, accumulator, dilated
from txpr.values import Literal, Value

Combiner: TypeAlias = typing.Literal["add", "mul", "max", "min", "and", "or"]

# For each elementwise primitive that combines, the one that does so along whole axes.
REDUCTIONS = {
    "add": "reduce_sum",
    "mul": "reduce_prod",
    "max": "reduce_max",
    "min": "reduce_min",
    "and": "reduce_and",
    "or": "reduce_or",
}


def reduction_of(combiner: str) -> Reduction:
    return typing.cast(Reduction, PRIMITIVES[REDUCTIONS[combiner]])


def working_dtype(combiner: str, dtype: DType) -> DType:
    return accumulator(dtype) if combiner in ("add", "mul") else dtype


@primitive("reduce_window")
class ReduceWindow(Rearranging):
    """Combine the elements, `dilation` apart, of each window that fits in the operand.

    Narrow floats are accumulated in float32. In `max` and `min` NaN wins, and the derivative is
    that of the first winner in row-major order.
    """

    repeats = True
    is_selection = True

    def infer(
        self, x: ArrayType, *, combiner: Combiner, window: Shape, strides: Shape, dilation: Shape
    ) -> ArrayType:
        check_kind(self.name, x, reduction_of(combiner).kinds)
        check_positive(self.name, x.ndim, window=window, strides=strides, dilation=dilation)
        return x.with_shape(window_counts(x.shape, window, strides, dilation))

    def factors(self, op: Op) -> Factors:
        return pooling_factors(op)

    def compute(self, x: NDArray, **params: Any) -> Any:
        return run(by_slices(ArrayType(x.shape, x.dtype), **params), [x])[0]

    def jvp(self, out: Value, x: Value, dx: Value, *, combiner: str, **geometry: Shape) -> Tangent:
        if out.type.size == 0:
            return ZERO
        if combiner == "add":
            return bind(self.name, dx, combiner=combiner, **geometry)
        if combiner == "mul":
            wide = [convert(v, accumulator(x.dtype)) for v in (x, dx)]
            return convert(fold_windows(_product_rule, wide, **geometry)[1], out.dtype)

        winners = bind("window_winners", x, combiner=combiner, **geometry)
        if not _are_tiles(**geometry):
            return bind("window_gather", dx, winners, **geometry)
        # No element is in two windows, so a mask spares a scatter.
        positions, corners = numbered(x.shape, winners.type, **geometry)
        wins = positions.equals(_untiled(corners + winners, geometry["window"], x.shape))
        return bind(self.name, select(wins, dx, 0), combiner="add", **geometry)

    def transpose(
        self,
        cotangent: Value,
        x: Linear,
        *,
        combiner: str,
        window: Shape,
        strides: Shape,
        dilation: Shape,
    ) -> list[Value]:
        if combiner != "add":
            raise self.not_linear()
        shape, counts = x.type.shape, cotangent.shape
        zero = Literal(cotangent.type.with_shape(()), 0)
        if cotangent.type.size == 0:
            return [Literal(cotangent.type.with_shape(shape), 0)]
        if _are_tiles(window, strides, dilation):
            return [_untiled(cotangent, window, shape)]
        # Each element gets the sum over the windows that hold it, which is a window sum again.
        padding = tuple(
            (dilated(size, apart) - 1, whole - dilated(count, stride), stride - 1)
            for whole, count, size, stride, apart in zip(
                shape, counts, window, strides, dilation, strict=True
            )
        )
        summed = bind(
            self.name,
            bind("pad", cotangent, zero, padding=padding),
            combiner="or" if cotangent.dtype == BOOL else "add",
            window=window,
            strides=(1,) * len(shape),
            dilation=dilation,
        )
        return [summed]

    def batch(self, size: int, batched: Flags, x: Value, *, combiner: str, **sizes: Shape) -> Value:
        geometry = {name: (1, *entries) for name, entries in sizes.items()}
        return bind(self.name, x, combiner=combiner, **geometry)

    def count_flops(self, op: Op) -> int:
        return op.results[0].type.size * math.prod(op.params["window"])

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [window_axes(op, operands[0], outline)]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        ((x, axes),) = operands
        return again(op, [resized(x, covered_shape(op, axes, results[0]))])


def _product_rule(earlier: Values, later: Values) -> Values:
    """Multiply two pairs `(value, tangent)`. Unlike `out / x`, this is exact at zeros."""
    (a, da), (b, db) = earlier, later
    return a * b, da * b + db * a


def _are_tiles(window: Shape, strides: Shape, dilation: Shape) -> bool:
    return window == strides and set(dilation) <= {1}


def _untiled(pooled: Value, window: Shape, shape: Shape) -> Value:
    """Each element throughout its tile, and zeros where no whole tile fits in `shape`."""
    pairs = list(zip(pooled.shape, window, strict=True))
    tiles = broadcast(pooled, sum(pairs, ()), range(0, 2 * len(pairs), 2))
    covered = reshape(tiles, map(math.prod, pairs))
    # Even if nothing is left over, so that the tapes for odd and even sizes can be padded alike.
    rest = tuple((0, whole - part, 0) for whole, part in zip(shape, covered.shape, strict=True))
    return bind("pad", covered, Literal(pooled.type.with_shape(()), 0), padding=rest)


@functools.lru_cache(maxsize=256)
def by_slices(type: ArrayType, *, combiner: str, **geometry: Shape) -> Tape:
    """`reduce_window` as a tape of slices and elementwise operations."""

    def pool(x: Value) -> Values:
        wide = convert(x, working_dtype(combiner, x.dtype))
        (folded,) = fold_windows(lambda a, b: [bind(combiner, *a, *b)], [wide], **geometry)
        return [convert(folded, x.dtype)]

    return build("reduce_window", [type], pool)
