"""Timelines of Python and of XLA's work, for TensorBoard, XProf or Perfetto."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from lowering.runtime.bindings.profiler import Session, Span
from lowering.runtime.client import default_device
from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._staging.functions import name_of, wrapping
from plax.errors import PlatformError

__all__ = [
    "StepTraceAnnotation", "TraceAnnotation", "annotate_function", "start_trace", "stop_trace",
    "trace",
]  # fmt: skip

_lock = threading.Lock()
# The one profile that is being taken, if any is, and its folder.
_running: list[tuple[Any, str]] = []


@public
def start_trace(log_dir: str | os.PathLike[str]) -> None:
    """Start a profile of the whole process, for `stop_trace` to write. Only one runs at a time.

    Args:
        log_dir: The folder to write to, which is also the one to give TensorBoard or XProf.
    """
    folder = os.fspath(log_dir)
    default_device()  # only a platform that has started is profiled
    with _lock:
        if _running:
            raise PlatformError("start_trace: a profile is being taken.\nCall stop_trace first.")
        _running.append((Session(), folder))


@public
def stop_trace() -> None:
    """End the profile and write it. Work that is still running is missed: wait for it first."""
    with _lock:
        if not _running:
            raise PlatformError("stop_trace: no profile is being taken.\nCall start_trace first.")
        session, folder = _running.pop()
    session.stop_and_export(folder)


@contextlib.contextmanager
def trace(log_dir: str | os.PathLike[str]) -> Iterator[None]:
    """Profile a block, as between `start_trace` and `stop_trace`.

    Work that is still running at the end is missed, so finish with `plax.block_until_ready`.

    Args:
        log_dir: The folder to write to, which is also the one to give TensorBoard or XProf.

    Returns:
        A context manager, which writes the profile even if the block raises.
    """
    start_trace(log_dir)
    try:
        yield
    finally:
        stop_trace()


class TraceAnnotation(Span):  # type: ignore[misc]
    """A context manager whose block shows as a span on the timeline of a profile.

    It times the host. To name operations inside a jitted function, use `plax.named_scope`.

    Args:
        name: The label of the span.
        **details: Values to show with it.
    """

    def __init__(self, name: str, **details: Any) -> None:
        super().__init__(name, **details)  # spelt out, as `help` cannot read a native signature


class StepTraceAnnotation(TraceAnnotation):
    """A `TraceAnnotation` that the viewers count as one step of training.

    Args:
        name: The label of the span.
        **details: Values to show with it. `step_num` numbers the step.
    """

    def __init__(self, name: str, **details: Any) -> None:
        super().__init__(name, _r=1, **details)  # XLA's mark of a step


def annotate_function(
    func: Callable[..., Any], name: str | None = None, **details: Any
) -> Callable[..., Any]:
    """Make each call of a function show as a span on the timeline of a profile.

    Args:
        func: The function to wrap. With no other argument this works as a decorator.
        name: The label of the span, by default the function's name.
        **details: Values to show with it.

    Returns:
        A function with the same arguments and results.
    """

    def annotated(*args: Any, **kwargs: Any) -> Any:
        with TraceAnnotation(name or name_of(func), **details):
            return func(*args, **kwargs)

    return wrapping(func, annotated)


def __getattr__(name: str) -> Any:
    raise no_attribute(__name__, name)
