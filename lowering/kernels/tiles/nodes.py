"""What a `tiles` kernel computes, as a graph of operations on 32-bit lanes.

The enumerations are in the order of those in native/.
"""

import enum
from typing import Any

# The most arrays that one kernel may read, and the most that it may write.
MAX_TRANSFERS = 256

Code = enum.IntEnum(
    "Code",
    """
    LOAD STORE ADD SUBTRACT SUBTRACT_FROM MULTIPLY DIVIDE DIVIDE_INTO SQUARE MAXIMUM MINIMUM
    EQUAL LESS GREATER AT_MOST AT_LEAST AND OR XOR CHOOSE KEEP_IF KEEP_UNLESS
    ADD_INTEGERS SUBTRACT_INTEGERS MULTIPLY_INTEGERS EQUAL_INTEGERS LESS_INTEGERS GREATER_INTEGERS
    SHIFT_LEFT SHIFT_RIGHT FUNCTION POWER PREFETCH THREEFRY
    """,
    start=0,
)
Function = enum.IntEnum(
    "Function",
    """
    EXP EXPM1 LOG LOG1P TANH LOGISTIC SECH_SQUARED ERF ERFC SQRT SIN COS FLOOR ROUND_TO_EVEN
    ROUND_TO_BFLOAT16 ROUND_TO_FLOAT16 FROM_SIGNED FROM_UNSIGNED TO_SIGNED
    """,
    start=0,
)
Combiner = enum.IntEnum(
    "Combiner", "ADD MAXIMUM MINIMUM AND OR ADD_INTEGERS ARGMAX ARGMIN", start=0
)
# What a value has an element for. That of a `BAND` has one for each column of each band of rows.
Extent = enum.IntEnum("Extent", "SCALAR COLUMN ROW ELEMENT BAND", start=0)
Indexing = enum.IntEnum("Indexing", "BATCH UNIFORM POSITION COLUMN", start=0)


class Origin(enum.Enum):
    """How a node that no step computes gets its value, and what its `detail` then is."""

    CONSTANT = "its bits"
    READ = "the view"
    PRODUCT = "the product that makes it"
    BOUND = "none: it is a magnitude that no element of a strip's products exceeds"
    REDUCTION = "the combiner of each row of its argument"
    SPREAD = "none: it repeats the value of each row along that row"
    SECOND = "none: it is the other result of a cipher"


class Node:
    __slots__ = ("args", "code", "detail", "extent")

    def __init__(
        self, code: Code | Origin, args: tuple["Node", ...], extent: Extent, detail: Any = None
    ) -> None:
        self.code, self.args, self.extent, self.detail = code, args, extent, detail

    @property
    def is_step(self) -> bool:
        return type(self.code) is Code


def post_order(roots: list[Node]) -> list[Node]:
    """All nodes that `roots` need, each once, and each as soon after its arguments as can be."""
    order: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order[node] = None
        elif node not in order:
            pending.append((node, True))
            pending += [(x, False) for x in reversed(node.args) if x not in order]
    return list(order)
