"""Applying primitives to arrays: the one place that chooses between recording and running.

Under a trace that wants it, an operation goes on the tape. Any other runs at once (`eager.py`).
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from plax._base.options import options, watching
from plax._core.array import Array, from_fixed
from plax._core.eager import execute, run_in_steps, try_numpy
from plax._core.line_by_line import by_lines
from plax._core.recipes import are_weak
from plax._core.trace import current_trace
from plax._core.weak import remember_operation, remember_tape
from txpr.builder import bind_all, build
from txpr.primitive import PRIMITIVES, Simple
from txpr.tape import Params, Region, Tape, has_effects
from txpr.values import Fixed, Value


def apply(name: str, /, *operands: Array, **params: Any) -> Array:
    """Apply a primitive that has one result, which is weak if the operands of its dtype are."""
    if current_trace() is not None or (result := try_numpy(name, operands, params)) is None:
        (result,) = apply_all(name, operands, (), params)
    # These are loops, and not `all` and `any`, because every eager operation passes here.
    for x in operands:
        if x.type.dtype is result.type.dtype:
            result._weak = x._weak
            if not x._weak:
                break
    for x in operands:
        if x._weak or x._recipe:
            if result._tracer is None and are_weak(operands):
                remember_operation(result, PRIMITIVES[name], operands, params)
            break
    return result


def apply_all(
    name: str, operands: Sequence[Array], regions: tuple[Region, ...], params: Params
) -> list[Array]:
    """Apply a primitive that has regions or any number of results. None of them is weak."""
    primitive = PRIMITIVES[name]
    trace = current_trace()
    if trace is not None and trace.records(operands, has_effects(primitive, regions)):
        trace.mark_line()
        if trace.context.named_axes and not (regions or options.auto_pcast):
            trace.check_casts(name, operands)
        values = trace.record(primitive, [trace.read(x) for x in operands], params, regions)
        return [trace.wrap(value) for value in values]
    results = execute(primitive, operands, params, regions)
    if (regions or not isinstance(primitive, Simple)) and are_weak(operands):
        types = [x.type for x in operands]
        tape = build(name, types, lambda *values: bind_all(name, values, regions, **params))
        remember_tape(results, tape, operands)
    return results


def apply_tape(tape: Tape, operands: Sequence[Array]) -> list[Array]:
    """Record the operations of `tape`, or run them in steps."""
    trace = current_trace()
    if trace is not None and trace.records(operands, tape.has_effects):
        outputs = trace.replay(tape, [trace.read(x) for x in operands])
        return [from_fixed(x) if isinstance(x, Fixed) else trace.wrap(x) for x in outputs]
    is_grouped = watching.has_accelerator and not options.disable_jit
    results = run_in_steps(by_lines(tape, operands) if is_grouped else tape, operands)
    if are_weak(operands):
        remember_tape(results, tape, operands)
    return results


def apply_composition(function: Callable[..., Iterable[Value]], *operands: Array) -> list[Array]:
    """Apply a composition of primitives that is written as a function of a tape's values."""
    trace = current_trace()
    source = None
    if trace is not None:
        trace.mark_line()
        source = trace.source
    return apply_tape(build("composition", [x.type for x in operands], function, source), operands)
