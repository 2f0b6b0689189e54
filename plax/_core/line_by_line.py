"""Running a transformed tape outside `jit` on an accelerator, with a launch for each user's line.

A program for the whole tape would be compiled again whenever Python took another path or a size
changed. Those for lines are shared by all layers and steps, and a new number compiles none.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from lowering.lift import lift_literals
from plax._base.caches import on_clear_caches
from plax._core.array import Array, is_on_accelerator, placement_of
from plax._core.buffers import common_device_or_mesh
from plax._core.eager import SHARDING, interned, is_small, runs_on_cpu
from txpr.builder import current
from txpr.passes.rewrite import rewrite
from txpr.primitive import Producers, Values
from txpr.primitives.regions.call import call_op
from txpr.tape import Op, Tape, use_counts
from txpr.types import ArrayType
from txpr.values import Constant, Literal, Value

# A line may hold a whole loop, whose length would then decide the program.
_MAX_OPERATIONS = 64


def by_lines(tape: Tape, operands: Sequence[Array]) -> Tape:
    """`tape`, with one call for each run of operations that one line has for an accelerator."""
    placements = {x.cache_key for x in map(placement_of, operands) if x is not None}
    # One program could not take operands that lie apart, as separate operations can.
    if (
        len(placements) > 1
        or not tape.has_plain_edges
        or runs_on_cpu(common_device_or_mesh(operands))
    ):
        return tape
    tape = _unwrapped(tape)
    on_device = {x for x, y in zip(tape.inputs, operands, strict=True) if is_on_accelerator(y)}
    uses = use_counts(tape)
    ops = [_as_one(run, uses) for run in _runs(tape.ops, on_device)]
    return Tape(tape.name, tape.inputs, ops, tape.outputs)


def _unwrapped(tape: Tape) -> Tape:
    """`tape` with the operations of each wrapper that is not jitted, as a custom rule's is not."""

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        if op.primitive.is_plain_call or op.name == "padded_call":
            return None
        body = op.primitive.decomposition(op.regions, op.params)
        return None if body is None else current().replay(_unwrapped(body), operands)

    return rewrite(tape, rule, lambda region: region)


def _runs(ops: Sequence[Op], on_device: set[Value]) -> Iterator[list[Op]]:
    """`ops` in lists that are to run as one. It adds what they compute there to `on_device`."""
    run: list[Op] = []
    for op in ops:
        types = ([x.type for x in values] for values in (op.operands, op.results))
        is_for_numpy = on_device.isdisjoint(op.operands) and is_small(op.primitive, *types)
        if not is_for_numpy:
            on_device.update(op.results)
        if not _may_share(op):
            yield from filter(None, [run, [op]])
            run = []
        elif is_for_numpy:  # it needs nothing of the run, and can go before
            yield [op]
        elif run and (op.source != run[0].source or len(run) == _MAX_OPERATIONS):
            yield run
            run = [op]
        else:
            run.append(op)
    if run:
        yield run


def _may_share(op: Op) -> bool:
    """Whether `op` may be in one program with others."""
    is_special = op.regions or op.has_effects or op.primitive.is_on_host or op.name in SHARDING
    return not is_special and all(x.type.is_plain for x in (*op.operands, *op.results))


def _as_one(run: Sequence[Op], uses: Counter[Value]) -> Op:
    """One operation that does those of `run`. `uses` counts the readers on their whole tape."""
    if len(run) == 1:
        return run[0]
    read = Counter(x for op in run for x in op.operands)
    made = dict.fromkeys(x for op in run for x in op.results)
    # A constant becomes an input too, so that no cached program keeps it alive.
    inputs = {x: Value(x.type) for x in read if x not in made and type(x) is not Literal}
    ops = [op._replace(operands=tuple(inputs.get(x, x) for x in op.operands)) for op in run]
    results = [x for x in made if uses[x] > read[x]]
    body, numbers = _without_numbers(Tape("line", inputs.values(), ops, results))
    return call_op(body, [*inputs, *numbers], results, run[0].source)


@functools.lru_cache(maxsize=4096)
def _without_numbers(tape: Tape) -> tuple[Tape, list[Constant]]:
    lifted, vectors = lift_literals(tape)
    return interned(lifted), [Constant(ArrayType(x.shape, x.dtype), x) for x in vectors]


on_clear_caches(_without_numbers.cache_clear)
