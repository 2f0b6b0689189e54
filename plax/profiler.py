"""Timelines of Python and of XLA's work, for TensorBoard, XProf or Perfetto."""

import contextlib
import functools
import gzip
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lowering.inspection.compiled import CompiledModule, Locate, by_line, by_name
from lowering.inspection.locations import sources_by_line, without_locations
from lowering.inspection.timeline import write_profile
from lowering.pipeline import lower
from lowering.runtime.bindings import profiler as native
from lowering.runtime.bindings.profiler import Session, Span
from lowering.runtime.client import default_device
from plax._base.absent import no_attribute
from plax._base.tracebacks import public
from plax._core.program import Program, before_compiling, tapes_of_programs
from plax._core.static_arguments import as_int
from plax._sharding.devices import devices
from plax._staging.functions import name_of, wrapping
from plax.errors import ArgumentError, PlatformError
from txpr.errors import warn
from txpr.inspection.places import attributed
from txpr.tape import Tape

__all__ = [
    "ProfileData", "ProfileOptions", "StepTraceAnnotation", "TraceAnnotation", "annotate_function",
    "device_memory_profile", "save_device_memory_profile", "start_server", "start_trace",
    "stop_server", "stop_trace", "trace",
]  # fmt: skip

ProfileData = native.Data
ProfileOptions = native.Options

_lock = threading.Lock()
# The one server that is listening, if any is.
_servers: list[Any] = []


class _Profile:
    """A profile that is being taken.

    A program names no lines to XLA, or an edit that moves them would have it compiled again. So
    those that have run are lowered once more when the profile is written, this time with lines.
    """

    def __init__(self, folder: str, for_perfetto: bool, settings: Any) -> None:
        self._folder, self._for_perfetto = folder, for_perfetto
        self._tapes: dict[Program, Tape] = {}
        self._keep_programs()
        before_compiling.append(self._keep_programs)
        self._session = Session(settings)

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
def start_trace(
    log_dir: str | os.PathLike[str],
    *,
    create_perfetto_trace: bool = False,
    create_perfetto_link: bool = False,
    profiler_options: Any = None,
) -> None:
    """Start a profile of the whole process, for `stop_trace` to write. Only one runs at a time.

    Its timeline, the file `*.trace.json.gz`, calls each kernel by its named scope and source line.

    Args:
        log_dir: The folder to write to, which is also the one to give TensorBoard or XProf.
        create_perfetto_trace: Whether to write the timeline as `perfetto_trace.json.gz` too.
        create_perfetto_link: The same, with a warning that says so: plax serves no link to it.
        profiler_options: A `ProfileOptions`, whose `python_tracer_level` and `host_tracer_level`
            say how much is recorded.
    """
    folder = os.fspath(log_dir)
    settings = ProfileOptions() if profiler_options is None else profiler_options
    if not isinstance(settings, ProfileOptions):
        raise ArgumentError(f"start_trace: needs a ProfileOptions, got {settings!r:.60}.")
    if create_perfetto_link:
        warn(
            f"plax serves no link: open perfetto_trace.json.gz from {folder} instead.", UserWarning
        )
    default_device()  # only a platform that has started is profiled
    with _lock:
        if _running:
            raise PlatformError("start_trace: a profile is being taken.\nCall stop_trace first.")
        _running.append(_Profile(folder, create_perfetto_trace or create_perfetto_link, settings))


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
    log_dir: str | os.PathLike[str],
    *,
    create_perfetto_trace: bool = False,
    create_perfetto_link: bool = False,
    profiler_options: Any = None,
) -> Iterator[None]:
    """Profile a block, as between `start_trace` and `stop_trace`.

    Work that is still running at the end is missed, so finish with `plax.block_until_ready`.

    Args:
        log_dir: The folder to write to, which is also the one to give TensorBoard or XProf.
        create_perfetto_trace: Whether to write the timeline as `perfetto_trace.json.gz` too.
        create_perfetto_link: The same, with a warning that says so: plax serves no link to it.
        profiler_options: A `ProfileOptions`, whose `python_tracer_level` and `host_tracer_level`
            say how much is recorded.

    Returns:
        A context manager, which writes the profile even if the block raises.
    """
    start_trace(
        log_dir,
        create_perfetto_trace=create_perfetto_trace,
        create_perfetto_link=create_perfetto_link,
        profiler_options=profiler_options,
    )
    try:
        yield
    finally:
        stop_trace()


@public
def start_server(port: int, requires_backend: bool = True) -> None:
    """Let TensorBoard or XProf take profiles of this process while it runs.

    The server listens on every address of the machine, and asks for no password.

    Args:
        port: The port to listen on.
        requires_backend: Whether to start the platform first, without which it is not profiled.
    """
    if not 0 < as_int(port, "start_server: port") < 2**16:
        raise ArgumentError(f"start_server: a port is from 1 to 65535, got {port}.")
    if requires_backend:
        default_device()
    with _lock:
        if _servers:
            raise PlatformError("start_server: a server is listening.\nCall stop_server first.")
        _servers.append(native.start_server(int(port)))


@public
def stop_server() -> None:
    """Stop the server that `start_server` has started."""
    with _lock:
        if not _servers:
            raise PlatformError("stop_server: no server is listening.\nCall start_server first.")
        _servers.clear()


@public
def device_memory_profile(backend: str | None = None) -> bytes:
    """What holds the memory of the devices now, by the Python stack that made each buffer.

    Small arrays that are still on the host are not in it: `plax.live_arrays` has those too.

    Args:
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.

    Returns:
        A compressed profile in the format of `pprof`.
    """
    return gzip.compress(devices(backend)[0].handle.client.heap_profile())


@public
def save_device_memory_profile(
    filename: str | os.PathLike[str], backend: str | None = None
) -> None:
    """Write the `device_memory_profile` to a file.

    Args:
        filename: The file, for `pprof` to read.
        backend: "cpu", "gpu" or "tpu". By default, the platform that plax has chosen.
    """
    Path(filename).write_bytes(device_memory_profile(backend))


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
