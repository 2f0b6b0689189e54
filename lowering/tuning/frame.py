"""What the rewrites are built with."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from txpr.builder import bind
from txpr.compose import select
from txpr.passes.rewrite import Rewrite, map_regions, rewrite
from txpr.primitive import Producers
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import FLOAT
from txpr.values import Fixed, Literal, Value

Pass: TypeAlias = Callable[[Tape], Tape]


@cached_on_tape
def names_in(tape: Tape) -> frozenset[str]:
    """The primitives that running `tape` uses, by which a pass knows when it has no work."""
    inner = (names_in(r) for op in tape.ops for r in op.regions if isinstance(r, Tape))
    return frozenset({op.primitive.name for op in tape.ops}).union(*inner)


@cached_on_tape
def uses(tape: Tape) -> Counter[Value]:
    """How often each value is read. One that a rule has just made counts as read by nothing."""
    return Counter([*(x for op in tape.ops for x in op.operands), *tape.outputs])


def with_ops(tape: Tape, ops: list[Op]) -> Tape:
    """`tape` with these operations in place of its own, and `tape` itself if none is new."""
    is_same = all(new is old for new, old in zip(ops, tape.ops, strict=True))
    return tape if is_same else Tape(tape.name, tape.inputs, ops, tape.outputs)


def everywhere(*needed: str) -> Callable[[Pass], Pass]:
    """Extend a pass over one tape to its regions, innermost first, where one of `needed` occurs."""

    def decorate(function: Pass) -> Pass:
        @functools.wraps(function)
        def run(tape: Tape) -> Tape:
            if needed and names_in(tape).isdisjoint(needed):
                return tape
            ops = [map_regions(op, run) if op.regions else op for op in tape.ops]
            return function(with_ops(tape, ops))

        return run

    return decorate


def offered(tape: Tape, rule: Rewrite) -> Tape:
    """`tape` after `rule` has been offered each of its own operations."""
    return rewrite(tape, rule, lambda region: region)


def local(*needed: str) -> Callable[[Rewrite], Pass]:
    """The pass that offers a rule every operation of the tapes in which one of `needed` occurs."""
    return lambda rule: everywhere(*needed)(functools.partial(offered, rule=rule))


def made_by(name: str, x: Value, producer: Producers) -> Op | None:
    op = producer(x)
    return op if op is not None and op.primitive.name == name else None


def is_positive_zero(x: Value) -> bool:
    return isinstance(x, Literal) and not any(x.scalar.tobytes())


def from_zero(x: Value) -> Value:
    """`0 + x`, which XLA would make `x`. A sum starts from 0, and so is never -0."""
    if x.type.kind == "c":
        return bind("complex", from_zero(bind("real", x)), from_zero(bind("imag", x)))
    return select(x.equals(0), 0, x) if x.type.kind == FLOAT else x


def stored(x: Value) -> Value:
    """`x`, written to memory once, with its last axis varying fastest."""
    return x if isinstance(x, Fixed) else bind("store", x)
