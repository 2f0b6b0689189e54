"""Spare the copies that XLA makes before it overwrites an array.

A donated weight is overwritten by its update. XLA runs kernels as soon as their operands are there,
so unless the update waits for the backward pass's use of the weight, it copies the weight first. It
also merges the zeros that several scatters or loops start from, and then copies those for each.
"""

import itertools
from collections import defaultdict

from lowering.tuning import costs
from lowering.tuning.frame import offered
from txpr.builder import bind, current
from txpr.compose import broadcast, convert, select
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.types import I32, REAL, ArrayType
from txpr.values import Literal, Value

_MIN_BYTES = 2**17
_READERS = ("dot_general", "conv", "gather")


def in_place(tape: Tape) -> Tape:
    outputs = set(tape.outputs)
    # Each large argument, and its views, by the argument.
    wholes = {x: x for x in tape.inputs if x.type.nbytes >= _MIN_BYTES}
    last_read: dict[Value, list[Value]] = defaultdict(list)
    waits: dict[Value, tuple[Value, list[Value]]] = {}
    for op in tape.ops if wholes else ():
        for x in filter(wholes.__contains__, op.operands):
            if op.name in ("reshape", "transpose"):
                wholes[op.results[0]] = wholes[x]
            elif op.name in _READERS:
                last_read[wholes[x]] = [op.results[0]]
            elif costs.is_cheap(op) and op.results[0] in outputs and last_read[x]:
                waits[op.results[0]] = x, last_read[x]

    numbers = itertools.count(1)

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        if fills := _overwritten_fills(op):
            own = [_own(x, next(numbers)) if i in fills else x for i, x in enumerate(operands)]
            return current().repeat(op, own)
        if not op.results or op.results[0] not in waits:
            return None
        weight, earlier = waits[op.results[0]]
        later = bind("store", weight, *earlier)
        return current().repeat(op, [later if x is weight else x for x in operands])

    has_twins = sum(len(_overwritten_fills(op)) for op in tape.ops) > 1
    return offered(tape, rule) if waits or has_twins else tape


def _overwritten_fills(op: Op) -> list[int]:
    """The positions of the large literals that `op` starts from and then writes to."""
    if op.primitive.name == "scan":
        positions = range(op.params["shared"], op.params["shared"] + op.params["carried"])
    else:
        positions = range(op.primitive.name == "scatter")
    fills = (i for i in positions if isinstance(op.operands[i], Literal))
    return [
        i
        for i in fills
        if op.operands[i].type.nbytes >= _MIN_BYTES and op.operands[i].type.kind in REAL
    ]


def _own(fill: Value, number: int) -> Value:
    """The same array, made from a positive `number` that XLA cannot see and no other fill has."""
    assert isinstance(fill, Literal)
    hidden = bind("store", Literal(ArrayType((), I32), number))
    scalar = Literal(fill.type.with_shape(()), fill.scalar)
    return broadcast(select(hidden > 0, scalar, convert(hidden, fill.dtype)), fill.shape, ())
