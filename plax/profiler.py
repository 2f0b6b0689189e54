"""Timelines of Python and of XLA's work, for TensorBoard, XProf or Perfetto."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from lowering.inspection.compiled import CompiledModule, Locate, by_line, by_name
from lowering.inspection.locations import sources_by_line, without_locations
from lowering.inspection.timeline import write_profile
from lowering.pipeline import lower
from lowering.runtime.bindings.profiler import Session, Span
from lowering.runtime.client import default_device
from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._core.program import Program, before_compiling, tapes_of_programs
from plax._staging.functions import name_of, wrapping
from plax.errors import PlatformError
from txpr.inspection.places import attributed
from txpr.tape import Tape

__all__ = [
    "StepTraceAnnotation", "TraceAnnotation", "annotate_function", "start_trace", "stop_trace",
    "trace",
]  # fmt: skip

_lock = threading.Lock()


class _Profile:
    """A profile that is being taken.

    A program names no lines to XLA, or an edit that moves them would have it compiled again. So
    those that have run are lowered once more when the profile is written, this time with lines.
    """

    def __init__(self, folder: str, for_perfetto: bool) -> None:
        self._folder, self._for_perfetto = folder, for_perfetto
        self._tapes: dict[Program, Tape] = {}
        self._keep_programs()
        before_compiling.append(self._keep_programs)
        self._session = Session()

    def _keep_programs(self, _: object = None) -> None:
        """Hold on to all programs, as one may run and be dropped before the profile ends."""
        for reference in tapes_of_programs.keyrefs():
            if (program := reference()) and (tape := tapes_of_programs[program]()):
                self._tapes[program] = tape

    def write(self) -> None:
        before_compiling.remove(self._keep_programs)
        profile, modules = self._session.stop(), functools.cache(self._modules_named)
        write_profile(self._session, profile, self._folder, modules, self._for_perfetto)

    def _modules_named(self, name: str) -> list[CompiledModule]:
        return [
            CompiledModule(program.executable.text(), _locator(program, tape))
            for program, tape in self._tapes.items()
            if program.is_compiled and program.module.before.startswith(f"module @{name} ")
        ]


def _locator(program: Program, tape: Tape) -> Locate:
    if program.module.sources:
        return by_name(program.module.sources)
    how = program.backend, program.donated, program.tuned, program.partition
    located = lower(attributed(tape).tape, *how, is_located=True)
    is_same = without_locations(located.text) == program.module.text
    return by_line(sources_by_line(located.text, located.sources) if is_same else ())


# The one profile that is being taken, if any is.
_running: list[_Profile] = []


@public
def start_trace(log_dir: str | os.PathLike[str], *, create_perfetto_trace: bool = False) -> None:
    """Start a profile of the whole process, for `stop_trace` to write. Only one runs at a time.

    Its timeline, the file `*.trace.json.gz`, calls each kernel by its named scope and source line.

    Args:
        log_dir: The folder to write to, which is also the one to give TensorBoard or XProf.
        create_perfetto_trace: Whether to write the timeline as `perfetto_trace.json.gz` too.
    """
    folder = os.fspath(log_dir)
    default_device()  # only a platform that has started is profiled
    with _lock:
        if _running:
            raise PlatformError("start_trace: a profile is being taken.\nCall stop_trace first.")
        _running.append(_Profile(folder, create_perfetto_trace))


@public
def stop_trace() -> None:
    """End the profile and write it. Work that is still running is missed: wait for it first."""
    with _lock:
        if not _running:
            raise PlatformError("stop_trace: no profile is being taken.\nCall start_trace first.")
        profile = _running.pop()
    profile.write()


@contextlib.contextmanager
def trace(
    log_dir: str | os.PathLike[str], *, create_perfetto_trace: bool = False
) -> Iterator[None]:
    """Profile a block, as between `start_trace` and `stop_trace`.

    Work that is still running at the end is missed, so finish with `plax.block_until_ready`.

    Args:
        log_dir: The folder to write to, which is also the one to give TensorBoard or XProf.
        create_perfetto_trace: Whether to write the timeline as `perfetto_trace.json.gz` too.

    Returns:
        A context manager, which writes the profile even if the block raises.
    """
    start_trace(log_dir, create_perfetto_trace=create_perfetto_trace)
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
