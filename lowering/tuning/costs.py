"""The cost model: what things take in XLA's kernels for the CPU, relative to one another.

The unit of time is one cheap elementwise operation on one element, about 0.03 ns on the reference
machine. A matrix product does three FLOPs in that time. These ratios are facts of XLA. A rewrite
takes what depends on the processor from its `Target`.
"""

import math

from txpr.primitive import Expense
from txpr.tape import Op

# Reading or writing four bytes that are in the last cache.
ACCESS = 4
# Starting one more kernel, and a share of compiling it.
KERNEL = 2**16
# A loop that reads across rows is not vectorised, and each of its operations takes this long.
STRIDED = 8
# With less arithmetic for each element, a transposition costs a product more than it saves.
FLOPS_PER_MOVED = 128
# A library reduction pays for each row, so a shorter axis is better written out.
SHORT_AXIS = 8

_WORK = {Expense.FREE: 0, Expense.CHEAP: 1, Expense.MODERATE: 16, Expense.HIGH: 48}


def work(op: Op) -> int | None:
    """The time for one element of an operation that XLA fuses, and None for any other."""
    if (expense := op.primitive.expense) is not None:
        return _WORK[expense]
    if op.name == "reduce_window":  # which is emitted as slices
        return 2 * math.prod(op.params["window"])
    return 120 if op.name == "threefry2x32" else None


def is_cheap(op: Op) -> bool:
    """Whether `op` makes each element from its operands' with an instruction or two."""
    return op.primitive.expense is Expense.CHEAP and bool(op.operands)


def is_kept_by_xla(op: Op) -> bool:
    """Whether XLA itself stores the result of `op` sooner than compute it twice."""
    return op.primitive.expense is Expense.MODERATE
