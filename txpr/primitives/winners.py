"""The derivative of pooling by `max` or `min`: which element wins each window, and routing by it.

A winner is numbered by its row-major position in the box that its window spans. So its number does
not depend on where the window is, or on axes along which the window has one element.
"""

import abc
import functools
import math
import operator
import typing
from typing import Any

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, new_axes, tie
from txpr.builder import bind, build
from txpr.compose import all_batched, convert, iota, reshape, select
from txpr.errors import ShapeError
from txpr.factors import Factors
from txpr.interpret import run
from txpr.padding import again, filled, resized
from txpr.primitive import Linearity, Simple, Values, primitive
from txpr.primitives.checks import check_kind
from txpr.primitives.sliding import (
    check_positive,
    covered_shape,
    fold_windows,
    pooling_factors,
    window_axes,
    window_counts,
)
from txpr.tangents import ZERO, Linear, Tangent, through
from txpr.tape import Op, Tape
from txpr.types import ArrayType, Flags, NDArray, Shape, counter_dtype, dilated
from txpr.values import Literal, Value


class Windowed(Simple):
    """A primitive over windows that is computed by other primitives, where no kernel takes it."""

    def factors(self, op: Op) -> Factors:
        return pooling_factors(op)

    @abc.abstractmethod
    def write_out(self, *args: Any, **params: Any) -> Value:
        """`(*operands, **params)`: record the result, which is not empty."""

    def written_out(self, *types: ArrayType, **params: Any) -> Tape:
        """The tape that computes the result from operands of these `types`."""
        return _written_out(self, *types, **params)

    def compute(self, *arrays: NDArray, **params: Any) -> Any:
        types = (ArrayType(x.shape, x.dtype) for x in arrays)
        return run(self.written_out(*types, **params), arrays)[0]

    def batch(self, size: int, batched: Flags, *operands: Value, **params: Any) -> Value:
        grown = {name: (1, *params[name]) for name in ("window", "strides", "dilation")}
        if "shape" in params:
            grown["shape"] = (size, *params["shape"])
        return bind(self.name, *all_batched(operands, batched, size), **params | grown)

    def count_flops(self, op: Op) -> int:
        return 0

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [tie(window_axes(op, operands[0], outline), *operands[1:])]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        (x, axes), *winners = operands
        whole = resized(x, covered_shape(op, axes, results[0]))
        return again(op, [whole, *(y.value for y in winners)])


@functools.lru_cache(maxsize=256)
def _written_out(primitive: Windowed, *types: ArrayType, **params: Any) -> Tape:
    result = primitive.infer(*types, **params)
    if any(x.size == 0 for x in (*types, result)):
        return build(primitive.name, types, lambda *_: [Literal(result, 0)])
    return build(primitive.name, types, lambda *xs: [primitive.write_out(*xs, **params)])


def _winners_type(
    name: str, shape: Shape, window: Shape, strides: Shape, dilation: Shape
) -> ArrayType:
    check_positive(name, len(shape), window=window, strides=strides, dilation=dilation)
    dtype = counter_dtype(math.prod(map(dilated, window, dilation)))
    return ArrayType(window_counts(shape, window, strides, dilation), dtype)


def _places(sizes: Shape) -> Shape:
    """What one step along each axis adds to a row-major position."""
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


def _weighted_indices(type: ArrayType, weights: Shape) -> Value:
    """At each element, the sum of its indices times these `weights`."""
    terms = [iota(type.shape, axis, type.dtype) * n for axis, n in enumerate(weights) if n]
    return sum(terms[1:], terms[0]) if terms else Literal(type, 0)


def numbered(
    shape: Shape, winners: ArrayType, *, window: Shape, strides: Shape, dilation: Shape
) -> tuple[Value, Value]:
    """A position for each element and for each window, which differ by the element's number there.

    They may wrap round, which leaves their differences right.
    """
    spans = tuple(map(dilated, window, dilation))
    weights = tuple(n if span > 1 else 0 for n, span in zip(_places(spans), spans, strict=True))
    corners = _weighted_indices(winners, tuple(map(operator.mul, weights, strides)))
    return _weighted_indices(winners.with_shape(shape), weights), corners


def keeps_lead(earlier: Value, later: Value, combiner: str) -> Value:
    """Whether the `earlier` of two elements wins under "max" or "min"."""
    return (earlier >= later if combiner == "max" else earlier <= later) | earlier.differs(earlier)


