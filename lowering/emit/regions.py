"""Primitives that hold tapes."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lowering.emit.elementwise import compare
from lowering.emit.emitter import TOKEN, Emitter, Place, Ssa, declared, lowering_rule, types_of
from lowering.emit.kernel import can_run_kernels, unwritten
from lowering.emit.rows import Row, row_of, with_row
from lowering.emit.syntax import commas
from lowering.legalize.constants import large_constants
from txpr.lists import split_list
from txpr.tape import Op, Tape
from txpr.types import I32, NUMBER, ArrayType, counter_dtype
from txpr.values import Value

# A smaller stack is filled in no time.
_MIN_UNWRITTEN_BYTES = 2**17


@lowering_rule(
    "call_as",
    "custom_jvp",
    "custom_vmap",
    "extension",
    "forward_rule",
    "from_transpose",
    "from_transpose_rule",
    "linear_solve",
    "padded_call",
)
def _wrapper(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> list[Ssa]:
    body = op.primitive.inlined(op)
    assert body is not None
    return emitter.tape(body, operands)


@lowering_rule("name", "watch")
def _label(emitter: Emitter, op: Op, x: Ssa, **params: Any) -> Ssa:
    return x


@lowering_rule("checkpoint")
def _checkpoint(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> list[Ssa]:
    """Recompute no sooner than the cotangents are there, and share nothing with the first time."""
    if emitter.unit.platform == "cpu":  # whose compiler drops barriers too early before 0.12
        return _call(emitter, op, *operands)
    text = f"stablehlo.optimization_barrier {commas(operands)} : {types_of(operands)}"
    held = emitter.define_all(text, [x.type for x in operands]) if operands else []
    return emitter.tape(op.body, held)


@lowering_rule("call")
def _call(emitter: Emitter, op: Op, *operands: Ssa) -> list[Ssa]:
    """Write a function that XLA may not inline, as a call is left on a tape only to stop fusion."""
    attributes = '{mhlo.frontend_attributes = {inlineable = "false"}}'
    return call_of(emitter, op.body, operands, lambda f, xs: f"func.call {f}({xs}) {attributes}")


def call_of(
    emitter: Emitter, body: Tape, operands: Sequence[Ssa], operation: Callable[[str, str], str]
) -> list[Ssa]:
    """Write `body` as a function, and call it by the text `operation(its name, the arguments)`."""
    token = emitter.token if body.has_effects else []
    callee = Emitter(emitter.unit, large_constants(body))
    callee.manual = emitter.manual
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
        f"{operation(name, commas(arguments))} : ({types_of(arguments)}) -> ({types_of(outputs)})",
        [x.type for x in outputs],
    )
    if token:
        emitter.token = [results.pop()]
    return results


def _repeat_while(
    emitter: Emitter,
    state: Sequence[Ssa],
    goes_on: Callable[[Sequence[Ssa]], Ssa],
    step: Callable[[Sequence[Ssa]], Sequence[Ssa]],
    has_effects: bool = False,
) -> list[Ssa]:
    """Write a loop, and give its last state."""
    outside = emitter.token
    initial = [*state, *(outside if has_effects else [])]
    held = [emitter.fresh(x.type) for x in initial]
    bindings = commas(f"{name} = {value}" for name, value in zip(held, initial, strict=True))
    final = emitter.begin(
        f"stablehlo.while({bindings}) : {types_of(initial)}", [x.type for x in initial]
    )
    emitter.unit.open_loops += 1
    with emitter.region("cond {", "}"):
        emitter.give([goes_on(held)])
    with emitter.region("do {", "}"):
        emitter.token = held[len(state) :]
        emitter.give([*step(held[: len(state)]), *emitter.token])
    emitter.unit.open_loops -= 1
    emitter.token = final[len(state) :] or outside
    return final[: len(state)]


def one_of(
    emitter: Emitter,
    index: Ssa,
    branches: Iterable[Callable[[], Sequence[Ssa]]],
    types: Sequence[ArrayType],
    has_effects: bool,
) -> list[Ssa]:
    """Write a `stablehlo.case` of `branches`. An index out of range takes the last."""
    outside = emitter.token
    results = [emitter.fresh(type) for type in ([*types, TOKEN] if has_effects else types)]
    emitter.line(f'{commas(results)} = "stablehlo.case"({index}) (')
    for number, branch in enumerate(branches):
        with emitter.region(", {" if number else "{", "}"):
            emitter.token = outside if has_effects else []
            emitter.give([*branch(), *emitter.token])
    emitter.line(f") : ({index.mlir_type}) -> ({types_of(results)})")
    emitter.token = results[len(types) :] or outside
    return results[: len(types)]


@lowering_rule("cond")
def _cond(emitter: Emitter, op: Op, index: Ssa, *operands: Ssa) -> list[Ssa]:
    index = emitter.same("maximum", index, emitter.filled(index.type, 0))
    branches = [functools.partial(emitter.tape, branch, operands) for branch in op.tapes]
    return one_of(emitter, index, branches, [x.type for x in op.results], op.has_effects)


@lowering_rule("while")
def _while(
    emitter: Emitter, op: Op, *operands: Ssa, shared: int, carried: int, max_steps: int | None
) -> list[Ssa]:
    fixed, carry = split_list(operands, shared)

    def step(state: Sequence[Ssa]) -> list[Ssa]:
        left = [emitter.same("subtract", x, emitter.filled(x.type, 1)) for x in state[carried:]]
        return [*emitter.tape(op.body, [*fixed, *state[:carried]]), *left]

    def goes_on(state: Sequence[Ssa]) -> Ssa:
        if max_steps is None:
            return state[0]
        left = state[carried]
        return emitter.same(
            "and", state[0], compare(emitter, "GT", left, emitter.filled(left.type, 0))
        )

    if max_steps is not None:
        carry += (emitter.filled(ArrayType((), counter_dtype(max_steps)), max_steps),)
    return _repeat_while(emitter, carry, goes_on, step, op.has_effects)[:carried]


@lowering_rule("scan")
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
    fixed, carry, xs = split_list(operands, shared, carried)
    counter = ArrayType((), counter_dtype(length))
    body, direct = _stacked_by_kernels(op.body, carried) if counter.dtype == I32 else (op.body, {})

    def steps(count: int, state: Sequence[Ssa]) -> list[Ssa]:
        """Advance `(index, *carry, *stacks)` by `count` steps."""
        for _ in range(count):
            (index,), carry, stacks = split_list(state, 1, carried)
            rows = [
                row_of(emitter, Place(x, index), x.type.with_shape(x.type.shape[1:])) for x in xs
            ]
            places = [Place(stack, index) for stack in stacks]
            outside, emitter.places = emitter.places, {x: places[i] for i, x in direct.items()}
            results = emitter.tape(body, [*fixed, *carry, *rows])
            emitter.places = outside
            carry, ys = split_list(results, carried)
            filled = [
                y.place.stack
                if i in direct and isinstance(y, Row)
                else with_row(emitter, places[i], y)
                for i, y in enumerate(ys)
            ]
            following = emitter.same("add", index, emitter.filled(counter, -1 if reverse else 1))
            state = [following, *carry, *filled]
        return list(state)

    has_kernels = any(x.name == "kernel" for x in body.ops)
    stacks = [_scratch(emitter, y.type, has_kernels) for y in op.results[carried:]]
    state = [emitter.filled(counter, length - 1 if reverse else 0), *carry, *stacks]
    looped = length - length % unroll if length > unroll else 0

    def goes_on(state: Sequence[Ssa]) -> Ssa:
        end = emitter.filled(counter, length - 1 - looped if reverse else looped)
        return compare(emitter, "GT" if reverse else "LT", state[0], end)

    if looped:
        state = _repeat_while(
            emitter, state, goes_on, lambda held: steps(unroll, held), op.has_effects
        )
    return steps(length - looped, state)[1:]


def _scratch(emitter: Emitter, type: ArrayType, has_kernels: bool) -> Ssa:
    """An array that will be overwritten. XLA would fill equal ones once and then copy that."""
    if has_kernels and type.nbytes >= _MIN_UNWRITTEN_BYTES and can_run_kernels(emitter):
        return unwritten(emitter, type)
    number = next(emitter.unit.numbers) % 100 if type.kind in NUMBER else 0
    return emitter.filled(type, number)


def _stacked_by_kernels(body: Tape, carried: int) -> tuple[Tape, dict[int, Value]]:
    """`body` with no reshape between a kernel and a stack, and for each such stack its row."""
    made: dict[Value, Value] = {}
    for op in body.ops:
        if op.name == "kernel":
            made.update((x, x) for x in op.results)
        elif op.name == "reshape" and op.operands[0] in made:
            made[op.results[0]] = made[op.operands[0]]
    carry, ys = split_list(body.outputs, carried)
    places = {made[y]: i for i, y in enumerate(ys) if y in made}
    direct = {i: x for x, i in places.items()}
    outputs = [*carry, *(direct.get(i, y) for i, y in enumerate(ys))]
    return Tape(body.name, body.inputs, body.ops, outputs) if direct else body, direct
