"""Whether a derivative flows through a traced array, judged from what has been recorded so far."""

from collections.abc import Iterator

from plax._core.array import Array, Tracer, tracer_of
from plax._core.trace import Trace
from plax._core.trace_state import Kind, Relation
from txpr.values import Fixed, Value


def _differentiable_inputs(tracer: Tracer) -> Iterator[Value]:
    """The inputs of its trace from which a derivative can flow to `tracer`."""
    pending, seen = [tracer.value], set()
    while pending:
        value = pending.pop()
        if value in seen or not value.type.is_inexact or isinstance(value, Fixed):
            continue
        seen.add(value)
        if (op := tracer.trace.producer(value)) is None:
            yield value
        elif op.name != "stop_gradient":
            pending += op.operands


def differentiating_trace(x: Array) -> Trace | None:
    """An open transform whose derivative flows through `x`, and would be lost if `x` left plax."""
    if (tracer := tracer_of(x)) is None:
        return None
    trace, context = tracer.trace, tracer.trace.context
    # A rule gives the derivative by its function's arguments, unless the rule is differentiated.
    is_left_to_rule = trace.kind is Kind.CUSTOM and not (
        context.is_staging or context.derivative_order
    )
    arguments = set(trace.inputs)
    for input in _differentiable_inputs(tracer):
        if input in arguments and trace.kind is Kind.DERIVATIVE:
            return trace
        if input in arguments and is_left_to_rule:
            continue
        outer = trace.value_outside(input)
        if outer is not None and (found := differentiating_trace(outer)):
            return found
    return None


def may_be_perturbed(x: Array) -> bool:
    """Whether any transform, open now or applied to a tape later, could give `x` a tangent."""
    if (tracer := tracer_of(x)) is None:
        return False
    trace = tracer.trace

    def is_open_to_tangents(input: Value) -> bool:
        origin = trace.origins.get(input)
        if origin is not None and (origin.relation is Relation.CAPTURED or trace.kind is Kind.VMAP):
            return may_be_perturbed(origin.array)
        return True  # an argument, which stands for whatever a later call or step passes

    return any(map(is_open_to_tangents, _differentiable_inputs(tracer)))
