"""Running a region for only some elements of a batch, its lanes.

Vectorised code runs for every lane, and the results of the idle ones are thrown away. That must not
show: not as an effect, a failed check or an endless loop, nor as a NaN in a gradient.
"""

from txpr.builder import bind, bind_all, build, current
from txpr.compose import all_batched, broadcast, reshape, select
from txpr.lists import chosen, either, merge, others
from txpr.passes.batch import record_batched
from txpr.primitive import Values
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.movement import Rearranging
from txpr.primitives.regions.pullback import is_linear
from txpr.tape import Op, Rule, Tape, cached_on_tape, definitions
from txpr.types import I32, Flags
from txpr.values import Literal, Value


@cached_on_tape
def is_harmless(tape: Tape) -> bool:
    """Whether idle lanes may run `tape` as they are, since a mask keeps them out of gradients."""
    return all(
        is_harmless(op.body)
        if op.primitive.is_plain_call
        else isinstance(op.primitive, Elementwise | Rearranging) or op.primitive.is_expansion
        for op in tape.ops
    )


@cached_on_tape
def has_visible_effects(tape: Tape) -> bool:
    """Whether an idle lane would show: by an effect, or a backward rule that is not linear."""
    return any(
        (op.primitive.has_effect and not op.primitive.is_repeatable)
        or (op.name == "from_transpose" and (op.has_effects or not is_linear(op)))
        for _, body in definitions(tape, with_costly=False)
        for op in (body.ops if body else ())
    )


def per_lane(tape: Tape, batched: Flags) -> Flags:
    """Which inputs of `tape` each lane must have a copy of: the `batched` ones, and perhaps more.

    A backward rule that is too costly to look into may give something in an idle lane. That can be
    masked only if no inexact input is shared, as the cotangent of one is a sum over all lanes.
    """
    if not _has_costly_backward_rule(tape):
        return batched
    return either(batched, tuple(x.type.is_inexact for x in tape.inputs))


@cached_on_tape
def _has_costly_backward_rule(tape: Tape) -> bool:
    return any(
        op.name == "from_transpose_rule"
        or any(isinstance(x, Rule) and x.is_costly and x.is_reverse for x in op.regions)
        for _, body in definitions(tape, with_costly=False)
        for op in (body.ops if body else ())
    )


def batch_sequentially(op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
    """Batch `op` by running it for one lane after another."""
    shared = others(operands, batched)

    def for_one(*values: Value) -> Values:
        return current().repeat(op, merge(batched, values[len(shared) :], values))

    types = [x.type for x in (*shared, *chosen(op.operands, batched))]
    body = build(op.name, types, for_one, op.source)
    operands = [*shared, *chosen(operands, batched)]
    results = bind_all("scan", operands, (body,), length=size, shared=len(shared), carried=0)
    return results, (True,) * len(results)


def for_all(tape: Tape, operands: Values, batched: Flags, size: int) -> list[Value]:
    """The outputs of `tape` for every lane."""
    return all_batched(*record_batched(tape, operands, batched, size), size)


def row(x: Value, lane: Value) -> Value:
    """`x[lane]`, for a traced index."""
    starts = [lane, *[Literal(lane.type, 0)] * (x.ndim - 1)]
    return reshape(bind("dynamic_slice", x, *starts, sizes=(1, *x.shape[1:])), x.shape[1:])


def by_lane(active: Value, x: Value, y: Value) -> Value:
    """`x` in the `active` lanes, and `y` in the others."""
    return select(broadcast(active, x.shape, [0]), x, y)


def shadowing(active: Value, operands: Values, batched: Flags) -> list[Value]:
    """The operands, with each idle lane made a copy of the first `active` one.

    Then the idle lanes meet no case that the program would not have met anyway.
    """
    first = bind("argmax", active, axis=0, dtype=I32)

    def shadow(x: Value) -> Value:
        copies = broadcast(row(bind("stop_gradient", x), first), x.shape, range(1, x.ndim))
        return by_lane(active, x, copies)

    return [shadow(x) if has else x for x, has in zip(operands, batched, strict=True)]
