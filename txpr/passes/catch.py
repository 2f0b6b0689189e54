"""Turning checks into values.

The new tape raises nothing. After its outputs it gives the number of the first check that failed,
or -1, and then the arrays that the message of each check shows. A region does the same with numbers
of its own, and a loop carries its first failure to the end.
"""

from txpr.builder import Builder
from txpr.compose import select
from txpr.primitive import Caught, CaughtChecks
from txpr.tape import Tape, cached_on_tape
from txpr.types import I32, ArrayType
from txpr.values import Literal, Value

NO_FAILURE = Literal(ArrayType((), I32), -1)


@cached_on_tape
def catch(tape: Tape, faults: frozenset[str]) -> tuple[Tape, CaughtChecks]:
    """Catch the checks for `faults`, and drop the others."""
    new: dict[Value, Value] = {}
    first: Value = NO_FAILURE
    shown: list[Value] = []
    checks: CaughtChecks = ()
    with Builder(tape.name, tape.inputs) as builder:
        for op in tape.ops:
            operands, builder.source = [new.get(x, x) for x in op.operands], op.source
            is_pure_region = op.regions and not op.has_effects
            caught = None if is_pure_region else op.primitive.catch_op(op, operands, faults)
            caught = caught or Caught(builder.repeat(op, operands))
            new.update(zip(op.results, caught.results, strict=True))
            if caught.checks:
                number, *own_shown = caught.failure
                first = select(first >= 0, first, renumbered(number, len(checks)))
                shown, checks = shown + own_shown, checks + caught.checks
        return builder.finish([*(new.get(x, x) for x in tape.outputs), first, *shown]), checks


def renumbered(number: Value, offset: int) -> Value:
    """The number of a failed check, once `offset` other checks come before its own."""
    return select(number >= 0, number + offset, number)


def blanks(checks: CaughtChecks) -> list[Value]:
    """Zeros for the arrays that `checks` would show, where those checks do not run."""
    return [Literal(type, 0) for check in checks for type in check.types]
