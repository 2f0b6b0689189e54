"""Spare the copies that XLA makes before it overwrites an array.

A donated weight is overwritten by its update. XLA runs kernels as soon as their operands are there,
so unless the update waits for the backward pass's use of the weight, it copies the weight first. It
also merges the zeros that several scatters start from, and then copies those for each.
"""

from collections import defaultdict

from lowering.tuning import costs
from lowering.tuning.frame import offered
from txpr.builder import bind, current
from txpr.compose import broadcast
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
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
            elif op.name in costs.CHEAP and op.results[0] in outputs and last_read[x]:
                waits[op.results[0]] = x, last_read[x]

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        if _starts_afresh(op):
            base, indices, updates = operands
            assert isinstance(base, Literal)
            own = bind("store", Literal(base.type.with_shape(()), base.scalar), updates)
            return current().repeat(op, [broadcast(own, base.shape, ()), indices, updates])
        if not op.results or op.results[0] not in waits:
            return None
        weight, earlier = waits[op.results[0]]
        later = bind("store", weight, *earlier)
        return current().repeat(op, [later if x is weight else x for x in operands])

    return offered(tape, rule) if waits or any(map(_starts_afresh, tape.ops)) else tape


def _starts_afresh(op: Op) -> bool:
    base = op.operands[0] if op.primitive.name == "scatter" else None
    return isinstance(base, Literal) and base.type.nbytes >= _MIN_BYTES