@primitive("window_winners")
class WindowWinners(Windowed):
    """The number of the first greatest, or least, element of each window. NaN wins."""

    def infer(
        self,
        x: ArrayType,
        *,
        combiner: typing.Literal["max", "min"],
        window: Shape,
        strides: Shape,
        dilation: Shape,
    ) -> ArrayType:
        check_kind(self.name, x, "fc")
        return _winners_type(self.name, x.shape, window, strides, dilation)

    def write_out(self, x: Value, *, combiner: str, **geometry: Shape) -> Value:
        def better(earlier: Values, later: Values) -> Values:
            (a, i), (b, j) = earlier, later
            stays = keeps_lead(a, b, combiner)
            return select(stays, a, b), select(stays, i, j)

        type = _winners_type(self.name, x.shape, **geometry)
        positions, corners = numbered(x.shape, type, **geometry)
        return fold_windows(better, [x, positions], **geometry)[1] - corners

    def jvp(self, *args: Any, **params: Any) -> Tangent:
        return ZERO

    def count_flops(self, op: Op) -> int:
        return op.results[0].type.size * math.prod(op.params["window"])


class Routing(Windowed):
    """Linear in its first operand. A number that is outside its window routes nothing."""

    is_selection = True
    linearity = Linearity.SEPARATE

    def jvp(
        self, out: Value, x: Value, winners: Value, dx: Tangent, _: Tangent, **params: Any
    ) -> Tangent:
        return through(lambda d: bind(self.name, d, winners, **params), dx)

    def _check_winners(self, shape: Shape, winners: ArrayType, *geometry: Shape) -> None:
        if winners != (expected := _winners_type(self.name, shape, *geometry)):
            raise ShapeError(f"{self.name}: the winners must be {expected}, got {winners}.")


def _indices(
    shape: Shape, winners: Value, *, window: Shape, strides: Shape, dilation: Shape
) -> tuple[Value, Value]:
    """Each winner's index in a flattened array of this `shape`, and whether it is in its window."""
    spans, places = tuple(map(dilated, window, dilation)), _places(shape)
    type = winners.type.with_dtype(counter_dtype(math.prod(shape)))
    steps = zip(places, strides, winners.shape, strict=True)
    indices = _weighted_indices(
        type, tuple(n * step if count > 1 else 0 for n, step, count in steps)
    )
    is_inside = (winners >= 0) & (winners < math.prod(spans))
    number = convert(select(is_inside, winners, 0), type.dtype)
    for span, unit, place in zip(spans, _places(spans), places, strict=True):
        if span > 1:
            quotient = bind("div", number, Literal(type, unit))
            indices += bind("rem", quotient, Literal(type, span)) * place
    return reshape(indices, (*winners.shape, 1)), is_inside


@primitive("window_gather")
class WindowGather(Routing):
    """From each window of `x`, the element with the number in `winners`."""

    def infer(
        self, x: ArrayType, winners: ArrayType, *, window: Shape, strides: Shape, dilation: Shape
    ) -> ArrayType:
        self._check_winners(x.shape, winners, window, strides, dilation)
        return x.with_shape(winners.shape)

    def write_out(self, x: Value, winners: Value, **geometry: Shape) -> Value:
        indices, is_inside = _indices(x.shape, winners, **geometry)
        flat = reshape(x, [x.type.size])
        picked = bind("gather", flat, indices, sizes=(1,), collapsed=(0,), index_map=(0,))
        return select(is_inside, picked, 0)

    def transpose(
        self, cotangent: Value, x: Linear, winners: Value, **geometry: Shape
    ) -> list[Value | None]:
        return [bind("window_scatter", cotangent, winners, shape=x.type.shape, **geometry), None]


@primitive("window_scatter")
class WindowScatter(Routing):
    """Zeros of this `shape`, with each of `x` added to its window's winner."""

    def infer(
        self,
        x: ArrayType,
        winners: ArrayType,
        *,
        shape: Shape,
        window: Shape,
        strides: Shape,
        dilation: Shape,
    ) -> ArrayType:
        self._check_winners(shape, winners, window, strides, dilation)
        if x.shape != winners.shape:
            raise ShapeError(f"{self.name}: operands must have one shape, got {x} and {winners}.")
        return x.with_shape(shape)

    def write_out(self, x: Value, winners: Value, *, shape: Shape, **geometry: Shape) -> Value:
        indices, is_inside = _indices(shape, winners, **geometry)
        zeros, updates = Literal(x.type.with_shape((math.prod(shape),)), 0), select(is_inside, x, 0)
        summed = bind(
            "scatter", zeros, indices, updates, update="add", collapsed=(0,), index_map=(0,)
        )
        return reshape(summed, shape)

    def transpose(
        self, cotangent: Value, x: Linear, winners: Value, *, shape: Shape, **geometry: Shape
    ) -> list[Value | None]:
        return [bind("window_gather", cotangent, winners, **geometry), None]

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        axes = new_axes(op.params["shape"])
        tie(window_axes(op, axes, outline), *operands)
        triples = zip(op.params["shape"], operands[0], op.params["strides"], strict=True)
        return [
            tie(axes, [outline.following(size, [own], stride) for size, own, stride in triples])
        ]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        x, (winners, _) = operands
        shape = covered_shape(op, results[0], x.axes)
        sliding = [axis for axis, own in enumerate(x.axes) if own is not results[0][axis]]
        return again(op, [filled(x, 0, sliding), winners], shape=shape)
