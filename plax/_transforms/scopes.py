"""Contexts that change how the operations inside them are traced."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from plax._base.tracebacks import public
from plax._core.trace import current_trace
from plax._staging.functions import check_callable, name_of, wrapping


@contextlib.contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Label the operations that are traced inside, as a context or as a decorator."""
    trace = current_trace()
    if trace is None:
        yield
        return
    outside = trace.context.named_scope
    trace.context.named_scope = f"{outside}/{name}" if outside else name
    try:
        yield
    finally:
        trace.context.named_scope = outside


@public
def named_call(fun: Callable[..., Any], *, name: str | None = None) -> Callable[..., Any]:
    """`fun`, inside a `named_scope` of `name` or of its own name."""
    check_callable(fun, "named_call")
    return wrapping(fun, named_scope(name_of(fun) if name is None else name)(fun))


@contextlib.contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """A context in which work on arrays that are not traced is done at once, even under `jit`."""
    trace = current_trace()
    if trace is None:
        yield
        return
    was_staging, trace.context.is_staging = trace.context.is_staging, False
    try:
        yield
    finally:
        trace.context.is_staging = was_staging
