"""Giving Python the value of a traced array.

Outside `jit`, a transform knows what its inputs stand for, so a value can be worked out when an
`if` asks for it. Only the operations that it needs are run, each once, and without their effects.
In a `shard_map`, a value that is the same on all devices is worked out by all of them together.
"""

import numpy as np

from lowering.runtime.processes import process_count
from plax._core.array import Array, from_fixed, tracer_of
from plax._core.buffers import to_host
from plax._core.eager import execute_op
from plax._core.trace import Trace, trace_that_sees
from plax._core.trace_state import Kind
from plax.errors import ConcretizationTypeError
from txpr.passes.prune import silenced
from txpr.sharding import names_of
from txpr.types import NDArray
from txpr.values import Fixed, Value

_WAYS_OUT = {
    Kind.JIT: ", or mark the argument static with static_argnums or static_argnames",
    Kind.VMAP: ", or leave the argument unmapped with in_axes=None",
}


class _UnknownError(Exception):
    """A value depends on an `input` of `trace` that stands for no one array."""

    def __init__(self, trace: Trace, input: Value) -> None:
        self.trace = trace
        self.input = input


def _concrete(x: Array) -> Array:
    """`x`, computed now if it is traced."""
    if (tracer := tracer_of(x)) is None:
        return x
    trace, value = tracer.trace, tracer.value
    try:
        return _computed(trace, value)
    except _UnknownError as unknown:
        if unknown.trace is not trace or trace.as_operation is None or x.type.sharding.varying:
            raise
        op, operands = trace.as_operation(value)
    (result,) = execute_op(op, list(map(_concrete, operands)))
    trace.findings.is_value_dependent, trace.memos.concrete[value] = True, result
    return result


def _computed(trace: Trace, wanted: Value) -> Array:
    """A value of `trace`, from the operations that lead to it, run one by one."""
    known, pending = trace.memos.concrete, [wanted]
    while pending:
        value = pending[-1]
        if value in known:
            pending.pop()
        elif isinstance(value, Fixed):
            known[value] = from_fixed(value)
        elif (op := trace.producer(value)) is None:
            if (outer := trace.value_outside(value)) is None:
                raise _UnknownError(trace, value)
            trace.findings.is_value_dependent = True
            known[value] = _concrete(outer)
        elif op.primitive.is_collective and op.name != "pcast":
            raise _UnknownError(trace, Value(value.type, f"the result of {op.name}"))
        elif missing := [x for x in op.operands if x not in known]:
            pending += missing
        else:
            results = execute_op(silenced(op), [known[x] for x in op.operands])
            known.update(zip(op.results, results, strict=True))
    return known[wanted]


def value_of(
    x: Array,
    use: str,
    error: type[ConcretizationTypeError] = ConcretizationTypeError,
    remedy: str = "Compute with plax.numpy functions instead",
) -> NDArray:
    """The elements of `x`. If they cannot be had, the `error` says that `use` needs them."""
    if (tracer := tracer_of(x)) is None:
        return to_host(x)
    innermost = trace_that_sees(tracer)
    try:
        result = to_host(_concrete(x))
    except _UnknownError as unknown:
        raise error(
            f"{use} needs the value of a traced {x.type}, but that depends on "
            f"{unknown.input.name or 'an argument'}, which has no one value "
            f"under {unknown.trace}.\n{remedy}{_WAYS_OUT.get(unknown.trace.kind, '')}."
        ) from None
    for trace in innermost.stack():
        if trace is tracer.trace:
            break
        trace.findings.is_value_dependent = True
    return result


def known_value(x: Array) -> NDArray | None:
    """The elements of `x`, if they can be had."""
    try:
        return value_of(x, "showing it")
    except ConcretizationTypeError:
        return None


def known_blocks(x: Array) -> dict[str, NDArray] | None:
    """What each device has of a value that varies in a `shard_map`, if that can be had.

    A key is a place in the mesh, such as "i=0, j=1".
    """
    tracer, own = tracer_of(x), x.type.sharding
    if tracer is None or tracer.trace.as_operation is None or not own.varying or own.marked:
        return None
    outer = tracer.trace.parent
    # One process of a group cannot run a program alone, and it may be the only one that prints.
    if (outer is not None and outer.context.is_staging) or process_count() > 1:
        return None
    op, operands = tracer.trace.as_operation(tracer.value)
    try:
        (stack,) = execute_op(op, list(map(_concrete, operands)))
    except _UnknownError:
        return None
    axes = [axis for axis in op.params["mesh"] if axis in own.varying]
    whole, names = to_host(stack), names_of(axes)
    return {
        ", ".join(map("{}={}".format, names, place)): whole[place]
        for place in np.ndindex(whole.shape[: len(axes)])
    }


def is_readable(x: Array) -> bool:
    """Whether `x` is concrete, for a function that then checks its value or is more exact by it.

    An eager call on an accelerator is traced (`one_launch.py`), and learns by this what it missed.
    """
    if (tracer := tracer_of(x)) is not None:
        for trace in tracer.trace.stack():
            trace.findings.has_skipped_values = True
    return tracer is None


def is_staged(x: Array) -> bool:
    """Whether `x` is traced for a program that will run later, as under `jit` or in a loop."""
    return (tracer := tracer_of(x)) is not None and tracer.trace.context.is_staging
