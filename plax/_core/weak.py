"""The 64 bits of a weak float, which it keeps until it meets a typed array.

It is computed in 32 bits, which is all that most programs need. If it then meets a 64-bit dtype,
it is computed again from the numbers that it came from. A concrete array has a recipe for that
(`recipes.py`). For a traced one, the operations that made it are recorded again in 64 bits, and
each wide value is called the twin of the narrow one.
"""

import functools
from collections.abc import Sequence

from plax._core.array import Array, alias, has_buffer, is_traced, tracer_of
from plax._core.eager import execute, run_in_steps
from plax._core.recipes import digits_of, remember
from plax._core.trace import Trace, trace_that_sees
from plax._core.trace_state import Kind, Relation
from txpr.passes.widen import (
    WIDER,
    converted,
    has_twin,
    record_twins,
    wide_params,
    widen,
    with_derivative_of,
)
from txpr.primitive import PRIMITIVES, Primitive
from txpr.tape import Params, Tape
from txpr.values import Fixed, Value, recorder


def widened(x: Array) -> Array:
    """The weak float32 or complex64 `x`, in 64 bits."""
    if (tracer := tracer_of(x)) is None:
        return alias(_converted_now(digits_of(x)), weak=True)
    trace, innermost = tracer.trace, trace_that_sees(tracer)
    if not trace.is_open:  # a custom rule that is traced late has captured it
        return innermost.wrap(converted(innermost.read(x)), weak=True)
    # On the trace of `x`, so that all those within it can share the work.
    token, source = recorder.set(trace), trace.source
    try:
        return trace.wrap(_twin(trace, tracer.value), weak=True)
    finally:
        recorder.reset(token)
        trace.source = source


def remember_operation(
    result: Array, primitive: Primitive, operands: Sequence[Array], params: Params
) -> None:
    """Give a concrete `result` of `primitive` the recipe for its 64 bits."""
    if not is_traced(result) and result.dtype in WIDER and has_twin(primitive):
        run = functools.partial(_wide_result, primitive, params)
        remember(result, run, operands, is_cheap=not has_buffer(result))


def remember_tape(results: Sequence[Array], tape: Tape, operands: Sequence[Array]) -> None:
    """As `remember_operation`, for the `results` of a tape."""
    for position, result in enumerate(results):
        if result.dtype in WIDER and not tape.has_effects:
            run = functools.partial(wide_output, tape, position)
            remember(result, run, operands, is_cheap=False)


def wide_output(tape: Tape, position: int, operands: list[Array]) -> Array:
    """The output of `tape` at `position`, computed now in 64 bits."""
    return run_in_steps(widen(tape, position), list(map(_converted_now, operands)))[0]


def _wide_result(primitive: Primitive, params: Params, operands: list[Array]) -> Array:
    return execute(primitive, list(map(_converted_now, operands)), wide_params(params))[0]


def _converted_now(x: Array) -> Array:
    """The concrete `x`, in 64 bits if it is float32 or complex64."""
    if (dtype := WIDER.get(x.dtype)) is None:
        return x
    return execute(PRIMITIVES["convert_element_type"], [x], {"dtype": dtype})[0]


def _twin(trace: Trace, wanted: Value) -> Value:
    twins, pending = trace.memos.twins, [wanted]
    while pending:
        value = pending[-1]
        if value in twins:
            pending.pop()
        elif isinstance(value, Fixed):
            twins[value] = converted(value)
        elif (op := trace.producer(value)) is None:
            twins[value] = _twin_of_input(trace, value)
        elif missing := [x for x in op.operands if x.dtype in WIDER and x not in twins]:
            pending += missing
        else:
            trace.source = op.source
            twins.update(record_twins(op, twins.__getitem__))
    return twins[wanted]


def _twin_of_input(trace: Trace, input: Value) -> Value:
    """`input` with the digits of the array outside, or merely converted if those are not known."""
    origin = trace.origins.get(input)
    if origin is None or not origin.array.weak_type:
        return converted(input)
    if (outer := tracer_of(origin.array)) is not None and not outer.trace.is_open:
        return converted(input)
    if origin.relation is Relation.CAPTURED:
        return trace.read(widened(origin.array))
    if trace.kind.widens_arguments:
        trace.findings.widened.add(input)
        return Value(input.type.with_dtype(WIDER[input.dtype]), input.name)
    if origin.relation is Relation.EQUAL or trace.kind is Kind.BRANCH:
        trace.findings.is_value_dependent = True
        return with_derivative_of(input, trace.read(widened(origin.array)))
    return converted(input)
