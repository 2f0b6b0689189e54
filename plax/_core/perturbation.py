"""Whether a derivative flows through a traced array, judged from what has been recorded so far."""

from collections.abc import Iterator, Sequence

from plax._core.array import Array, Tracer, tracer_of
from plax._core.trace import Trace
from plax._core.trace_state import Kind, Relation
from txpr.builder import Builder
from txpr.passes.jvp import are_nonzero
from txpr.tangents import ZERO
from txpr.tape import Op
from txpr.types import Flags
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


def perturbation(trace: Trace, arrays: Sequence[Array]) -> tuple[Trace, Flags] | None:
    """The innermost derivative that gives any of `arrays` a tangent, and exactly which have one.

    None if there is no such derivative around `trace`, or only beyond a tape that is yet to be
    transformed as a whole, such as that of `jit` or of a loop.
    """
    for outer in trace.stack():
        if outer.kind is Kind.DERIVATIVE:
            if any(flags := tuple(_has_tangent(x, outer) for x in arrays)):
                return outer, flags
        elif outer.kind is not Kind.VMAP:
            break
    return None


def owning_trace(x: Array) -> Trace:
    """The derivative that gives the traced `x` a tangent, or else the trace that recorded it."""
    if (tracer := tracer_of(x)) is None:
        raise AttributeError("an array that is not traced has no trace.")
    found = perturbation(tracer.trace, [x])
    return tracer.trace if found is None else found[0]


def _has_tangent(x: Array, derivative: Trace) -> bool:
    tracer = tracer_of(x)
    if tracer is None or derivative not in tracer.trace.stack():
        return False
    trace = tracer.trace
    known = trace.memos.perturbed.setdefault(derivative.start_version, {})
    pending = [tracer.value]
    while pending:
        value = pending[-1]
        if value in known:
            pending.pop()
        elif isinstance(value, Fixed) or not value.type.is_inexact:
            known[value] = False
        elif (op := trace.producer(value)) is None:
            origin = trace.origins.get(value)
            if origin is None or trace is derivative:
                known[value] = origin is not None and origin.relation is not Relation.CAPTURED
            else:
                known[value] = _has_tangent(origin.array, derivative)
        elif missing := [y for y in op.operands if y not in known]:
            pending += missing
        else:
            flags = _results_with_tangents(op, [known[y] for y in op.operands])
            known.update(zip(op.results, flags, strict=True))
    return known[tracer.value]


def _results_with_tangents(op: Op, perturbed: Sequence[bool]) -> Flags:
    """Ask the JVP rule. What that derives from a region is kept for the derivative itself."""
    if not any(perturbed):
        return (False,) * len(op.results)
    pairs = zip(op.operands, perturbed, strict=True)
    tangents = [Value(x.type) if flag else ZERO for x, flag in pairs]
    with Builder(op.name) as builder:
        builder.source = op.source
        return are_nonzero(op.primitive.jvp_op(op, op.operands, tangents)[1])
