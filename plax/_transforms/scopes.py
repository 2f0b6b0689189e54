"""Contexts that change how the operations inside them are traced."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from plax._base.tracebacks import public
from plax._core.trace import current_trace
from plax._staging.functions import check_callable, name_of, wrapping
from plax.errors import ArgumentError


@contextlib.contextmanager
def named_scope(name: str) -> Iterator[None]:
    """Label the operations that are traced inside, those of their derivatives too.

    The labels show on a printed tape and in `plax cost --by scope`. Nested ones are joined by "/".

    Args:
        name: The label.

    Returns:
        A context manager, which is also a decorator.

    Examples:
        >>> import plax
        >>> def layer(x):
        ...     with plax.named_scope("hidden"):
        ...         return x * 2
        >>> plax.make_tape(layer)(1.0).ops[0].source.scope
        'hidden'
    """
    if not isinstance(name, str):
        raise ArgumentError(f"named_scope: the name must be a string, got {name!r:.60}.")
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
    """A function whose operations are labelled, as by a `named_scope` around each call.

    Args:
        fun: The function.
        name: The label. By default, the function's own name.

    Returns:
        A function with the parameters and the result of `fun`.

    Examples:
        >>> import plax
        >>> double = plax.named_call(lambda x: x * 2, name="double")
        >>> plax.make_tape(double)(1.0).ops[0].source.scope
        'double'
    """
    check_callable(fun, "named_call")
    return wrapping(fun, named_scope(name_of(fun) if name is None else name)(fun))


@contextlib.contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """Do work on arrays that are not traced at once, even under `jit`, so that Python can read it.

    Returns:
        A context manager.

    Examples:
        >>> import plax, plax.numpy as np
        >>> @plax.jit
        ... def head(x):
        ...     with plax.ensure_compile_time_eval():
        ...         count = int(np.sqrt(4.0))
        ...     return x[:count]
        >>> print(head(np.arange(5)))
        [0 1]
    """
    trace = current_trace()
    if trace is None:
        yield
        return
    was_staging, trace.context.is_staging = trace.context.is_staging, False
    try:
        yield
    finally:
        trace.context.is_staging = was_staging
