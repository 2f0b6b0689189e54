"""Which trace is open. Flax and Haiku ask, to find state that a transform would lose."""

import dataclasses
from collections.abc import Iterable

from plax._as_jax.placeholders import serve_placeholders
from plax._as_jax.registry import CORE, serve
from plax._core.trace import Trace, current_trace


@dataclasses.dataclass(frozen=True)
class _TraceState:
    """Equal for two moments at which the same trace was the innermost."""

    trace: Trace | None


@serve(*CORE)
def get_opaque_trace_state(convention: str | None = None) -> _TraceState:
    return _TraceState(current_trace())


@serve(*CORE)
def find_top_trace(arrays: Iterable[object]) -> Trace | None:
    return current_trace()


@serve(*CORE)
def trace_state_clean() -> bool:
    return current_trace() is None


# plax records tapes, and has no interpreter that a library could replace by its own.
serve_placeholders("jax.core", "Trace")
serve_placeholders("jax.extend.core", "TraceTag set_current_trace take_current_trace")
