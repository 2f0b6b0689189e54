"""Add a few elements into an array where they are, without first spreading them over zeros.

The gradient of a lookup is such an update of zeros. A loop that adds it to a running total would
otherwise fill, read and write a whole table in each step.
"""

from lowering.tuning.frame import everywhere, offered, uses
from txpr.builder import bind, current
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.types import accumulator
from txpr.values import Value, is_literal

_MIN_SIZE = 2**10


@everywhere("scatter", "dynamic_update_slice")
def sparse_sums(tape: Tape) -> Tape:
    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        result = op.results[0] if op.name == "add" else None
        # A narrow float would be widened whole for the scatter.
        if not result or result.type.size < _MIN_SIZE or accumulator(result.dtype) != result.dtype:
            return None
        for base, sparse in (operands, operands[::-1]):
            update = producer(sparse)
            # A base that others read would have to be copied first.
            if update is None or max(uses(tape)[base], uses(tape)[sparse]) > 1:
                continue
            if update.name == "scatter" and update.params["update"] == "add":
                if is_literal(update.operands[0], 0):
                    return current().repeat(update, [base, *update.operands[1:]])
            elif update.name == "dynamic_update_slice" and is_literal(update.operands[0], 0):
                return [_added_at(base, *update.operands[1:])]
        return None

    return offered(tape, rule)


def _added_at(base: Value, part: Value, *starts: Value) -> Value:
    summed = bind("dynamic_slice", base, *starts, sizes=part.shape) + part
    return bind("dynamic_update_slice", base, summed, *starts)
