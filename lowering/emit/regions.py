"""Primitives that hold tapes."""

from collections.abc import Sequence
from typing import Any

from lowering.emit.elementwise import compare
from lowering.emit.emitter import TOKEN, Emitter, Ssa, declared, large_constants, spelling, types_of
from lowering.emit.syntax import commas, ints
from txpr.lists import cut
from txpr.tape import Op, Tape
from txpr.types import ArrayType, counter_dtype


@spelling("custom_jvp")
def _custom(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> list[Ssa]:
    return emitter.tape(op.regions[0], operands)


@spelling("call")
def _call(emitter: Emitter, op: Op, *operands: Ssa) -> list[Ssa]:
    """A call that is still on the tape is there to stop fusion, so XLA may not inline it."""
    body: Tape = op.regions[0]
    token = emitter.token if body.has_effects else []
    callee = Emitter(emitter.unit, large_constants(body))
    inputs = [callee.fresh(x.type) for x in operands]
    callee.token = [callee.fresh(TOKEN) for _ in token]
    parameters = declared([*inputs, *callee.constants.values(), *callee.token])
    outputs = [*callee.tape(body, inputs), *callee.token]
    callee.give(outputs, "return")

    name = f"@function{len(emitter.unit.functions)}"
    header = f"  func.func private {name}({parameters}) -> ({types_of(outputs)}) {{"
    emitter.unit.functions.append("\n".join([header, *callee.lines, "  }"]))
    arguments = [*operands, *(emitter.constants[x] for x in callee.constants), *token]
    results = emitter.define_all(
        f"func.call {name}({commas(arguments)}) "
        '{mhlo.frontend_attributes = {inlineable = "false"}}'
        f" : ({types_of(arguments)}) -> ({types_of(outputs)})",
        [x.type for x in outputs],
    )
    if token:
        emitter.token = [results.pop()]
    return results


@spelling("scan")
def _scan(
    emitter: Emitter,
    op: Op,
    *operands: Ssa,
    length: int,
    shared: int,
    carried: int,
    reverse: bool,
    unroll: int,
) -> list[Ssa]:
    fixed, carry, xs = cut(operands, shared, carried)
    counter = ArrayType((), counter_dtype(length))

    def steps(count: int, state: Sequence[Ssa]) -> list[Ssa]:
        """Advance `(index, *carry, *stacks)` by `count` steps."""
        for _ in range(count):
            (index,), carry, stacks = cut(state, 1, carried)
            rows = [_read_row(emitter, x, index) for x in xs]
            carry, ys = cut(emitter.tape(op.regions[0], [*fixed, *carry, *rows]), carried)
            filled = [_write_row(emitter, *pair, index) for pair in zip(stacks, ys, strict=True)]
            following = emitter.same("add", index, emitter.filled(counter, -1 if reverse else 1))
            state = [following, *carry, *filled]
        return list(state)

    stacks = [emitter.filled(y.type, 0) for y in op.results[carried:]]
    state = [emitter.filled(counter, length - 1 if reverse else 0), *carry, *stacks]
    looped = length - length % unroll if length > unroll else 0
    if looped:
        initial = [*state, *(emitter.token if op.has_effects else [])]
        held = [emitter.fresh(x.type) for x in initial]
        bindings = commas(f"{name} = {value}" for name, value in zip(held, initial, strict=True))
        final = emitter.define_all(
            f"stablehlo.while({bindings}) : {types_of(initial)}", [x.type for x in initial]
        )
        with emitter.region("cond {", "}"):
            end = emitter.filled(counter, length - 1 - looped if reverse else looped)
            emitter.give([compare(emitter, "GT" if reverse else "LT", held[0], end)])
        outside = emitter.token
        with emitter.region("do {", "}"):
            emitter.token = held[len(state) :]
            emitter.give([*steps(unroll, held[: len(state)]), *emitter.token])
        state, emitter.token = final[: len(state)], final[len(state) :] or outside
    return steps(length - looped, state)[1:]


def _row_starts(emitter: Emitter, stack: Ssa, index: Ssa) -> list[Ssa]:
    return [index, *[emitter.filled(index.type, 0)] * (stack.type.ndim - 1)]


def _read_row(emitter: Emitter, stack: Ssa, index: Ssa) -> Ssa:
    row = stack.type.with_shape(stack.type.shape[1:])
    operands = [stack, *_row_starts(emitter, stack, index)]
    sizes = f", sizes = {ints(row.stacked(1).shape)}"
    return emitter.op(
        "reshape", [emitter.op("dynamic_slice", operands, row.stacked(1), sizes)], row
    )


def _write_row(emitter: Emitter, stack: Ssa, row: Ssa, index: Ssa) -> Ssa:
    update = emitter.op("reshape", [row], row.type.stacked(1))
    operands = [stack, update, *_row_starts(emitter, stack, index)]
    return emitter.op("dynamic_update_slice", operands, stack.type)
