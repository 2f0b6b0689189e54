"""Move the making of masks, and constants, into a `scan` over layers that attend.

Seen from the body, a mask that is made before the loop may be anything, and a fill may be any
number. And the backward loop is given a copy of the mask, which has to be known for the same one.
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


def _has_attending_loop(graph: Graph) -> bool:
    bodies = (op.body for op in graph.tape.ops if op.name == "scan")
    return graph.target.has_fused_attention and any(
        has_scores(Graph(body, graph.target)) for body in bodies
    )


@rewrite(made_by("scan"), Phase.LAYOUT, when=_has_attending_loop)
def masks_in_loop(match: Match) -> Outcome:
    loop, graph = Loop(match.op), match.graph
    shared, carry, xs = loop.inputs(match.op.operands)
    masks = graph.survey(_masks)
    if not any(x in masks or isinstance(x, Constant) for x in shared):
        return None

    steps: list[Op] = []
    needed = set(shared)
    for op in reversed(graph.tape.ops):
        result = op.results[0] if op.results else None
        is_view = op.name in ("broadcast_in_dim", "reshape") and result not in shared
        if result in needed and (result in masks or is_view):
            steps.append(graph.updated(op))
            needed.update(steps[-1].operands)
    steps.reverse()
    made, read = {op.results[0] for op in steps}, (x for op in steps for x in op.operands)
    sources = [
        x for x in dict.fromkeys([*shared, *read]) if not (x in made or isinstance(x, Fixed))
    ]

    def record() -> Values:
        inputs, rest = [Value(x.type) for x in sources], loop.body.inputs[len(shared) :]
        with Builder(loop.body.name, [*inputs, *rest]) as builder:
            again = builder.replay(Tape("masks", sources, steps, shared), inputs)
            body = builder.finish(builder.replay(loop.body, [*again, *rest]))
        current().ops.append(loop.like(body, sources, carry, xs, match.op.results))
        return match.op.results

    return Proposal(record)


def _masks(graph: Graph) -> set[Value]:
    """What cheap steps make that is boolean, or that depends on no float but through a boolean."""
    masks: set[Value] = set()
    for op in graph.tape.ops:
        is_cheap = op.primitive.expense is Expense.CHEAP or op.primitive.is_movement
        if (is_cheap or op.name == "iota") and len(op.results) == 1 and not op.regions:
            floats = (x for x in op.operands if x.type.is_inexact and not isinstance(x, Fixed))
            if op.results[0].type.kind == "b" or masks.issuperset(floats):
                masks.update(op.results)
    return masks
