"""How much work a tape is, before a compiler has fused any of it."""

from typing import NamedTuple

from txpr.tape import Op, Tape, cached_on_tape
from txpr.values import Literal


class Cost(NamedTuple):
    flops: int
    bytes: int


def cost(op: Op) -> Cost:
    """The arithmetic of `op`, and the size of its operands and results."""
    touched = (x.type.nbytes for x in (*op.operands, *op.results) if not isinstance(x, Literal))
    return Cost(op.primitive.count_flops(op), sum(touched))


@cached_on_tape
def total_flops(tape: Tape) -> int:
    """The arithmetic of all operations of `tape`, those in regions included."""
    return sum(op.primitive.count_flops(op) for op in tape.ops)
