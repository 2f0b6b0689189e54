"""Branches and loops for padding rules, whose regions may read true sizes from outside."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from txpr.axes import LENGTH, Padder, padded_type
from txpr.builder import bind_all, build, current
from txpr.compose import convert
from txpr.padding import START
from txpr.primitive import Types, Values
from txpr.tape import Tape
from txpr.types import BOOL, I32
from txpr.values import Fixed, Value


class Closure(NamedTuple):
    """A tape that takes some values from `outside` before its own inputs."""

    tape: Tape
    outside: list[Value]


def closure(name: str, types: Types, function: Callable[..., Values]) -> Closure:
    """The tape of a `function` that may read values from the builders that are open."""
    return _closed(build(name, types, function, current().source))


def _closed(tape: Tape) -> Closure:
    name, own = tape.name, {*tape.inputs, *(x for op in tape.ops for x in op.results)}
    read = dict.fromkeys([*(x for op in tape.ops for x in op.operands), *tape.outputs])
    outside = [x for x in read if x not in own and not isinstance(x, Fixed)]
    whole = Tape(name, [*outside, *tape.inputs], tape.ops, tape.outputs)
    own_copy = build(name, whole.input_types, lambda *inputs: current().replay(whole, inputs))
    return Closure(own_copy, outside)


def switch(index: Value, branches: Sequence[Closure], operands: Values = ()) -> Values:
    """Record a `cond`, of which each branch takes all that any reads from outside."""
    outside = list(dict.fromkeys(x for branch in branches for x in branch.outside))
    tapes = []
    for tape, own in branches:
        inputs = dict(zip(own, tape.inputs, strict=False))
        first = [inputs.get(x) or Value(x.type) for x in outside]
        tapes.append(Tape(tape.name, [*first, *tape.inputs[len(own) :]], tape.ops, tape.outputs))
    return bind_all("cond", [index, *outside, *operands], tuple(tapes))


def branched(
    condition: Value, if_true: Callable[[], Values], if_false: Callable[[], Values]
) -> Values:
    """Record a choice between the results of two functions."""
    return switch(
        convert(condition, I32), [_branch("if_false", if_false), _branch("if_true", if_true)]
    )


def _branch(name: str, function: Callable[[], Values]) -> Closure:
    """A `closure` that makes its own views, as its operands are stored whether it runs or not."""
    tape, views = build(name, [], function, current().source), []
    read = {x for op in tape.ops for x in op.operands if x.ndim}
    for op in reversed(current().ops if read else ()):
        if op.primitive.is_view and not read.isdisjoint(op.results):
            views.append(op)
            read.update(op.operands)
    return _closed(Tape(name, [], [*reversed(views), *tape.ops], tape.outputs))


def padded_region(padder: Padder, position: int, region: Tape) -> Closure:
    """The `closure` of the padded form of `region`, which was entered at this `position`."""
    pairs = zip(region.inputs, padder.region_axes(position)[0], strict=True)
    types = [padded_type(x.type, axes) for x, axes in pairs]
    return closure(region.name, types, lambda *inputs: padder.replay(position, inputs))


def counted_loop(name: str, count: Value, start: Values, step: Callable[..., Values]) -> Values:
    """Record `carry = step(i, *carry)` for each `i` below `count`, and give the last carry."""

    def body(_: Value, index: Value, *carry: Value) -> Values:
        return [index + 1 < count, index + 1, *step(index, *carry)]

    carry = [count > 0, START, *start]
    tape, shared = closure(name, [LENGTH.with_dtype(BOOL), *(x.type for x in carry[1:])], body)
    return bind_all("while", [*shared, *carry], (tape,), shared=len(shared), carried=len(carry))[2:]
