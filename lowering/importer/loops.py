"""Loops. One that counts to a constant becomes a `scan`, which has a reverse mode.

If it only also stops by such a count, that is its `max_steps`, which gives it one too.
"""

from typing import NamedTuple

from lowering.importer.reader import Operation, Reader, closed, free_values, import_rule
from lowering.importer.rows import Counter, scan
from txpr.builder import Builder, bind_all, current
from txpr.compose import move_axis
from txpr.lists import merge, others, split_list
from txpr.primitive import Values
from txpr.tape import Tape
from txpr.types import BOOL, ArrayType, bounds
from txpr.values import Literal, Value

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "ne": "ne"}


class _Loop(NamedTuple):
    """A `stablehlo.while`: its condition, its body, and the first values of its carry."""

    reader: Reader
    test: Tape
    body: Tape
    start: Values

    def counter(self, position: int) -> Counter | None:
        """The carry at `position`, if it starts at a constant and moves by one at each step."""
        first, before = self.start[position], self.body.inputs[position]
        maker = self.reader.producers.get(self.body.outputs[position])
        if not isinstance(first, Literal) or first.type.kind not in "iu" or first.ndim or not maker:
            return None
        orders = {"add": (1, -1), "sub": (1,)}.get(maker.name, ())
        for moved, by in (maker.operands[::order] for order in orders):
            if moved is before and isinstance(by, Literal):
                step = int(by.scalar) * (1 if maker.name == "add" else -1)
                return Counter(before, int(first.scalar), step)
        return None

    def length(self, condition: Value) -> int | None:
        """For how many steps `condition` holds, if it compares a counter with a constant."""
        maker = self.reader.producers.get(condition)
        if not maker or maker.name not in _MIRRORED:
            return None
        (x, limit), name = maker.operands, maker.name
        if isinstance(x, Literal):
            x, limit, name = limit, x, _MIRRORED[name]
        if not isinstance(limit, Literal) or x not in self.test.inputs:
            return None
        counter = self.counter(self.test.inputs.index(x))
        if counter is None or counter.step == 0:
            return None
        _, first, step = counter
        stop = int(limit.scalar) + {"le": 1, "ge": -1}.get(name, 0)
        if name != "ne" and (step > 0) != (name in ("lt", "le")):
            return None
        count = max(-((first - stop) // step), 0)
        last, (least, greatest) = first + count * step, bounds(x.dtype)
        ends = least <= last <= greatest and (name != "ne" or last == stop)
        return count if ends and count < 2**63 else None

    def most_steps(self) -> int | None:
        terms, lengths = list(self.test.outputs), []
        for term in terms:
            if (maker := self.reader.producers.get(term)) and maker.name == "and":
                terms += [x for x in maker.operands if x not in terms]
            elif (length := self.length(term)) is not None:
                lengths.append(length)
        return min(lengths, default=None)


def _unchanged(op: Operation) -> list[bool]:
    """For each array of the state, whether the body hands it on as it is."""
    block = op.block(1)
    pairs = zip(block.arguments, block.operations[len(block.operations) - 1].operands, strict=True)
    return [old == new for old, new in pairs for _ in op.reader.arrays_in(old.type)]


@import_rule("while")
def _while(op: Operation, *state: Value) -> Values:
    is_fixed = _unchanged(op)
    given = {i: x for i, x in enumerate(state) if is_fixed[i]}
    test = op.reader.region(op.block(0), "test", given)
    body = op.reader.region(op.block(1), "body", given)
    body = Tape(body.name, body.inputs, body.ops, others(body.outputs, is_fixed))
    return merge(
        is_fixed, given.values(), _record(_Loop(op.reader, test, body, others(state, is_fixed)))
    )


def _record(loop: _Loop, may_open: bool = True) -> Values:
    """Record `loop`, as a `scan` if its number of steps can be found.

    Some exporters make the whole body one call. If it `may_open` that, it looks for the counter
    there.
    """
    is_fixed = [x is y for x, y in zip(loop.body.inputs, loop.body.outputs, strict=True)]
    length = None if loop.test.has_effects else loop.length(loop.test.outputs[0])
    opens = may_open and length is None and any(op.name == "call" for op in loop.body.ops)
    if any(is_fixed) or opens:
        given = {i: x for i, x in enumerate(loop.start) if is_fixed[i]}
        test, body = (loop.reader.again(x, given, opens) for x in (loop.test, loop.body))
        body = Tape(body.name, body.inputs, body.ops, others(body.outputs, is_fixed))
        simpler = _Loop(loop.reader, test, body, others(loop.start, is_fixed))
        return merge(is_fixed, given.values(), _record(simpler, may_open and not opens))
    if length is None:
        return _open_ended(loop)
    counters = filter(None, map(loop.counter, range(len(loop.start))))
    return scan(loop.body, loop.start, length, list(counters))


def _open_ended(loop: _Loop) -> Values:
    """Record `loop` as a `while`, whose test runs once before it and then after each step."""
    free = free_values([loop.test, loop.body])
    test, body = closed(loop.test, free), closed(loop.body, free)
    with Builder(body.name) as builder:
        shared = [builder.input(x.type) for x in free]
        builder.input(ArrayType((), BOOL))
        after = builder.replay(body, [*shared, *(builder.input(x.type) for x in loop.start)])
        step = builder.finish([*builder.replay(test, [*shared, *after]), *after])
    carry = [*current().replay(test, [*free, *loop.start]), *loop.start]
    params = {"shared": len(free), "carried": len(carry), "max_steps": loop.most_steps()}
    return bind_all("while", [*free, *carry], (step,), **params)[1:]


@import_rule("scan", dialect="chlo")
def _scan(op: Operation, *operands: Value) -> Values:
    """CHLO's scan, whose region takes and gives a slice of each array first, and the carry last."""
    body, axis = op.reader.region(op.block(), "body"), op["dimension"]
    count = sum(x.ndim > y.ndim for x, y in zip(operands, body.inputs, strict=True))
    (xs, start), (rows, carry) = split_list(operands, count), split_list(body.inputs, count)
    ys, after = split_list(body.outputs, len(body.outputs) - len(carry))
    step = Tape(body.name, [*carry, *rows], body.ops, [*after, *ys])
    free, length = free_values([step]), xs[0].shape[axis] if xs else op["scan_dim_size"]
    operands = (*free, *start, *(move_axis(x, axis, 0) for x in xs))
    params = {
        "length": length,
        "shared": len(free),
        "carried": len(carry),
        "reverse": op.get("is_reverse", False),
    }
    final, stacks = split_list(
        bind_all("scan", operands, (closed(step, free),), **params), len(carry)
    )
    return [*(move_axis(y, 0, axis) for y in stacks), *final]
