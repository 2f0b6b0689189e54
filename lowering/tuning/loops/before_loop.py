"""Move out of a `scan`, to before it, the work that does not wait for earlier steps.

A product of a step's row with weights becomes one large product, which packs the weights once and
uses all cores. Random numbers from a key for each step are drawn together, in long vectors.
Weights that stay in the loop are transposed once, if their product wants that.
"""

import math
from typing import NamedTuple

from lowering.tuning.idioms import materialize
from lowering.tuning.loops.body import NO_ROOM, OF_ROW, SAME, Body, Stacks
from lowering.tuning.native.product import sums_floats
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import move_axis, transpose
from txpr.cost import cost
from txpr.lists import at, inverse, without
from txpr.passes.rewrite import rewrite as rewrite_each
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.types import Axes
from txpr.values import Value

# With more rows in a step, a product runs at full speed inside the loop.
_MAX_ROWS = 64
# With fewer steps, or less arithmetic in one, the stacks cost more than the one product saves.
_MIN_STEPS, _MIN_FLOPS = 4, 2**12
# A step that draws more numbers fills its vectors already.
_MAX_DRAW = 2**12
# The native kernel reads a larger matrix as fast in either layout, so a copy only takes memory.
_MAX_TRANSPOSED_BYTES = 2**18


def _is_long(body: Body) -> bool:
    return body.steps >= body.target.threshold(_MIN_STEPS)


def _is_costly(body: Body, product: Op) -> bool:
    return _is_long(body) and cost(product).flops >= body.target.threshold(_MIN_FLOPS)


def weights_side(body: Body, op: Op) -> int | None:
    """Which operand of a product with few rows is the same matrix in all steps, if one is."""
    if op.name != "dot_general" or op.params["batch"][0]:
        return None
    sides = [side for side, x in enumerate(op.operands) if body.level(x) == SAME]
    if len(sides) != 1 or not _is_costly(body, op):
        return None
    rows, summed = op.operands[1 - sides[0]], op.params["contracting"][1 - sides[0]]
    count = math.prod(size for axis, size in enumerate(rows.shape) if axis not in summed)
    return sides[0] if summed and count <= _MAX_ROWS else None


class _Transposition(NamedTuple):
    side: int
    weights: Value
    order: Axes


def _transposition(body: Body, op: Op) -> _Transposition | None:
    """The matrices of a product that all steps share, if XLA would transpose them in each."""
    if op.name != "dot_general" or not _is_costly(body, op):
        return None
    takes_kernel = body.target.has_kernels and sums_floats(op)
    for side, x in enumerate(op.operands):
        batch, summed = op.params["batch"][side], op.params["contracting"][side]
        is_shared = body.level(x) == SAME != body.level(op.operands[1 - side])
        is_native = takes_kernel and x.type.nbytes > _MAX_TRANSPOSED_BYTES
        if is_shared and not is_native and len(summed) == 1 and x.ndim == len(batch) + 2:
            order = (*batch, *summed, *without(range(x.ndim), (*batch, *summed)))
            is_slow = max(batch) >= len(batch) if batch else summed == (1,)
            if is_slow and (batch or weights_side(body, op) is not None):
                return _Transposition(side, x, order)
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
    is_long = _is_long(body)
    return [x for x in dict.fromkeys(read) if is_long and len(body.producers[x].results) == 1]


@rewrite(made_by("scan", where=lambda op: op.params["length"] > 1), Phase.LOOPS)
def before_loop(match: Match) -> Outcome:
    body = Body(match.op, match.target)
    stacks = Stacks(body)
    early: list[Value] = []
    transposed: dict[Value, _Transposition] = {}
    for op in body.tape.ops:
        is_early = weights_side(body, op) is not None and body.level(op.results[0]) == OF_ROW
        if is_early and stacks.admit(op.results):
            early += op.results
        elif transposition := _transposition(body, op):
            transposed[op.results[0]] = transposition
    early = [*dict.fromkeys([*early, *(x for x in _draws(body) if stacks.admit([x]))])]
    if early or transposed:
        return Proposal(lambda: _hoisted(body, early, transposed))
    return Declined(NO_ROOM) if stacks.has_refused else None


def _hoisted(body: Body, early: list[Value], transposed: dict[Value, _Transposition]) -> Values:
    """Record the `early` values of all steps and the transposed weights, and then the loop."""
    new_weights = {
        (w, order): Value(w.type.with_shape(at(w.shape, order)))
        for _, w, order in transposed.values()
    }
    new_rows = {x: Value(x.type) for x in early}

    def rule(inner: Op, operands: Values, producer: Producers) -> Values | None:
        result = inner.results[0] if inner.results else None
        if result in new_rows:
            return [new_rows[result]]
        if result not in transposed:
            return None
        side, weights, order = transposed[result]
        params = {
            name: (inner.params[name][1 - side], at(inverse(order), inner.params[name][side]))
            for name in ("contracting", "batch")
        }
        factors = operands[1 - side], new_weights[weights, order]
        product = bind("dot_general", *factors, **{**inner.params, **params})
        return [product if side else move_axis(product, product.ndim - 1, len(params["batch"][0]))]

    inputs = [*new_weights.values(), *body.tape.inputs, *new_rows.values()]
    wider = Tape(body.tape.name, inputs, body.tape.ops, body.tape.outputs)
    tape = rewrite_each(wider, rule, lambda region: region)
    shared, carry, xs = body.loop.inputs(body.loop.op.operands)
    originals = zip(body.once([w for w, _ in new_weights]), new_weights, strict=True)
    weights_before = [materialize(transpose(w, order)) for w, (_, order) in originals]
    return body.loop.bind(tape, [*weights_before, *shared], carry, [*xs, *body.outside(early, {})])
