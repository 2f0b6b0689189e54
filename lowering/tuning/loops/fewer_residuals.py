"""Stack less between a forward `scan` and its backward one, and redo the cheap steps.

Reverse mode saves every factor of every derivative, though most are a multiplication away from
another. The least that has to be saved is a minimum cut between the values that are expensive to
make and those that the second loop reads.

On a GPU it serves only loops with attention, which cuDNN can then take without its scores.
"""

import math
from collections import Counter, defaultdict

from lowering.kernels.tiles.formulas import has_formula
from lowering.tuning.attention.cudnn_attention import fusable_scores
from lowering.tuning.fusion.attention import attention_products, is_long
from lowering.tuning.fusion.members import is_worth_fusing
from lowering.tuning.graph import Graph
from lowering.tuning.loops.body import SAME, Body
from lowering.tuning.minimum_cut import Edges, sink_side
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import Builder, bind, current
from txpr.passes.rewrite import rewrite as rewrite_each
from txpr.primitive import Expense, Producers, Values
from txpr.primitives.regions.loop import Loop
from txpr.tape import Op, Tape, use_counts
from txpr.values import Fixed, Value

# A gate and its slope both come from one operand, and take less time to redo than to stack.
_GATES = frozenset({"tanh", "logistic", "sech_squared"})
_ROUNDED = _GATES.union("add sub mul integer_pow convert_element_type".split())
# Beside its bytes, each stack costs a kernel in each step.
_BYTES_PER_STACK = 2**10
# At worst, the time to find a minimum cut grows faster than the body does.
_MAX_OPS = 5000


@rewrite(made_by("scan"), Phase.RESIDUALS, on_mesh=True)
def fewer_residuals(match: Match) -> Outcome:
    relinked = match.graph.survey(_relinked_loops).get(match.op.results)
    if relinked is None:
        return None

    def record() -> Values:
        # As it is, since the second loop of a pair reads results that the first one has gained.
        current().ops.append(relinked)
        return match.op.results

    return Proposal(record)


def _relinked_loops(graph: Graph) -> dict[Values, Op]:
    """For each loop that changes, by its results: a loop that has those results, and maybe more."""
    loops = [op for op in graph.tape.ops if op.name == "scan"]
    new = list(loops)
    # For each stack, the place of the loop that makes it.
    made: dict[Value, int] = {}
    for late, op in enumerate(loops):
        for early in dict.fromkeys(made[x] for x in Loop(op).inputs(op.operands)[2] if x in made):
            new[early], new[late] = _relinked(new[early], new[late], graph)
        made.update(dict.fromkeys(Loop(op).outputs(op.results)[1], late))
    return {old.results: op for old, op in zip(loops, new, strict=True) if op is not old}


def _relinked(first: Op, second: Op, graph: Graph) -> tuple[Op, Op]:
    """The two loops, with the least that will do stacked by the first for the second."""
    body, reader = Body(first, graph.target), Loop(second)
    rows = dict(
        zip(*(body.loop.outputs(x)[1] for x in (first.results, body.tape.outputs)), strict=True)
    )
    inputs, operands = reader.inputs(reader.body.inputs), reader.inputs(second.operands)
    read = {
        x: rows[stack] for x, stack in zip(inputs[2], operands[2], strict=True) if stack in rows
    }
    if len(body.tape.ops) > _MAX_OPS:
        return first, second
    scores, is_on_cpu = _scores(body), graph.target.platform == "cpu"
    if not (is_on_cpu or scores):
        return first, second
    reads = Counter(second.operands)
    free = {y for stack, y in rows.items() if use_counts(graph.tape)[stack] > reads[stack]}
    saved, redone = _cheapest(body, list(read.values()), free, scores)
    if len(saved) == len(read) and set(saved) == set(read.values()):
        return first, second

    stacks = {y: stack for stack, y in rows.items()}
    added = {y: Value(y.type.stacked(body.length)) for y in saved if y not in stacks}
    longer = Tape(body.tape.name, body.tape.inputs, body.tape.ops, [*body.tape.outputs, *added])
    is_fused = graph.target.has_kernels and is_worth_fusing(Graph(longer, graph.target))
    if is_on_cpu and not is_fused:
        longer = _with_gates_stored(longer, set(added))
    first = first._replace(regions=(longer,), results=(*first.results, *added.values()))

    # The second loop takes those inputs of the first that it reads, and the saved stacks.
    needed = {*read.values(), *(x for op in redone for x in op.operands)}
    outer_shared, _, outer_xs = body.loop.inputs(first.operands)
    shared = {x: y for x, y in zip(body.shared, outer_shared, strict=True) if x in needed}
    xs = {x: y for x, y in zip(body.xs, outer_xs, strict=True) if x in needed}
    xs.update(zip(saved, map((stacks | added).__getitem__, saved), strict=True))
    redo = Tape("redo", [*shared, *xs], redone, read.values())
    kept = {x: stack for x, stack in zip(inputs[2], operands[2], strict=True) if x not in read}
    # What it shares already keeps its input, so that what is made of that is made only once.
    own = dict(zip(operands[0], inputs[0], strict=True))
    new = {y: Value(x.type) for x, y in shared.items() if y not in own}
    new_xs = [Value(x.type) for x in xs]
    with Builder(
        reader.body.name, [*new.values(), *inputs[0], *inputs[1], *kept, *new_xs]
    ) as builder:
        given = [*map((own | new).__getitem__, shared.values()), *new_xs]
        again = dict(zip(read, builder.replay(redo, given), strict=True))
        shorter = builder.finish(
            builder.replay(reader.body, [again.get(x, x) for x in reader.body.inputs])
        )
    all_shared, all_xs = [*new, *operands[0]], [*kept.values(), *xs.values()]
    return first, reader.like(shorter, all_shared, operands[1], all_xs, second.results)


