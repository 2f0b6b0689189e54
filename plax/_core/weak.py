"""The 64 bits of a weak float, which it keeps until it meets a typed array.

It is computed in 32 bits, which is all that most programs need. If it then meets a 64-bit dtype,
it is computed again from the numbers that it came from: by its recipe if it is concrete, and by
the operations on its trace if not.
"""

from plax._core.array import Array, alias
from plax._core.concrete import producer
from plax._core.dispatch import in_64_bits
from plax._core.recipes import digits_of
from plax._core.trace import Trace, current_trace
from txpr.passes.widen import WIDER, converted, record_twins, with_derivative_of
from txpr.values import Fixed, Value, recorder


def widened(x: Array) -> Array:
    """The weak float32 or complex64 `x`, in 64 bits."""
    trace = x._trace
    if trace is None:
        return alias(in_64_bits(digits_of(x)), weak=True)
    innermost = current_trace()
    if innermost is None:
        raise trace.escaped(x)
    innermost.check_visible(x)
    if not trace.is_open:  # a late rule has captured it, and takes no more
        return innermost.wrap(converted(innermost.read(x)), weak=True)
    # On the trace of `x`, so that all those within it can share the work.
    token, source = recorder.set(trace), trace.source
    try:
        return trace.wrap(_twin(trace, x._data), weak=True)
    finally:
        recorder.reset(token)
        trace.source = source


def _twin(trace: Trace, wanted: Value) -> Value:
    twins, pending = trace.twins, [wanted]
    while pending:
        value = pending[-1]
        if value in twins:
            pending.pop()
        elif isinstance(value, Fixed):
            twins[value] = converted(value)
        elif (op := producer(trace, value)) is None:
            twins[value] = _twin_of_input(trace, value)
        elif missing := [x for x in op.operands if x.dtype in WIDER and x not in twins]:
            pending += missing
        else:
            trace.source = op.source
            twins.update(record_twins(op, twins.__getitem__))
    return twins[wanted]


def _twin_of_input(trace: Trace, value: Value) -> Value:
    is_argument = value in trace.inputs
    outer = trace.origins.get(value) if is_argument else trace.bound[value]
    if outer is None or not outer._weak or (outer._trace and not outer._trace.is_open):
        return converted(value)
    if not is_argument:
        return trace.read(widened(outer))
    if trace.widens:
        trace.wide_arguments.add(value)
        return Value(value.type.with_dtype(WIDER[value.dtype]), value.name)
    if value in trace.bound or trace.transform in ("cond", "switch"):
        trace.is_value_dependent = True  # the tape now serves this one call
        return with_derivative_of(value, trace.read(widened(outer)))
    return converted(value)
