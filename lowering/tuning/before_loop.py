"""Move out of a `scan`, to before it, the work that does not wait for earlier steps.

A product of a step's row with weights becomes one large product, which packs the weights once and
uses all cores. Random numbers from a key for each step are drawn together, in long vectors.
Weights that stay in the loop are transposed once, if their product wants that.
"""

import math
from typing import NamedTuple

from lowering.tuning.frame import local, offered, stored
from lowering.tuning.loop_body import OF_ROW, SAME, Body, Stacks
from txpr.builder import bind
from txpr.compose import move_axis, transpose
from txpr.cost import cost
from txpr.lists import at, inverse, without
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.types import Axes
from txpr.values import Value

# With more rows in a step, a product runs at full speed inside the loop.
_MAX_ROWS = 64
_MIN_STEPS = 4
_MIN_FLOPS = 2**12
_MAX_DRAW = 2**12


def weights_side(body: Body, op: Op) -> int | None:
    """Which operand of a product with few rows is the same matrix in all steps, if one is."""
    if op.name != "dot_general" or op.params["batch"][0] or body.length < _MIN_STEPS:
        return None
    sides = [side for side, x in enumerate(op.operands) if body.level(x) == SAME]
    if len(sides) != 1 or cost(op).flops < _MIN_FLOPS:
        return None
    rows, summed = op.operands[1 - sides[0]], op.params["contracting"][1 - sides[0]]
    count = math.prod(size for axis, size in enumerate(rows.shape) if axis not in summed)
    return sides[0] if summed and count <= _MAX_ROWS else None


class _Turn(NamedTuple):
    side: int
    weights: Value
    order: Axes


def _turn(body: Body, op: Op) -> _Turn | None:
    """The matrices of a product that all steps share, if XLA would transpose them in each."""
    if op.name != "dot_general" or body.length < _MIN_STEPS or cost(op).flops < _MIN_FLOPS:
        return None
    for side, x in enumerate(op.operands):
        batch, summed = op.params["batch"][side], op.params["contracting"][side]
        is_shared = body.level(x) == SAME != body.level(op.operands[1 - side])
        if is_shared and len(summed) == 1 and x.ndim == len(batch) + 2:
            order = (*batch, *summed, *without(range(x.ndim), (*batch, *summed)))
            is_slow = max(batch) >= len(batch) if batch else summed == (1,)
            if is_slow and (batch or weights_side(body, op) is not None):
                return _Turn(side, x, order)
    return None


def _draws(body: Body) -> list[Value]:
    """The short vectors that a step makes from its rows by way of random bits, and then reads."""
    random: set[Value] = set()
    read: list[Value] = []
    for op in body.tape.ops:
        if op.results and body.level(op.results[0]) == OF_ROW and not op.primitive.is_expansion:
            if op.name == "threefry2x32" or not random.isdisjoint(op.operands):
                random.update(op.results)
        else:
            read += [x for x in op.operands if x in random and x.type.size <= _MAX_DRAW]
    is_long = body.length >= _MIN_STEPS
    return [x for x in dict.fromkeys(read) if is_long and len(body.producers[x].results) == 1]


@local("scan")
def before_loop(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name != "scan":
        return None
    body = Body(op)
    stacks = Stacks(body)
    early: list[Value] = []
    turned: dict[Value, _Turn] = {}
    for inner in body.tape.ops:
        is_early = weights_side(body, inner) is not None and body.level(inner.results[0]) == OF_ROW
        if is_early and stacks.admit(inner.results):
            early += inner.results
        elif turn := _turn(body, inner):
            turned[inner.results[0]] = turn
    early = [*dict.fromkeys([*early, *(x for x in _draws(body) if stacks.admit([x]))])]
    if not early and not turned:
        return None

    new_weights = {
        (w, order): Value(w.type.with_shape(at(w.shape, order))) for _, w, order in turned.values()
    }
    new_rows = {x: Value(x.type) for x in early}

    def rule(inner: Op, operands: Values, producer: Producers) -> Values | None:
        result = inner.results[0] if inner.results else None
        if result in new_rows:
            return [new_rows[result]]
        if result not in turned:
            return None
        side, weights, order = turned[result]
        params = {
            name: (inner.params[name][1 - side], at(inverse(order), inner.params[name][side]))
            for name in ("contracting", "batch")
        }
        factors = operands[1 - side], new_weights[weights, order]
        product = bind("dot_general", *factors, **{**inner.params, **params})
        return [product if side else move_axis(product, product.ndim - 1, len(params["batch"][0]))]

    inputs = [*new_weights.values(), *body.tape.inputs, *new_rows.values()]
    tape = offered(Tape(body.tape.name, inputs, body.tape.ops, body.tape.outputs), rule)
    shared, carry, xs = body.loop.inputs(operands)
    originals = zip(body.once([w for w, _ in new_weights]), new_weights, strict=True)
    weights_before = [stored(transpose(w, order)) for w, (_, order) in originals]
    return body.loop.bind(tape, [*weights_before, *shared], carry, [*xs, *body.outside(early, {})])
