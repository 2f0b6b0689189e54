"""Giving Python the value of a traced array.

Outside `jit`, a transform knows what its inputs stand for, so a value can be worked out when an
`if` asks for it. Only the operations that it needs are run, each once, and without their effects.
"""

from collections.abc import Iterator

from plax._core.array import Array, load
from plax._core.buffers import to_host
from plax._core.dispatch import execute_op
from plax._core.trace import Trace, current_trace
from plax.errors import ConcretizationTypeError
from txpr.passes.prune import silenced
from txpr.tape import Op
from txpr.types import NDArray
from txpr.values import Fixed, Value

_WAYS_OUT = {
    "jit": "mark the argument static with static_argnums or static_argnames",
    "vmap": "leave the argument unmapped with in_axes=None",
}


class _UnknownError(Exception):
    """A value depends on an input that stands for no one array."""

    def __init__(self, trace: Trace, input: Value) -> None:
        self.trace = trace
        self.input = input


class _Evaluation:
    """What has been worked out of one trace."""

    def __init__(self) -> None:
        self._known: dict[Value, Array] = {}
        self._producers: dict[Value, Op] = {}
        self._indexed = 0

    def producer(self, trace: Trace, value: Value) -> Op | None:
        for op in trace.ops[self._indexed :]:
            self._producers.update(dict.fromkeys(op.results, op))
        self._indexed = len(trace.ops)
        return self._producers.get(value)

    def evaluate(self, trace: Trace, wanted: Value) -> Array:
        known, pending = self._known, [wanted]
        while pending:
            value = pending[-1]
            if value in known:
                pending.pop()
            elif isinstance(value, Fixed):
                known[value] = load(value)
            elif (op := self.producer(trace, value)) is None:
                if value not in trace.bound:
                    raise _UnknownError(trace, value)
                trace.is_value_dependent = True
                known[value] = _concrete(trace.bound[value])
            elif missing := [x for x in op.operands if x not in known]:
                pending += missing
            else:
                results = execute_op(silenced(op), [known[x] for x in op.operands])
                known.update(zip(op.results, results, strict=True))
        return known[wanted]


def _evaluation(trace: Trace) -> _Evaluation:
    if trace.evaluation is None:
        trace.evaluation = _Evaluation()
    evaluation: _Evaluation = trace.evaluation
    return evaluation


def producer(trace: Trace, value: Value) -> Op | None:
    """The operation that has made `value`, unless that is an input."""
    return _evaluation(trace).producer(trace, value)


def _concrete(x: Array) -> Array:
    return x if x._trace is None else _evaluation(x._trace).evaluate(x._trace, x._data)


def value_of(
    x: Array,
    use: str,
    error: type[ConcretizationTypeError] = ConcretizationTypeError,
    remedy: str = "Compute with plax.numpy functions instead",
) -> NDArray:
    """The contents of `x`. If it has none, the `error` says that `use` needs them."""
    if x._trace is None:
        return to_host(x)
    innermost = current_trace()
    if innermost is None:
        raise x._trace.escaped(x)
    innermost.check_visible(x)
    try:
        result = to_host(_concrete(x))
    except _UnknownError as unknown:
        way_out = _WAYS_OUT.get(unknown.trace.transform)
        raise error(
            f"{use} needs the value of a traced {x._type}, but that depends on "
            f"{unknown.input.name or 'an argument'}, which has no one value "
            f"under {unknown.trace}.\n"
            f"{remedy}{f', or {way_out}' if way_out else ''}."
        ) from None
    for trace in innermost.stack():
        if trace is x._trace:
            break
        trace.is_value_dependent = True
    return result


def known_value(x: Array) -> NDArray | None:
    """The contents of `x`, if they can be had."""
    try:
        return value_of(x, "showing it")
    except ConcretizationTypeError:
        return None


def _differentiable_inputs(trace: Trace, result: Value) -> Iterator[Value]:
    """The inputs of `trace` from which a derivative can flow to `result`."""
    pending, seen = [result], set()
    while pending:
        value = pending.pop()
        if value in seen or not value.type.is_inexact or isinstance(value, Fixed):
            continue
        seen.add(value)
        if (op := producer(trace, value)) is None:
            yield value
        elif op.name != "stop_gradient":
            pending += op.operands


def differentiating_trace(x: Array) -> Trace | None:
    """A transform whose derivative flows through `x`, and would be lost if `x` left plax."""
    trace = x._trace
    if trace is None:
        return None
    # A rule gives the derivative by its function's arguments, unless the rule is differentiated.
    is_left_to_rule = trace.transform.startswith("custom_") and not (trace.stages or trace.order)
    arguments = set(trace.inputs)
    for value in _differentiable_inputs(trace, x._data):
        if value in arguments and trace.differentiates:
            return trace
        if value in arguments and is_left_to_rule:
            continue
        if value in trace.bound and (outer := differentiating_trace(trace.bound[value])):
            return outer
    return None


def may_be_perturbed(x: Array) -> bool:
    """Whether any transform, open now or applied to a tape later, could give `x` a tangent."""
    trace = x._trace
    if trace is None:
        return False
    # Other arguments stand for whatever a later call or step passes.
    outer = {**trace.bound, **trace.origins} if trace.transform == "vmap" else trace.bound
    unknown = () if trace.transform == "vmap" else set(trace.inputs)
    return any(
        value in unknown or may_be_perturbed(outer[value])
        for value in _differentiable_inputs(trace, x._data)
    )


def is_staged(x: Array) -> bool:
    """Whether `x` is traced for a program that will run later, as under `jit` or in a loop."""
    return x._trace is not None and x._trace.stages
