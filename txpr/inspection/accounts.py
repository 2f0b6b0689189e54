"""Where a tape spends arithmetic and memory, before a compiler has fused any of it."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from txpr.cost import cost, total_flops
from txpr.mesh import size_of
from txpr.passes.inline import inline
from txpr.passes.prune import prune
from txpr.passes.simplify import simplify
from txpr.primitive import Expense
from txpr.tape import Op, Tape, cached_on_tape
from txpr.values import Fixed, Value

# For each element or FLOP. A product or a convolution reuses what is in registers, and needs less.
_EFFORTS = {Expense.FREE: 0.5, Expense.CHEAP: 1, Expense.MODERATE: 4, Expense.HIGH: 12, None: 1}
_EFFORT_OF_PRODUCT = 0.25
_PICKING = {"slice", "dynamic_slice", "gather"}


def region_run(op: Op) -> tuple[Tape, int] | None:
    """The region whose work is counted for `op`, and how many times."""
    if not op.regions:
        return None
    match op.name:
        case "scan":
            return op.body, op.params["length"]
        case "while":
            return op.body, op.params["max_steps"] or 1
        case "cond":
            return max(op.tapes, key=total_flops), 1
        case "shard_map":
            return op.body, size_of(x for x in op.params["mesh"] if x[0] in op.params["manual"])
    body = op.primitive.decomposition(op.regions, op.params)
    return None if body is None else (body, 1)


class Entry(NamedTuple):
    """An operation without regions, with its figures for all the times that it runs."""

    op: Op
    times: int
    flops: int
    bytes: int


def entries(tape: Tape, times: int = 1) -> Iterator[Entry]:
    """An entry for each operation that `tape` runs, looking inside loops, branches and calls."""
    for op in tape.ops:
        if inner := region_run(op):
            yield from entries(inner[0], times * inner[1])
        else:
            flops, moved = cost(op)
            yield Entry(op, times, times * flops, times * moved)


def effort(op: Op) -> float:
    """About how long `op` takes in a kernel, in additions. A loop or a call itself takes none."""
    if region_run(op):
        return 0
    flops, size = op.primitive.count_flops(op), sum(x.type.size for x in op.results)
    if op.primitive.expense is None and flops > sum(x.type.size for x in op.operands):
        return max(flops * _EFFORT_OF_PRODUCT, size)
    return max(flops, size) * (0 if _is_view(op) else _EFFORTS[op.primitive.expense])


def traffic(body: Tape) -> int:
    """The bytes that a kernel with this `body` reads and writes, which leaves out inner values."""
    read: Counter[Value] = Counter()
    for op in body.ops:
        for i, x in enumerate(op.operands):
            read[x] += (op.results[0] if i == 0 and op.name in _PICKING else x).type.nbytes
    written = sum(x.type.nbytes for x in body.outputs)
    return written + sum(min(read[x], x.type.nbytes) for x in body.inputs)


def count_operations(tape: Tape) -> int:
    return sum(1 for _ in operations(tape))


def operations(tape: Tape) -> Iterator[Op]:
    """The operations of `tape` and of the regions that it may run, each region once."""
    pending, seen = [tape], {id(tape)}
    while pending:
        for op in pending.pop().ops:
            yield op
            for region in op.tapes:
                if id(region) not in seen:
                    seen.add(id(region))
                    pending.append(region)


class Held(NamedTuple):
    """A value that takes up memory, and the operation that makes its contents."""

    value: Value
    op: Op
    # How many devices or lanes of a `vmap` each hold one.
    copies: int = 1

    @property
    def bytes(self) -> int:
        return self.copies * self.value.type.nbytes


class Peak(NamedTuple):
    """The moment at which the most is held, if operations run in order. Inputs are left out."""

    bytes: int
    op: Op | None
    held: list[Held]


def _is_view(op: Op) -> bool:
    """Whether no compiler would write the result out."""
    return op.primitive.is_expansion or op.name in _VIEWS


_VIEWS = {
    "reshape",
    "name",
    "stop_gradient",
    "sharding_constraint",
    "shard_like",
    "pcast",
    "reshard",
}


@cached_on_tape
def peak(tape: Tape) -> Peak:
    """The most memory that the values of `tape` hold at once, and what holds it."""
    owners: dict[Value, Value] = {}
    born: dict[Value, int] = {}
    last: dict[Value, int] = {}
    for position, op in enumerate(tape.ops):
        last.update((owners.get(x, x), position) for x in op.operands)
        if not _is_view(op):
            born.update(dict.fromkeys(op.results, position))
            last.update(dict.fromkeys(op.results, position))
        elif op.operands:
            owners[op.results[0]] = owners.get(op.operands[0], op.operands[0])
    for x in tape.outputs:
        last[owners.get(x, x)] = len(tape.ops)

    changes = [0] * (len(tape.ops) + 2)
    for x, position in born.items():
        changes[position] += x.type.nbytes
        changes[last[x] + 1] -= x.type.nbytes
    most, moment, live = 0, None, 0
    for position, op in enumerate(tape.ops):
        live += changes[position]
        if (total := live + sum(x.bytes for x in _held_inside(op))) > most:
            most, moment = total, position
    if moment is None:
        return Peak(0, None, [])
    held = [Held(x, maker(tape.ops[i], x)) for x, i in born.items() if i <= moment <= last[x]]
    return Peak(most, tape.ops[moment], [*held, *_held_inside(tape.ops[moment])])


def _held_inside(op: Op) -> list[Held]:
    """What the region of `op` holds at its own peak, beside the results."""
    if op.primitive.is_sealed or (inner := region_run(op)) is None:
        return []  # a kernel stores none of its inner values
    body = max(op.tapes, key=lambda x: peak(x).bytes) if op.name == "cond" else inner[0]
    copies = inner[1] if op.name == "shard_map" else 1
    # What the region returns is counted already, as the results.
    outputs = set(body.outputs)
    return [x._replace(copies=x.copies * copies) for x in peak(body).held if x.value not in outputs]


def maker(op: Op, result: Value) -> Op:
    """The operation that computes a result of `op`: inside its regions, if it has any."""
    position = op.results.index(result)
    inner = region_run(op)
    for body in op.tapes if op.name == "cond" else inner[:1] if inner else ():
        wanted = body.outputs[position]
        for candidate in reversed(body.ops):
            if wanted in candidate.results:
                if not (_is_view(candidate) and candidate.operands):
                    return maker(candidate, wanted)
                wanted = candidate.operands[0]
    return op


def residuals(forward: Tape, outputs: int, copies: int = 1) -> list[Held]:
    """What a forward pass returns after its own `outputs`, each array once and no argument."""
    used = (False,) * outputs + (True,) * (len(forward.outputs) - outputs)
    tape = simplify(inline(prune(forward, used)))
    producers = {x: op for op in tape.ops for x in op.results}
    kept: dict[Value, Held] = {}
    for x in tape.outputs:
        while x in producers and _is_view(producers[x]) and producers[x].operands:
            x = producers[x].operands[0]
        if x in producers and not isinstance(x, Fixed) and not _is_view(producers[x]):
            kept[x] = Held(x, maker(producers[x], x), copies)
    return list(kept.values())
