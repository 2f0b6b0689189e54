"""The general matrix product."""

import math
import typing
from typing import Any, TypeAlias

import numpy as np

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, tie
from txpr.builder import bind
from txpr.compose import convert, move_axis, transpose
from txpr.errors import ShapeError
from txpr.factors import Factors
from txpr.lists import at, inverse, shifted, without
from txpr.primitive import Linearity, Simple, Values, primitive
from txpr.primitives.checks import check_axes, check_kind, check_same_dtype, check_wider
from txpr.tangents import Linear, Tangent, through
from txpr.tape import Op
from txpr.types import NUMBER, ArrayType, Axes, DType, Flags, NDArray, accumulator
from txpr.values import Value

# Axes of the left operand, and the axes of the right one that they are paired with.
Pairs: TypeAlias = tuple[Axes, Axes]


def free_axes(rank: int, side: int, contracting: Pairs, batch: Pairs) -> Axes:
    """The axes of the left (0) or right (1) operand that are paired with none of the other's."""
    return without(range(rank), contracting[side] + batch[side])


@primitive("dot_general")
class DotGeneral(Simple):
    """The result has the batch axes, the left operand's free axes, then the right one's.

    `dtype` names a result that is wider than the operands. Narrow floats accumulate in float32.
    """

    linearity = Linearity.SEPARATE

    def infer(
        self,
        x: ArrayType,
        y: ArrayType,
        *,
        contracting: Pairs,
        batch: Pairs = ((), ()),
        precision: typing.Literal["default", "high", "highest"] = "default",
        dtype: DType | None = None,
    ) -> ArrayType:
        check_same_dtype(self.name, x, y)
        check_kind(self.name, x, "b" + NUMBER, "operands")
        for side, operand in enumerate((x, y)):
            paired = contracting[side] + batch[side]
            check_axes(self.name, "the contracting and batch axes", paired, operand.ndim)
        for role, (left, right) in (("contracting", contracting), ("batch", batch)):
            if at(x.shape, left) != at(y.shape, right):
                raise ShapeError(
                    f"dot_general: the {role} axes of {x} and {y} must have the same sizes, "
                    f"got {at(x.shape, left)} and {at(y.shape, right)}.\n"
                    "Transpose or reshape an operand so that they line up."
                )
        check_wider(self.name, x, dtype)
        free = [
            at(operand.shape, free_axes(operand.ndim, side, contracting, batch))
            for side, operand in enumerate((x, y))
        ]
        return ArrayType((*at(x.shape, batch[0]), *free[0], *free[1]), _or(dtype, x.dtype))

    def factors(self, op: Op) -> Factors:
        (x, y), contracting, batch = op.operands, op.params["contracting"], op.params["batch"]
        paired = dict(zip(contracting[1] + batch[1], contracting[0] + batch[0], strict=True))
        right = tuple(paired.get(i, x.ndim + i) for i in range(y.ndim))
        rows, columns = (free_axes(z.ndim, i, contracting, batch) for i, z in enumerate((x, y)))
        return Factors([tuple(range(x.ndim)), right], [(*batch[0], *rows, *at(right, columns))])

    def compute(
        self, x: NDArray, y: NDArray, *, contracting: Pairs, batch: Pairs, **rest: Any
    ) -> Any:
        dtype = accumulator(_or(rest["dtype"], x.dtype))

        def as_matrices(array: NDArray, *groups: Axes) -> NDArray:
            sizes = [math.prod(at(array.shape, group)) for group in groups]
            return array.astype(dtype, copy=False).transpose(sum(groups, ())).reshape(sizes)

        rows = free_axes(x.ndim, 0, contracting, batch)
        columns = free_axes(y.ndim, 1, contracting, batch)
        left = as_matrices(x, batch[0], rows, contracting[0])
        right = as_matrices(y, batch[1], contracting[1], columns)
        return (left @ right).reshape(at(x.shape, batch[0] + rows) + at(y.shape, columns))

    def jvp(
        self, out: Value, x: Value, y: Value, dx: Tangent, dy: Tangent, **params: Any
    ) -> Tangent:
        by_x = through(lambda d: bind(self.name, d, y, **params), dx)
        return by_x + through(lambda d: bind(self.name, x, d, **params), dy)

    def transpose(
        self,
        cotangent: Value,
        x: Value | Linear,
        y: Value | Linear,
        *,
        contracting: Pairs,
        batch: Pairs,
        precision: str,
        dtype: DType | None,
    ) -> list[Value | None]:
        side, linear, known = (0, x, y) if isinstance(x, Linear) else (1, y, x)
        if isinstance(known, Linear):
            raise self.not_linear()
        own_free = free_axes(linear.type.ndim, side, contracting, batch)
        known_free = free_axes(known.ndim, 1 - side, contracting, batch)
        count = len(batch[0])
        start = count + (len(own_free) if side == 0 else 0)

        own_contracted = at(contracting[side], inverse(contracting[1 - side]))
        # The cotangent takes the linear operand's side, unless the other spares a transposition.
        orders = batch[side] + own_free + own_contracted, batch[side] + own_contracted + own_free
        in_order = tuple(range(linear.type.ndim))
        new_side = 1 - side if orders[1 - side] == in_order != orders[side] else side

        def ordered(for_cotangent: Any, for_known: Any) -> Any:
            return (for_cotangent, for_known) if new_side == 0 else (for_known, for_cotangent)

        product = bind(
            self.name,
            *ordered(cotangent, convert(known, cotangent.dtype)),
            contracting=ordered(tuple(range(start, start + len(known_free))), known_free),
            batch=ordered(tuple(range(count)), batch[1 - side]),
            precision=precision,
        )
        result = convert(transpose(product, inverse(orders[new_side])), linear.type.dtype)
        return [None, result] if side else [result, None]

    def batch(
        self,
        size: int,
        batched: Flags,
        x: Value,
        y: Value,
        *,
        contracting: Pairs,
        batch: Pairs,
        **rest: Any,
    ) -> Value:
        x_shift, y_shift = (1 if has else 0 for has in batched)
        rows = len(free_axes(x.ndim - x_shift, 0, contracting, batch))
        contracting, batch = (
            (shifted(left, x_shift), shifted(right, y_shift))
            for left, right in (contracting, batch)
        )
        if all(batched):
            batch, batch_axis = ((0, *batch[0]), (0, *batch[1])), 0
        elif batched[1] and not batch[0] and y.ndim == len(contracting[1]) + 1:
            # A batch of vectors goes on the left, where its axis comes first with no transposition.
            x, y, contracting, batch_axis = y, x, contracting[::-1], 0
        else:  # the new axis is the first free axis of its operand
            batch_axis = len(batch[0]) + (rows if batched[1] else 0)
        product = bind(self.name, x, y, contracting=contracting, batch=batch, **rest)
        return move_axis(product, batch_axis, 0)

    def count_flops(self, op: Op) -> int:
        depth = math.prod(at(op.operands[0].shape, op.params["contracting"][0]))
        # An outer product has nothing to add up.
        return (1 if depth == 1 else 2 * depth) * op.results[0].type.size

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        (x, y), contracting, batch = operands, op.params["contracting"], op.params["batch"]
        tie(at(x, contracting[0]), at(y, contracting[1]))
        for side, along in enumerate(contracting):
            outline.needs_zeros(side, along)  # both factors, as zero times NaN is NaN
        rows, columns = (
            at(axes, free_axes(len(axes), side, contracting, batch))
            for side, axes in enumerate(operands)
        )
        return [(*tie(at(x, batch[0]), at(y, batch[1])), *rows, *columns)]

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        return None


def _or(dtype: DType | None, default: DType) -> DType:
    return np.dtype(default if dtype is None else dtype)
