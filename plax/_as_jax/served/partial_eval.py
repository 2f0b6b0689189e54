"""Partial evaluation: computing what can be, when only the types of some arguments are known.

Flax finds out in this way which variables are the same at every step of a loop.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from plax._as_jax.placeholders import refuse
from plax._as_jax.registry import PARTIAL_EVAL, serve
from plax._as_jax.served.avals import argument_of
from plax._as_jax.served.jaxpr import ClosedJaxpr, Jaxpr
from plax._as_jax.served.jaxpr_view import TapeView, as_tape
from plax._as_jax.served.linear_util import WrappedFun
from plax._base.tracebacks import public
from plax._core.abstract import ShapedArray
from plax._core.array import Array, is_traced, with_weakness
from plax._core.dispatch import apply_tape
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax._sharding.typeof import typeof
from plax._staging.traced import close
from txpr.lists import chosen
from txpr.passes.prune import keep_inputs, prune, used_inputs
from txpr.passes.split import split


@serve(*PARTIAL_EVAL)
class PartialVal(NamedTuple):
    """A value that is known, or else its type."""

    aval: ShapedArray | None
    const: Any

    @classmethod
    def known(cls, const: Any) -> "PartialVal":
        return cls(None, const)

    @classmethod
    def unknown(cls, aval: ShapedArray) -> "PartialVal":
        return cls(aval, None)

    def is_known(self) -> bool:
        return self.aval is None

    def get_known(self) -> Any:
        return self.const

    def get_aval(self) -> ShapedArray:
        return typeof(self.const) if self.aval is None else self.aval


def _weak_inputs(consts: Sequence[Array], avals: Sequence[ShapedArray]) -> tuple[bool, ...]:
    return (*(x.weak_type for x in consts), *(aval.weak_type for aval in avals))


@serve(*PARTIAL_EVAL)
@public
def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[PartialVal], list[Array]]:
    """Call `fun`, and compute all that does not depend on its unknown arguments.

    Returns a jaxpr from those arguments to the unknown results, all the results, and the values of
    the jaxpr's `constvars`. A result for which `instantiate` is true counts as unknown.
    """
    with Trace(fun.__name__, "partial_eval", Kind.PARTIAL) as trace:
        arguments = [x if aval is None else argument_of(trace, aval) for aval, x in pvals]
        results = list(fun.call_wrapped(*arguments))
        forced = _flags(instantiate, len(results))
        # Any other result is known, and stays the object that it is.
        positions = [i for i, x in enumerate(results) if forced[i] or is_traced(x)]
        traced = close(trace, [results[i] for i in positions])

    tape, captured, weak = traced.tape, traced.captured, traced.outputs.weak
    is_argument = tuple(i >= len(captured) for i in range(len(tape.inputs)))
    parts = split(tape, is_argument, tuple(forced[i] for i in positions))
    computed = iter(apply_tape(parts.known, captured))
    partial = [PartialVal.known(x) for x in results]
    for i, type, is_weak, is_unknown in zip(
        positions, tape.output_types, weak, parts.unknown_outputs, strict=True
    ):
        if is_unknown:
            partial[i] = PartialVal.unknown(ShapedArray(type.shape, type.dtype, is_weak))
        else:
            partial[i] = PartialVal.known(with_weakness(next(computed), is_weak))

    consts = [*computed, *chosen(captured, parts.reread[: len(captured)])]
    weak_inputs = _weak_inputs(consts, [aval for aval, _ in pvals if aval is not None])
    weak_outputs = tuple(chosen(weak, parts.unknown_outputs))
    return TapeView(parts.unknown, len(consts), weak_inputs, weak_outputs), partial, consts


@serve(*PARTIAL_EVAL)
@public
def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[ShapedArray], list[Array]]:
    """All that `fun` does as a jaxpr, the types of its results, and what it has closed over."""
    with Trace(fun.__name__, "trace_to_jaxpr_dynamic", Kind.CLOSURE) as trace:
        results = list(fun.call_wrapped(*(argument_of(trace, aval) for aval in in_avals)))
        out_avals = [typeof(x) for x in results]
        traced = close(trace, results)
    consts = traced.captured
    jaxpr = TapeView(traced.tape, len(consts), _weak_inputs(consts, in_avals), traced.outputs.weak)
    return jaxpr, out_avals, consts


@serve(*PARTIAL_EVAL)
@public
def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool]]:
    """`jaxpr` with only its `used_outputs` and what they need, and which `invars` it has kept.

    It keeps its effects, all its `constvars`, and the `invars` for which `instantiate` is true.
    """
    count, inputs = len(jaxpr.constvars), [*jaxpr.constvars, *jaxpr.invars]
    if isinstance(jaxpr, TapeView) and jaxpr.is_unchanged():
        tape = jaxpr.tape
    else:
        captured, tape = as_tape(ClosedJaxpr(jaxpr.replace(constvars=[], invars=inputs), []), "dce")
        if captured:
            refuse("dce_jaxpr for a jaxpr that holds a traced array in a literal")
    outputs = _flags(used_outputs, len(jaxpr.outvars))
    tape = prune(tape, outputs)
    forced = (True,) * count + _flags(instantiate, len(jaxpr.invars))
    kept = tuple(a or b for a, b in zip(forced, used_inputs(tape), strict=True))
    weak_inputs = tuple(x.aval.weak_type for x in chosen(inputs, kept))
    weak_outputs = tuple(x.aval.weak_type for x in chosen(jaxpr.outvars, outputs))
    return TapeView(keep_inputs(tape, kept), count, weak_inputs, weak_outputs), list(kept[count:])


def _flags(given: bool | Sequence[bool], count: int) -> tuple[bool, ...]:
    return (given,) * count if isinstance(given, bool) else tuple(map(bool, given))
