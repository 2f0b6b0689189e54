"""Replace runs of elementwise operations, reductions and attention by `tiles` kernels.

XLA's fusion gives one result for each kernel, cannot keep a row in the cache between a reduction
and its uses, and compiles each kernel. A `tiles` kernel has none of these limits.
"""

from collections.abc import Iterable

from lowering.kernels.plan import kernel_op, plan_for
from lowering.tuning.fusion.groups import Group, Grouping, read_by_others
from lowering.tuning.fusion.members import Member, is_worth_fusing, members_of
from lowering.tuning.fusion.objections import objection
from lowering.tuning.fusion.recompute import recompute
from lowering.tuning.graph import Graph
from lowering.tuning.rules import Note, Phase, whole_tape
from txpr.tape import Op, Tape
from txpr.values import Value


@whole_tape(Phase.FUSION, needs_kernels=True, when=is_worth_fusing)
def tiles(graph: Graph, note: Note) -> Tape:
    tape, members = graph.tape, members_of(graph)
    while True:
        groups = Grouping(tape, members).groups
        reasons = {x: objection(x, graph) for x in groups if graph.target.has_thresholds}
        owned = {group: group.ordered() for group in groups}
        for group in (x for x in groups if reasons.get(x)):
            note(owned[group][0].ops[0], "unprofitable", reasons[group] or "")
            _leave_out(owned.pop(group), members)
        kernels = _kernels(owned, read_by_others(tape, members))
        # XLA would round what a body computes again in another way, so each must have a plan.
        failed = [group for group, op in kernels.items() if plan_for("tiles", op.body) is None]
        if not failed:
            break
        for group in failed:
            note(
                owned[group][0].ops[0], "illegal", "its operands divide into rows in different ways"
            )
            _leave_out(owned[group], members)

    makers = {x: op for op in (*tape.ops, *kernels.values()) for x in op.results}
    for op in reversed(kernels.values()):
        note(max(op.body.ops, key=_weight), "applied", "")
    return Tape(tape.name, tape.inputs, _in_order(tape, makers), tape.outputs) if kernels else tape


def _leave_out(left: list[Member], members: dict[Value, Member]) -> None:
    for member in left:
        del members[member.ops[0].results[0]]


def _kernels(owned: dict[Group, list[Member]], stored: set[Value]) -> dict[Group, Op]:
    """From the last group to the first, as each says what it needs of those before it."""
    recompute(list(owned), stored)
    kernels = {}
    for group, members in reversed(owned.items()):
        if kernel := _kernel(group, [x for member in members for x in member.results], stored):
            kernels[group] = kernel
    return kernels


def _kernel(group: Group, own: list[Value], stored: set[Value]) -> Op | None:
    """The kernel for those of its `own` values that are `stored`. Its operands then are too."""
    needed = {x for x in own if x in stored}
    live = []
    for member in reversed(group.ordered()):
        if not needed.isdisjoint(member.results):
            live.append(member)
            needed.update(member.arrays)
    live.reverse()

    made = {x for member in live for x in member.results}
    read = {x for member in live for x in member.arrays}
    inside = [x for x in live if x.name != "dot_general" or _has_partner(x, made, read)]
    stored.update(read - made)
    stored.update(x for member in live if member not in inside for x in member.arrays)
    made = {x for member in inside for x in member.results}
    results = [x for x in own if x in stored and x in made]
    if not results:
        return None
    ops = _with_views(inside)
    return kernel_op("tiles", ops, results, max(ops, key=_weight).source)


def _has_partner(product: Member, made: set[Value], read: set[Value]) -> bool:
    """Whether the scores of a product are in its own kernel. If not, it is an ordinary product."""
    if product.is_final:
        return any(x.is_aligned and x.view.array in made for x in product.reads)
    return product.results[0] in read


def _with_views(members: Iterable[Member]) -> list[Op]:
    ops: dict[int, Op] = {}
    for member in members:
        ops.update((id(op), op) for read in member.reads for op in read.view.ops)
        ops.update((id(op), op) for op in member.ops)
    return list(ops.values())


def _weight(op: Op) -> int:
    """A kernel has the source line of its weightiest operation."""
    return 0 if op.primitive.is_movement else op.primitive.count_flops(op)


def _in_order(tape: Tape, makers: dict[Value, Op]) -> list[Op]:
    """The operations that the effects and the outputs need, each after its operands.

    They keep the order of the tape as far as they can, which keeps few arrays alive at once.
    """
    done: dict[int, Op] = {}

    def finish(last: Op) -> None:
        pending = [last]
        while pending:
            op = pending[-1]
            missing = [y for x in op.operands if (y := makers.get(x)) and id(y) not in done]
            if missing:
                pending += reversed(missing)
            else:
                done[id(pending.pop())] = op

    live = _live(tape, makers)
    for op in tape.ops:
        if id(op) in live:
            finish(op)
    for x in tape.outputs:
        if x in makers:
            finish(makers[x])
    return list(done.values())


def _live(tape: Tape, makers: dict[Value, Op]) -> set[int]:
    pending = [op for op in tape.ops if op.has_effects] if tape.has_effects else []
    pending += [makers[x] for x in tape.outputs if x in makers]
    live = set()
    while pending:
        if id(op := pending.pop()) not in live:
            live.add(id(op))
            pending += [makers[x] for x in op.operands if x in makers]
    return live
