"""XLA's options for one jitted function. They hold for a whole program, so for no inner call."""

import contextvars
from collections.abc import Callable, Mapping
from typing import Any

from lowering.runtime.compile.options import UserOptions
from plax._core.trace import Trace
from plax._core.trace_state import Kind
from plax.errors import ArgumentError
from txpr.errors import warn

# Those of the program that is being traced, if it has taken them from a function that it calls.
_taken_over = contextvars.ContextVar[UserOptions]("taken_over", default=())


def as_user_options(given: Mapping[str, Any] | None, caller: str) -> UserOptions:
    """The `compiler_options` argument of `caller`, in a form that can be part of a key."""
    if given is None:
        return ()
    if not isinstance(given, Mapping):
        raise ArgumentError(f"{caller}: compiler_options must be a dict, got {given!r:.60}.")
    for name, value in given.items():
        if not isinstance(name, str) or not isinstance(value, bool | int | float | str):
            raise ArgumentError(
                f"{caller}: compiler_options must map names to bools, numbers or strings, "
                f"got {name!r}: {value!r:.60}."
            )
    return tuple(sorted(given.items()))


def taking_over(user_options: UserOptions, fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun`, for a program that has `user_options` because a function which `fun` calls has."""

    def allowing(*args: Any, **kwargs: Any) -> Any:
        token = _taken_over.set(user_options)
        try:
            return fun(*args, **kwargs)
        finally:
            _taken_over.reset(token)

    return allowing if user_options else fun


def check_inner_call(name: str, user_options: UserOptions, trace: Trace) -> None:
    """Say so if the options of the function `name` are lost because `trace` records its call."""
    kinds = {outer.kind for outer in trace.stack()}
    if user_options == _taken_over.get() or not kinds.isdisjoint((Kind.PROGRAM, Kind.CLOSURE)):
        return
    message = (
        f"jit: the compiler_options of {name} cannot hold inside {trace}.\n"
        "Give them to a jit around the whole computation."
    )
    if Kind.JIT in kinds:
        raise ArgumentError(message)
    warn(message, UserWarning)
