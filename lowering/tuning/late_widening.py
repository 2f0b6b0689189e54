"""Keep XLA from making float32 copies of 16-bit weights long before it needs them.

It widens all the matrices of a program at its start, and a whole table before a loop that looks up
one row. Made to wait for the other operand, a matrix is widened into memory that the last one used,
and of a table only the rows that are read. A matrix in a loop is better widened once, before it.
"""

from lowering.tuning import costs
from lowering.tuning.factors import factors, is_narrow, multiplied
from lowering.tuning.frame import local, names_in, offered
from txpr.builder import bind, current
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.values import Fixed, Value


def late_widening(tape: Tape) -> Tape:
    tape = _tables(tape)
    has_work = "dot_general" in names_in(tape) and any(map(is_narrow, tape.inputs))
    return offered(tape, _matrices) if has_work else tape


def _is_weight(x: Value, producer: Producers) -> bool:
    is_large = is_narrow(x) and 2 * x.type.nbytes >= costs.CACHE_BYTES // 2
    return is_large and not isinstance(x, Fixed) and producer(x) is None


@local("gather")
def _tables(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name != "gather" or not _is_weight(operands[0], producer):
        return None
    # XLA waits only for what something else reads too, and would rewrite the gather's use.
    table, indices = operands[0], bind("barrier", operands[1])
    return current().repeat(op, [bind("store", table, indices), indices])


def _matrices(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name != "dot_general":
        return None
    left, right = factors(op, operands, producer)
    weight, other = (right, left) if producer(left.x) else (left, right)
    if not _is_weight(weight.x, producer) or not producer(other.x):
        return None
    weight.x = bind("store", weight.x, other.x)
    return [multiplied(op, left, right)]
