"""Sparing an eager loop the Python of a library function that is made of many small operations.

Once such a function has been called a few times with one signature, its tape is kept, and later
calls run the NumPy rules on that. These are the rules that it ran itself, so no bit changes.
The native library takes over those whose results are exact, such as the making of random bits.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec

import numpy as np

from lowering.kernels.exact import ExactProgram
from lowering.kernels.library import Library, library
from plax._base.caches import on_clear_caches
from plax._base.options import for_running, options
from plax._core.array import Array, is_only_on_device
from plax._core.buffers import to_host
from plax._core.eager import SHARDING
from plax._core.trace import Trace, current_trace
from plax._core.trace_state import Kind
from txpr.errors import Error
from txpr.interpret import evaluate, silent
from txpr.passes.inline import inline
from txpr.primitive import Simple
from txpr.tape import Op, Tape
from txpr.types import NDArray
from txpr.values import Fixed, Value

P = ParamSpec("P")

# Past this many elements the work outweighs the Python, and a plan's constants would take memory.
_TINY = 2**12
_CALLS_BEFORE_PLANNING = 3
_MAX_SIGNATURES = 512
_MIN_NATIVE_OPS = 8

_counts: dict[Hashable, int] = {}
# None for a signature whose tape needs more than NumPy.
_plans: dict[Hashable, "_Plan | None"] = {}
on_clear_caches(_counts.clear)
on_clear_caches(_plans.clear)


class _Plan:
    """A tape with one output, as NumPy rules that read and extend one list of arrays."""

    def __init__(self, tape: Tape, weak: bool) -> None:
        (output,) = tape.outputs
        read = [*(x for op in tape.ops for x in op.operands), output]
        known: dict[Value, NDArray] = {x: x.to_numpy() for x in read if isinstance(x, Fixed)}
        ops = []
        for op in tape.ops:
            if all(x in known for x in op.operands):  # the same at every call
                arrays, types = [known[x] for x in op.operands], [x.type for x in op.results]
                results = evaluate(op.primitive, arrays, op.params, (), types)
                known.update(zip(op.results, results, strict=True))
            else:
                ops.append(op)
        self._native = _native_part(ops, tape, known)
        order = [*known, *tape.inputs]
        if self._native is not None:
            ops = self._native.others
            order += self._native.results
        order += [x for op in ops for x in op.results]
        positions = {x: i for i, x in enumerate(order)}
        self._known = list(known.values())
        self._steps = [_step(op, [positions[x] for x in op.operands]) for op in ops]
        self._output, self.type, self._weak = positions[output], output.type, weak

    def run(self, inputs: Sequence[NDArray]) -> Array | None:
        """The result, or None in the rare case that the native part cannot vouch for its bits."""
        held = [*self._known, *inputs]
        if self._native is not None:
            if (results := self._native.run(inputs)) is None:
                return None
            held += results
        for step in self._steps:
            step(held)
        return Array(self.type, self._weak, held[self._output])


def _native_part(ops: Sequence[Op], tape: Tape, known: dict[Value, NDArray]) -> ExactProgram | None:
    """The `ops` of `tape` that the native library runs, if they are enough to repay calling it."""
    if len(ops) < _MIN_NATIVE_OPS or not isinstance(loaded := library(), Library):
        return None
    program = ExactProgram(loaded, ops, tape.inputs, tape.outputs, known)
    return program if program.length >= _MIN_NATIVE_OPS else None


def _step(op: Op, operands: Sequence[int]) -> Callable[[list[NDArray]], None]:
    """A function that appends the results of `op` to a list that has its operands at `operands`."""
    primitive, params, dtypes = op.primitive, op.params, [x.dtype for x in op.results]
    if isinstance(primitive, Simple):
        # The commonest forms are spelt out, as a loop over operands takes longer than NumPy does.
        compute, (dtype,) = primitive.compute, dtypes
        match operands:
            case [i]:
                return lambda held: held.append(np.asarray(compute(held[i], **params), dtype))
            case [i, j] if not params:
                return lambda held: held.append(np.asarray(compute(held[i], held[j]), dtype))

    def step(held: list[NDArray]) -> None:
        results = primitive.evaluate([held[i] for i in operands], (), **params)
        held.extend(map(np.asarray, results, dtypes))

    return step


def replayed(function: Callable[P, Array]) -> Callable[P, Array]:
    """Give `function` the fast path that replays its tape.

    It must do the same to traced arrays as to concrete ones, and have no side effects.
    """

    @functools.wraps(function)
    def entry(*args: P.args, **kwargs: P.kwargs) -> Array:
        if current_trace() is not None or options.operation is not None:  # it is being checked
            return function(*args, **kwargs)
        parts, inputs = [function, for_running(), *kwargs], []
        for x in (*args, *kwargs.values()) if kwargs else args:
            if type(x) is Array and _is_at_hand(x):
                parts += x.type, x._weak
                inputs.append(to_host(x))
            elif (static := _static(x)) is not None:
                parts.append(static)
            else:
                return function(*args, **kwargs)
        key = tuple(parts)
        plan = _plans.get(key)
        if plan is not None and (result := silent().run(plan.run, inputs)) is not None:
            return result
        result = function(*args, **kwargs)
        if key not in _plans and _is_frequent(key):
            _keep(_plans, key, _planned(function, args, kwargs))
        return result

    return entry


def _is_at_hand(x: Array) -> bool:
    """Whether `x` is tiny, has no placement, and can be read without a transfer."""
    if x._placement is not None or x.type.size > _TINY:
        return False
    return not is_only_on_device(x) or x.device.platform == "cpu"


def _static(x: Any) -> Hashable:
    """A key for a value that cannot change, or else None."""
    if x is None or isinstance(x, int | str | type | np.dtype):
        return type(x), x
    if type(x) is float:
        return float, x.hex()
    if type(x) is tuple and all(type(size) is int for size in x):
        return tuple, x
    return None


def _keep(table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    if len(table) >= _MAX_SIGNATURES:
        table.clear()
    table[key] = value


def _is_frequent(key: Hashable) -> bool:
    _keep(_counts, key, count := _counts.get(key, 0) + 1)
    return count >= _CALLS_BEFORE_PLANNING


def _planned(
    function: Callable[..., Array], args: Sequence[Any], kwargs: dict[str, Any]
) -> _Plan | None:
    try:
        with Trace(function.__name__, "replay", Kind.REPLAY) as trace:

            def traced(x: Any) -> Any:
                return trace.argument(x.type, x._weak, "") if type(x) is Array else x

            args = [traced(x) for x in args]
            result = function(*args, **{name: traced(x) for name, x in kwargs.items()})
            tape = inline(trace.finish([trace.read(result)]))
    except Error:  # it needs a value
        return None
    if (
        trace.findings.narrowed
        or result._placement is not None
        or tape.outputs[0].type.size > _TINY
    ):
        return None
    if result._weak and result.type.is_inexact:  # it must remember how it was made
        return None
    return _Plan(tape, result._weak) if all(map(_is_for_numpy, tape.ops)) else None


def _is_for_numpy(op: Op) -> bool:
    rule = op.primitive
    is_plain = rule.has_numpy_rule and not (op.regions or rule.is_on_host or rule.has_effect)
    is_tiny = all(x.type.size <= _TINY for x in (*op.operands, *op.results))
    return is_plain and is_tiny and op.name not in SHARDING
