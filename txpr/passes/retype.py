"""Give the values of a tape other shardings: those that follow from other inputs, or none.

A sharding never changes what an operation computes. So any tape can be recorded again for inputs
that lie otherwise on the mesh, and the sharding rules then give the types of its other values.
"""

from collections.abc import Sequence

from txpr.builder import Builder
from txpr.primitive import Types
from txpr.sharding import AxisSet
from txpr.tape import Op, Region, Tape, cached_on_tape
from txpr.types import ArrayType
from txpr.values import Literal, Value


def retype(tape: Tape, inputs: Types, wanted: Types | None = None) -> Tape:
    """`tape` for inputs of these types, with its outputs cast to the `wanted` ones, if given."""
    inputs, wanted = tuple(inputs), None if wanted is None else tuple(wanted)
    if inputs == tape.input_types and wanted in (None, tape.output_types):
        return tape
    return _retype(tape, inputs, wanted)


@cached_on_tape
def _retype(
    tape: Tape, inputs: tuple[ArrayType, ...], wanted: tuple[ArrayType, ...] | None
) -> Tape:
    with Builder(tape.name) as builder:
        builder.expected = dict(zip(tape.outputs, wanted or (), strict=False))
        values = [builder.input(type, x.name) for x, type in zip(tape.inputs, inputs, strict=True)]
        outputs = builder.replay(tape, values)
        builder.source = tape.ops[-1].source if tape.ops else None
        if wanted is not None:
            outputs = list(map(builder.cast, outputs, wanted))
        return builder.finish(outputs)


def common_types(columns: Sequence[Types]) -> list[ArrayType]:
    """For each position in several lists of types, a type that serves for all that stand there."""
    types = list(columns[0])
    for others in columns[1:]:
        types = [x.joined(y.sharding) for x, y in zip(types, others, strict=True)]
    return types


@cached_on_tape
def has_shardings(tape: Tape) -> bool:
    """Whether a type or an operation in `tape`, or in a region that it runs, names a mesh axis."""
    if not tape.has_plain_edges:
        return True
    for op in tape.ops:
        if op.primitive.states_sharding or (op.regions and any(map(has_shardings, op.tapes))):
            return True
        for x in op.operands:
            if not x.type.is_plain:
                return True
    return False


@cached_on_tape
def with_shardings(tape: Tape) -> Tape:
    """A tape whose types leave shardings out, as an imported one does, with those filled in."""
    with Builder(tape.name, tape.inputs) as builder:
        new: dict[Value, Value] = {}
        for op in tape.ops:
            regions = tuple(
                with_shardings(x) if isinstance(x, Tape) else x.transformed(with_shardings)
                for x in op.regions
            )
            operands = tuple([new.get(x, x) for x in op.operands])
            results = builder.record_sharded(op._replace(operands=operands, regions=regions))
            new.update(zip(op.results, results, strict=True))
        return builder.finish([new.get(x, x) for x in tape.outputs])


@cached_on_tape
def without_axes(tape: Tape, axes: AxisSet) -> Tape:
    """`tape`, with types that say nothing of `axes`, for a pass that removes their collectives."""
    names, new = {name for name, _ in axes}, dict[Value, Value]()

    def changed(x: Value) -> Value:
        if x.type.is_plain:
            return x
        if x not in new:
            type = x.type.with_sharding(x.type.sharding.without(axes))
            new[x] = x.of_type(type) if isinstance(x, Literal) else Value(type, x.name)
        return new[x]

    def inside(op: Op, region: Region) -> Region:
        if not names.isdisjoint(op.primitive.bound_axes(op)):
            return region
        if isinstance(region, Tape):
            return without_axes(region, axes)
        return region.transformed(without_axes, axes)

    ops = [
        op._replace(
            operands=tuple(map(changed, op.operands)),
            regions=tuple(inside(op, region) for region in op.regions),
            results=tuple(map(changed, op.results)),
        )
        for op in tape.ops
    ]
    return Tape(tape.name, map(changed, tape.inputs), ops, map(changed, tape.outputs))
