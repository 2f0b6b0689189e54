"""What the primitives that only move elements about have in common."""

from typing import Any

from txpr.builder import bind
from txpr.primitive import Cotangents, Expense, Linearity, Operands, Producers, Simple, Values, sole
from txpr.tangents import Cotangent, Tangent, instantiate
from txpr.tape import Op
from txpr.values import Literal, Value


class Rearranging(Simple):
    """A linear primitive whose transpose only moves and adds up, so that a mask can follow it."""

    carries_masks = True
    # Whether an element of an operand may be used twice, so that the transpose adds up.
    repeats = False
    linearity = Linearity.SEPARATE

    def jvp(self, out: Value, *pairs: Any, **params: Any) -> Tangent:
        primals, tangents = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
        filled = [instantiate(dx, x.type) for x, dx in zip(primals, tangents, strict=True)]
        return bind(self.name, *filled, **params)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        cotangent = sole(cotangents)
        if cotangent.mask is None:
            return super().transpose_op(op, operands, cotangents)
        if self.repeats:
            cotangent = Cotangent(cotangent.settled(), cotangent.mask, is_settled=True)
        # The mask moves as the cotangent does, with "any" for a sum and False for a zero.
        values, masks = (self.transpose(x, *operands, **op.params) for x in cotangent[:2])
        return [
            None if value is None else Cotangent(value, mask, cotangent.is_settled)
            for value, mask in zip(values, masks, strict=True)
        ]


class Movement(Rearranging):
    """Each element of the result is an element of an operand."""

    expense = Expense.FREE
    is_movement = True

    def count_flops(self, op: Op) -> int:
        return 0

    def simplify_op(self, op: Op, operands: Values, producer: Producers) -> Values | None:
        if len(operands) == 1 and isinstance(operands[0], Literal):
            return (Literal(op.results[0].type, operands[0].scalar),)
        return super().simplify_op(op, operands, producer)
