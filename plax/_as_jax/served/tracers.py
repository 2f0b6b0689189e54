"""JAX's kinds of tracer. A traced value is a `plax.Array`, so these only answer `isinstance`."""

from collections.abc import Callable

from plax._as_jax.registry import AD, BATCHING, PARTIAL_EVAL, serve_as, serve_in
from plax._core.array import Array, Tracer, is_traced, tracer_of
from plax._core.perturbation import perturbation
from plax._core.trace import current_trace
from plax._core.trace_state import Kind
from txpr.passes.batch import batch
from txpr.passes.prune import prune


class _KindOfTracer(type):
    _test: Callable[[Array, Tracer], bool]

    def __instancecheck__(cls, x: object) -> bool:
        return type(x) is Array and (tracer := tracer_of(x)) is not None and cls._test(x, tracer)


def _serve_kind(name: str, modules: tuple[str, ...], test: Callable[[Array, Tracer], bool]) -> None:
    kind = _KindOfTracer(name, (), {"_test": staticmethod(test), "__doc__": test.__doc__})
    serve_in(modules, name, kind)


def _has_tangent(x: Array, tracer: Tracer) -> bool:
    """An array to which an open derivative gives a tangent."""
    return perturbation(tracer.trace, [x]) is not None


def _is_batched(x: Array, tracer: Tracer) -> bool:
    """An array that differs across the batch of the `vmap` that is tracing it."""
    trace = tracer.trace
    if trace.kind is not Kind.VMAP:
        return False
    tape = prune(trace.finish([tracer.value]))
    arguments = set(trace.inputs)
    return batch(tape, 1, tuple(value in arguments for value in tape.inputs))[1][0]


def _is_staged(x: Array, tracer: Tracer) -> bool:
    """An array of a program that will run later, and that no transform inside that has claimed."""
    is_claimed = _has_tangent(x, tracer) or _is_batched(x, tracer)
    return tracer.trace.context.is_staging and not is_claimed


_serve_kind("JVPTracer", AD, _has_tangent)
_serve_kind("BatchTracer", BATCHING, _is_batched)
_serve_kind("DynamicJaxprTracer", PARTIAL_EVAL, _is_staged)


class _AnyTracer(type):
    def __instancecheck__(cls, x: object) -> bool:
        if type(x) is not Array or (innermost := current_trace()) is None or is_traced(x):
            return is_traced(x)
        staging = (trace for trace in innermost.stack() if trace.kind.is_staging)
        return innermost.context.is_staging and any(trace.is_own_literal(x) for trace in staging)


class _Tracer(metaclass=_AnyTracer):
    """A traced array, or one such as `ones(())` that was made under `jit`.

    plax does not trace the second, but JAX does, and libraries make one to learn where they are.
    """


serve_as(_Tracer, "jax.core.Tracer")
