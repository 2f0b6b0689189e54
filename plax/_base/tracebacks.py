"""The edge of the public interface, where our frames are taken out of a traceback."""

import functools
import os
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import ParamSpec, TypeVar

from txpr.errors import Error
from txpr.source import is_library_frame

P = ParamSpec("P")
T = TypeVar("T")

_NOTE = "Set PLAX_FULL_TRACEBACK=1 to see the frames inside plax."
_TOO_DEEP = "a pytree contains itself, or is nested more deeply than Python's recursion limit."
_DEEPER = "If this nesting is meant, allow it with sys.setrecursionlimit."

# Files and folders of other libraries, which have asked to be left out of tracebacks as we are.
hidden_paths: list[str] = []


def is_hidden(frame: FrameType) -> bool:
    return is_library_frame(frame) or frame.f_code.co_filename.startswith(tuple(hidden_paths))


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Mark a function that users call."""

    @functools.wraps(function)
    def entry(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise

    return entry


def published(function: Callable[P, T], name: str, summary: str) -> Callable[P, T]:
    """`public`, for a function that a table or a factory made."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return public(function)


def hide_our_frames(error: Exception) -> None:
    """Leave only the user's frames in the traceback of `error`."""
    if os.environ.get("PLAX_FULL_TRACEBACK"):
        return
    if type(error) is SystemError and isinstance(error.__cause__, RecursionError):
        raise RecursionError(_TOO_DEEP) from None  # which is what jaxlib's pytrees meant
    if type(error) is RecursionError and not hasattr(error, "__notes__"):
        error.add_note(_DEEPER)
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    is_unforeseen = not isinstance(error, Error) and is_library_frame(entries[-1].tb_frame)
    if is_unforeseen and _NOTE not in getattr(error, "__notes__", ()):
        error.add_note(_NOTE)
    kept = None
    for entry in reversed(entries):
        if not is_hidden(entry.tb_frame):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept
