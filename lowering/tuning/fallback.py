"""For a fast form that is right only for most values: a branch to a form that always is."""

from collections.abc import Callable

from txpr.builder import Builder, bind_all, build, current
from txpr.compose import convert, total
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.types import I32
from txpr.values import Fixed, Value

_MAX_RECOMPUTED = 12


def branch(inputs: Values, function: Callable[[], Value]) -> Tape:
    """What `function` records. Of the enclosing tape it may read only `inputs`."""
    source = current().source
    with Builder("branch", dict.fromkeys(x for x in inputs if not isinstance(x, Fixed))) as builder:
        builder.source = source
        return builder.finish([function()])


def fall_back(is_wrong: Value, fast: Tape, exact: Tape) -> Value:
    """The result of the branch `fast`, or of `exact` if any element of `is_wrong` is set."""
    operands = list(dict.fromkeys([*fast.inputs, *exact.inputs]))

    def with_all_operands(name: str, tape: Tape) -> Tape:
        def run(*values: Value) -> Values:
            return current().replay(tape, [values[operands.index(x)] for x in tape.inputs])

        return build(name, [x.type for x in operands], run)

    index = convert(total(is_wrong, range(is_wrong.ndim)), I32)
    branches = with_all_operands("fast", fast), with_all_operands("exact", exact)
    return bind_all("cond", [index, *operands], branches)[0]


def recipe(values: Values, producer: Producers, is_redone: Callable[[Op], bool]) -> Tape:
    """The last steps that make `values`. Given to a branch, those would have to be stored."""
    ops: list[Op] = []
    sources: list[Value] = []
    seen: set[Value] = set()

    def visit(value: Value) -> None:
        if value in seen or isinstance(value, Fixed):
            return
        seen.add(value)
        op = producer(value)
        if op is None or len(seen) > _MAX_RECOMPUTED or not is_redone(op):
            sources.append(value)
            return
        for operand in op.operands:
            visit(operand)
        ops.append(op)

    for x in values:
        visit(x)
    return Tape("recipe", sources, ops, values)
