"""Never storing a long attention mask or bias that is made of positions and vectors."""

from lowering.kernels.tiles.formulas import has_formula
from lowering.tuning import costs
from lowering.tuning.fallback import recipe
from lowering.tuning.fusion.attention import LONG
from lowering.tuning.fusion.members import is_worth_fusing
from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import Builder, bind
from txpr.compose import broadcast
from txpr.primitive import Values
from txpr.primitives.regions.loop import Loop
from txpr.tape import Op
from txpr.values import Literal, Value

# How many operations of a mask are looked through.
_MAX_MASK_OPS = 16


@rewrite(made_by("scan"), Phase.SCATTERS, needs_kernels=True)
def mask_in_loop(match: Match) -> Outcome:
    """Differentiation takes what is the same in all steps out of a loop. This puts a mask back."""
    graph, loop = match.graph, Loop(match.op)
    shared, carry, xs = loop.inputs(match.op.operands)
    long = [x for x in shared if x.ndim > 1 and min(x.shape[-2:]) >= LONG]
    masks = [x for x in long if (op := graph.producer(x)) and is_made_of_vectors(op, graph)]
    if not masks:
        return None
    making = recipe(
        masks, graph.producer, lambda op: op.results[0].shape[-2:] in {x.shape[-2:] for x in masks}
    )
    others = [x for x in shared if x not in masks]
    with Builder(loop.body.name) as builder:
        inside = {x: builder.input(x.type) for x in dict.fromkeys([*making.inputs, *others])}
        kept, rest = list(inside), [builder.input(x.type) for x in loop.body.inputs[len(shared) :]]
        inside.update(
            zip(masks, builder.replay(making, [inside[x] for x in making.inputs]), strict=True)
        )
        body = builder.finish(builder.replay(loop.body, [*map(inside.__getitem__, shared), *rest]))
    return Proposal(lambda: loop.bind(body, kept, carry, xs))


@rewrite(
    made_by("broadcast_in_dim"),
    Phase.OPERANDS,
    repeats=True,
    needs_kernels=True,
    when=is_worth_fusing,
)
def mask_in_full(match: Match) -> Outcome:
    """A long mask of positions and vectors is made anew for each head, and never stored."""
    (x,), (result,), graph = match.op.operands, match.op.results, match.graph
    shape, dims = result.shape, match.op.params["dims"]
    is_matrix = (
        x.ndim > 1 and min(x.shape[-2:]) > 1 and dims[-2:] == (result.ndim - 2, result.ndim - 1)
    )
    if not is_matrix or x.type.size == result.type.size:
        return None
    moves: list[Op] = []
    while (maker := graph.producer(x)) is not None and _keeps_matrices(maker):
        moves.append(maker)
        (x,) = maker.operands
    if maker is None or not has_formula(maker) or not is_made_of_vectors(maker, graph):
        return None

    def in_full(y: Value) -> Value:
        for move in reversed(moves):
            y = bind(move.name, y, **move.params)
        return broadcast(y, shape, dims)

    def record() -> Values:
        operands = [
            y.of_type(y.type.with_shape(shape)) if isinstance(y, Literal) else in_full(y)
            for y in maker.operands
        ]
        return [bind(maker.name, *operands, **maker.params)]

    is_long = min(shape[-2:]) >= LONG
    return Proposal(record, None if is_long else "it is short, and read sooner than made")


def _keeps_matrices(op: Op) -> bool:
    is_view = op.name in ("reshape", "broadcast_in_dim")
    return is_view and op.operands[0].shape[-2:] == op.results[0].shape[-2:]


def is_made_of_vectors(op: Op, graph: Graph) -> bool:
    """Whether a few cheap operations make the result of `op` from no other matrix."""
    pending = [op]
    for _ in range(_MAX_MASK_OPS):
        if not pending:
            return True
        op = pending.pop()
        if _keeps_matrices(op) or (has_formula(op) and costs.is_cheap(op)):
            makers = [graph.producer(x) for x in op.operands if not isinstance(x, Literal)]
            if None in makers:
                return False
            pending += filter(None, makers)
        elif op.name not in ("iota", "broadcast_in_dim"):
            return False
    return False
