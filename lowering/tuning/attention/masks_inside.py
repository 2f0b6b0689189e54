"""Move the making of masks, and constants, into a `scan` or a `checkpoint` that has attention.

Seen from its body, a mask that is made outside may be anything, and a fill may be any number. And a
backward loop is given a copy of the mask, which has to be known for the same one.
"""

from lowering.tuning.attention.scores import has_scores
from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import Builder, current
from txpr.primitive import Expense, Values
from txpr.primitives.regions.loop import Loop
from txpr.tape import Op, Tape
from txpr.values import Constant, Fixed, Value

_ENCLOSING = ("scan", "checkpoint")


def _encloses_attention(graph: Graph) -> bool:
    bodies = (Graph(op.body, graph.target) for op in graph.tape.ops if op.name in _ENCLOSING)
    return graph.target.has_fused_attention and any(
        has_scores(body) or _encloses_attention(body) for body in bodies
    )


@rewrite(made_by(_ENCLOSING), Phase.LAYOUT, when=_encloses_attention)
def masks_inside(match: Match) -> Outcome:
    new = _with_masks_inside(match.op, match.graph)
    if new is match.op:
        return None

    def record() -> Values:
        current().ops.append(new)
        return new.results

    return Proposal(record)


def _with_masks_inside(op: Op, graph: Graph) -> Op:
    """An operation with the results of `op`, or `op` itself if it is given no mask or constant."""
    if op.name not in _ENCLOSING:
        return op
    loop = Loop(op) if op.name == "scan" else None
    # A checkpoint takes only fixed masks, or it would keep their operands alive in their place.
    masks = graph.survey(_masks if loop else _fixed_masks)
    given = loop.inputs(op.operands)[0] if loop else op.operands
    if not any(x in masks or isinstance(x, Constant) for x in given):
        return op

    recipe, rest = _recipe(given, masks, graph), op.body.inputs[len(given) :]
    inputs = [Value(x.type) for x in recipe.inputs]
    with Builder(op.body.name, [*inputs, *rest]) as builder:
        body = builder.finish(builder.replay(op.body, [*builder.replay(recipe, inputs), *rest]))
    inner = Graph(body, graph.target)
    ops = [_with_masks_inside(x, inner) for x in body.ops]
    body = Tape(body.name, body.inputs, ops, body.outputs)
    if loop:
        _, carry, xs = loop.inputs(op.operands)
        return loop.like(body, recipe.inputs, carry, xs, op.results)
    return op._replace(operands=tuple(recipe.inputs), regions=(body,))


def _recipe(values: Values, masks: set[Value], graph: Graph) -> Tape:
    """A tape that gives `values`, of which it makes the `masks` and takes the others as inputs."""
    steps: list[Op] = []
    needed = dict.fromkeys(values)
    for op in reversed(graph.tape.ops):
        is_view = op.name in ("broadcast_in_dim", "reshape")
        if any(x in needed and (x in masks or (is_view and x not in values)) for x in op.results):
            steps.append(graph.updated(op))
            del needed[op.results[0]]
            needed.update(dict.fromkeys(steps[-1].operands))
    return Tape("masks", [x for x in needed if not isinstance(x, Fixed)], steps[::-1], values)


def _masks(graph: Graph) -> set[Value]:
    """What cheap steps make that is boolean, or that depends on no float but through a boolean."""
    masks: set[Value] = set()
    for op in filter(_is_cheap, graph.tape.ops):
        floats = (x for x in op.operands if x.type.is_inexact and not isinstance(x, Fixed))
        if op.results[0].type.kind == "b" or masks.issuperset(floats):
            masks.update(op.results)
    return masks


def _fixed_masks(graph: Graph) -> set[Value]:
    """What cheap steps make of positions and constants alone."""
    masks: set[Value] = set()
    for op in filter(_is_cheap, graph.tape.ops):
        if all(x in masks or isinstance(x, Fixed) for x in op.operands):
            masks.update(op.results)
    return masks


def _is_cheap(op: Op) -> bool:
    is_cheap = op.primitive.expense is Expense.CHEAP or op.primitive.is_movement
    return (is_cheap or op.name == "iota") and len(op.results) == 1