def _with_gates_stored(body: Tape, saved: set[Value]) -> Tape:
    """XLA does not vectorise a kernel that sums the inputs of several gates and applies them."""
    sums = saved.intersection(op.operands[0] for op in body.ops if op.name == "split")

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        if op.name != "add" or op.results[0] not in sums:
            return None
        return [bind("barrier", operands[0] + operands[1])]

    return rewrite_each(body, rule, lambda region: region) if sums else body


def _cheapest(
    body: Body, wanted: list[Value], free: set[Value], scores: set[Value]
) -> tuple[list[Value], list[Op]]:
    """The values to save, and the operations that make the `wanted` ones of them."""
    given, compared = {*body.shared, *body.xs}, _compared(body, scores)
    if body.target.has_fused_attention:
        # Nothing is saved to which these must be equal: neither a maximum nor a part of a mask.
        compared = {x for x in compared - scores if body.level(x) != SAME}

    def made_from(x: Value) -> tuple[Value, ...] | None:
        if isinstance(x, Fixed) or x in given:
            return ()
        op = body.producers.get(x)
        return op.operands if op and (_is_redone(op) or x in scores) and x not in compared else None

    # Each value is an edge from its start to its end, as wide as its stack.
    into: Edges = defaultdict(dict)
    pending, seen = list(wanted), set(wanted)
    while pending:
        x = pending.pop()
        into[x, "end"][x, "start"] = 0 if x in free else x.type.nbytes + _BYTES_PER_STACK
        sources = made_from(x)
        for source in ["source"] if sources is None else [(y, "end") for y in sources]:
            into[x, "start"][source] = math.inf
        pending.extend(y for y in dict.fromkeys(sources or ()) if y not in seen)
        seen.update(sources or ())
    beyond = sink_side(into, "source", [(x, "end") for x in wanted])

    saved: list[Value] = []
    redone: set[Value] = set()
    pending, seen = wanted[::-1], set()
    while pending:
        if (x := pending.pop()) not in seen:
            seen.add(x)
            if (x, "start") in beyond or made_from(x) == ():
                redone.add(x)
                pending.extend(made_from(x) or ())
            else:
                saved.append(x)
    return saved, [op for op in body.tape.ops if not redone.isdisjoint(op.results)]


def _is_redone(op: Op) -> bool:
    """Whether `op` takes less time to compute again than to stack."""
    return op.primitive.expense is Expense.CHEAP or op.primitive.is_movement or op.name in _GATES


def _scores(body: Body) -> set[Value]:
    """The values of attention that a kernel can make again, from its queries and keys."""
    if body.target.is_partitioned:
        return set()
    if body.target.has_fused_attention:
        return fusable_scores(Graph(body.tape, body.target))
    if not body.target.has_kernels:
        return set()
    products = attention_products(Graph(body.tape, body.target))
    domains = {x.domain.size: x.domain for x in products.values()}
    scores = {x for x, product in products.items() if product.side is None}
    for op in filter(has_formula, body.tape.ops if products else ()):
        domain = domains.get(op.results[0].type.size)
        if domain is not None and (op.name != "threefry2x32" or is_long(domain)):
            scores.update(op.results)
    return scores


def _is_drawn(op: Op, body: Body) -> bool:
    """Whether `op` shifts random bits into a range, which no multiplication can fuse with."""
    makers = [body.producers.get(x) for x in op.operands if not isinstance(x, Fixed)]
    return op.name == "sub" and all(x and x.name == "bitcast_convert_type" for x in makers)


def _compared(body: Body, scores: set[Value]) -> set[Value]:
    """The rounded floats whose very bits reach a comparison, and so may not be computed again.

    Another loop may fuse a multiplication and an addition that this one did not. Then no element
    would equal the maximum that was saved, and its gradient would be lost.
    """
    reaching: set[Value] = set()
    rounded: set[Value] = set()
    for op in reversed(body.tape.ops):
        is_reached = not reaching.isdisjoint(op.results)
        is_rounded_score = not _is_redone(op) and any(
            x in scores and x.type.is_inexact for x in op.results
        )
        if is_reached and (op.name in _ROUNDED or is_rounded_score) and not _is_drawn(op, body):
            rounded.update(op.results)
        elif op.primitive.is_comparison or (is_reached and _is_redone(op)):
            reaching.update(x for x in op.operands if x.type.is_inexact)
    return rounded
