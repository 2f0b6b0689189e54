"""Compute again in 64 bits what a tape computes in 32.

Beside each float32 or complex64 value runs its wide twin. Comparisons keep reading the narrow
values, so the twins take the same branches and the same number of steps.
"""

from collections.abc import Callable, Sequence

import numpy as np

from txpr.builder import Builder, bind, bind_all, current
from txpr.compose import convert, select
from txpr.passes.prune import prune, without_effects
from txpr.primitive import Primitive, Values
from txpr.tape import Op, Params, Tape, cached_on_tape
from txpr.types import DType
from txpr.values import Constant, Literal, Value

WIDER: dict[DType, DType] = {
    np.dtype(np.float32): np.dtype(np.float64),
    np.dtype(np.complex64): np.dtype(np.complex128),
}


def has_twin(primitive: Primitive) -> bool:
    """Whether a primitive without regions means the same on wide operands."""
    return not (primitive.has_effect or primitive.is_opaque or primitive.depends_on_width)


def wide_params(params: Params) -> Params:
    dtype = params.get("dtype")
    return {**params, "dtype": WIDER[dtype]} if dtype in WIDER else params


def converted(x: Value) -> Value:
    """The twin of a value that is not computed again: a number as it was written, if it is one."""
    if isinstance(x, Literal):
        return x.with_dtype(WIDER[x.dtype])
    if isinstance(x, Constant) and x.twin is not None:
        return x.twin()
    return convert(x, WIDER[x.dtype])


def with_derivative_of(x: Value, twin: Value) -> Value:
    """`twin`, which takes its derivative from the narrow `x`."""
    wide = convert(x, twin.dtype)
    zero = wide - bind("stop_gradient", wide)
    return bind("stop_gradient", twin) + select(zero.equals(zero), zero, 0)  # NaN, at infinity


def record_twins(op: Op, twin: Callable[[Value], Value]) -> dict[Value, Value]:
    """Record the twins of the narrow results of `op`, given a way to those of its operands."""
    narrow = [x for x in op.results if x.dtype in WIDER]
    if not narrow:
        return {}
    if not op.regions and has_twin(op.primitive):
        operands = [twin(x) if x.dtype in WIDER else x for x in op.operands]
        results = bind_all(op.name, operands, (), **wide_params(op.params))
        pairs = zip(op.results, results, strict=True)
        return {x: convert(y, WIDER[x.dtype]) for x, y in pairs if x.dtype in WIDER}
    if op.has_effects or not op.regions:
        return {x: converted(x) for x in narrow}
    if (params := op.primitive.twinned_params(op)) is not None:
        regions = tuple(map(twinned, op.tapes))
        both = bind_all(op.name, _with_twins(op.operands, twin), regions, **params)
        return _twins_among(op.results, both)
    if (body := op.primitive.decomposition(op.regions, op.params)) is None:
        return {x: converted(x) for x in narrow}
    # Its derivative is not that of its body, or should not be taken so.
    operands = [_constant(x) for x in _with_twins(op.operands, twin)]
    twins = _twins_among(op.results, current().replay(twinned(body), operands))
    return {x: with_derivative_of(x, y) for x, y in twins.items()}


def _constant(x: Value) -> Value:
    return bind("stop_gradient", x) if x.type.is_inexact else x


def _with_twins(values: Sequence[Value], twin: Callable[[Value], Value]) -> list[Value]:
    return [y for x in values for y in ((x, twin(x)) if x.dtype in WIDER else (x,))]


def _twins_among(values: Sequence[Value], both: Values) -> dict[Value, Value]:
    """Undo `_with_twins`. Each narrow value occurs there twice, and the later entry stays."""
    pairs = zip(_with_twins(values, lambda x: x), both, strict=True)
    return {x: y for x, y in pairs if x.dtype in WIDER}


def count_with_twins(values: Sequence[Value]) -> int:
    """How many `values` there are once each narrow one has its twin."""
    return len(_with_twins(values, lambda x: x))


@cached_on_tape
def twinned(tape: Tape) -> Tape:
    """`tape`, with its twin after each narrow input and each narrow output."""
    twins = {x: Value(x.type.with_dtype(WIDER[x.dtype])) for x in tape.inputs if x.dtype in WIDER}

    def twin(x: Value) -> Value:
        return twins[x] if x in twins else converted(x)

    with Builder(tape.name, _with_twins(tape.inputs, twin)) as builder:
        for op in tape.ops:
            builder.ops.append(op)
            builder.source = op.source
            twins.update(record_twins(op, twin))
        return builder.finish(_with_twins(tape.outputs, twin))


@cached_on_tape
def widen(tape: Tape, output: int) -> Tape:
    """The tape from wide inputs, in place of the narrow ones, to the twin of one `output`."""
    with Builder(tape.name) as builder:
        both = []
        for type in tape.input_types:
            x = builder.input(type.with_dtype(WIDER.get(type.dtype, type.dtype)))
            both += [convert(x, type.dtype), x] if type.dtype in WIDER else [x]
        one = prune(without_effects(tape), tuple(i == output for i in range(len(tape.outputs))))
        return prune(builder.finish(builder.replay(twinned(one), both)[1:]))
