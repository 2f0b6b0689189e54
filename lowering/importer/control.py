"""Calls and branches."""

from lowering.importer.lost_rules import as_relu
from lowering.importer.reader import (
    IMPORT_RULES,
    Operation,
    Reader,
    closed,
    free_values,
    import_rule,
)
from txpr.builder import bind_all, current
from txpr.compose import convert, select
from txpr.errors import ArgumentError
from txpr.primitive import Values
from txpr.tape import Tape, cached_on_tape
from txpr.types import I32
from txpr.values import Literal, Value

# A function of no more operations is written out at each call, where patterns can see into it.
_SHORT = 32


def function_tape(reader: Reader, name: str, given: dict[int, Literal] | None = None) -> Tape:
    """The tape of a function, less the inputs that are `given`. It is read once for all calls."""
    given = given or {}
    key = "function", name, reader.manual, *((i, x.key) for i, x in given.items())
    if key not in reader.notes:
        block = reader.function(name).regions[0].blocks[0]
        reader.notes[key] = None
        reader.notes[key] = reader.region(block, name, given)
    tape: Tape | None = reader.notes[key]
    if tape is None:
        raise ArgumentError(f"@{name} calls itself, which XLA cannot run.")
    return tape


@cached_on_tape
def _has_open_loop(tape: Tape) -> bool:
    """Whether `tape` has a loop whose number of steps is not known."""
    bodies = (x for op in tape.ops for x in op.tapes)
    return any(op.name == "while" for op in tape.ops) or any(map(_has_open_loop, bodies))


def call(reader: Reader, name: str, operands: Values) -> Values:
    body = function_tape(reader, name)
    counts = {
        i: x
        for i, x in enumerate(operands)
        if isinstance(x, Literal) and x.type.kind in "iu" and not x.ndim
    }
    if counts and _has_open_loop(body):  # one of them may be its number of steps
        body = function_tape(reader, name, counts)
        operands = [x for i, x in enumerate(operands) if i not in counts]
    if len(body.ops) > _SHORT:
        return bind_all("call", operands, (body,))
    return as_relu(body, operands) or current().replay(body, operands)


@import_rule("call", dialect="func")
def _call(op: Operation, *operands: Value) -> Values:
    return call(op.reader, op["callee"], operands)


@import_rule("composite")
def _composite(op: Operation, *operands: Value) -> Value | Values:
    """Import a composite by its decomposition, unless it is how an artifact holds a CHLO op."""
    name = op["name"]
    if name.startswith("chlo.") and name in IMPORT_RULES:
        attributes = op.attributes.get("composite_attributes") or {}
        return IMPORT_RULES[name](
            Operation(op.reader, op.mlir, name, op.types, attributes), *operands
        )
    return call(op.reader, op["decomposition"], operands)


@import_rule("async_start")
@import_rule("named_computation", dialect="sdy")
def _block(op: Operation, *operands: Value) -> Values:
    return op.reader.inline(op.block(), operands)


def _choice(op: Operation, index: Value, order: list[int]) -> Values:
    branches = [op.reader.region(op.block(number), "branch") for number in order]
    free = free_values(branches)
    return bind_all("cond", [index, *free], tuple(closed(branch, free) for branch in branches))


@import_rule("if")
def _if(op: Operation, condition: Value) -> Values:
    return _choice(op, convert(condition, I32), [1, 0])


@import_rule("case")
def _case(op: Operation, index: Value) -> Values:
    count = len(op.mlir.regions)
    return _choice(op, select(index < 0, count - 1, index), list(range(count)))
