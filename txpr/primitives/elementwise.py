"""What all elementwise primitives have in common."""

import math
from collections.abc import Sequence
from typing import Any

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, tie
from txpr.builder import bind
from txpr.compose import all_batched, convert
from txpr.factors import (
    Factors,
    along,
)
from txpr.interpret import evaluate
from txpr.primitive import Cotangents, Expense, Operands, Producers, Simple, Values, sole
from txpr.primitives.checks import check_kind, check_same_dtype, check_same_shape
from txpr.tangents import Cotangent, Tangent, through
from txpr.tape import Op
from txpr.types import ANY, ArrayType, Flags, accumulator
from txpr.values import Literal, Value


class Elementwise(Simple):
    """Each element of the result depends on the same element of the operands alone."""

    kinds = ANY
    carries_masks = True
    expense: Expense | None = Expense.HIGH

    def factors(self, op: Op) -> Factors:
        return along(op, ())

    def needs_wide_slope(self, **params: Any) -> bool:
        """Whether the steps of `jvp` would overflow a narrow float, or magnify its roundings."""
        return False

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        dtype = op.results[0].dtype
        if not self.needs_wide_slope(**op.params) or (wide := accumulator(dtype)) == dtype:
            return super().jvp_op(op, primals, tangents)
        (out,), (tangent,) = super().jvp_op(
            op,
            tuple(convert(x, wide) for x in primals),
            [through(lambda d: convert(d, wide), dx) for dx in tangents],
        )
        return (convert(out, dtype),), (through(lambda d: convert(d, dtype), tangent),)

    def batch(self, size: int, batched: Flags, *operands: Value, **params: Any) -> Value:
        return bind(self.name, *all_batched(operands, batched, size), **params)

    def count_flops(self, op: Op) -> int:
        return math.prod(op.results[0].shape)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        # What is masked out of the result is masked out of the operands, so zeroing it can wait.
        value, mask, _ = sole(cotangents)
        parts = self.transpose(value, *operands, **op.params)
        return [None if part is None else Cotangent(part, mask) for part in parts]

    def simplify_op(self, op: Op, operands: Values, producer: Producers) -> Values | None:
        scalars = [x.scalar for x in operands if isinstance(x, Literal)]
        if len(scalars) < len(operands):
            return super().simplify_op(op, operands, producer)
        type = op.results[0].type
        return (Literal(type, evaluate(self, scalars, op.params, (), [type])[0]),)

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [tie(*operands)]

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        return None


class Unary(Elementwise):
    def infer(self, x: ArrayType) -> ArrayType:
        check_kind(self.name, x, self.kinds)
        return x

    def undone(self, producer: Producers, x: Value) -> Value | None:
        """For a primitive that is its own inverse: what it made `x` from, if it did."""
        inner = producer(x)
        return inner.operands[0] if inner and inner.primitive is self else None


class Binary(Elementwise):
    def infer(self, x: ArrayType, y: ArrayType) -> ArrayType:
        if x is not y:
            check_same_dtype(self.name, x, y)
            check_same_shape(self.name, x, y)
        check_kind(self.name, x, self.kinds, "operands")
        return x
