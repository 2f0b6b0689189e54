"""XLA's profiler."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxlib import _profile_data, _profiler

Data: Any = _profile_data.ProfileData
Options: Any = _profiler.ProfileOptions
Session: Any = _profiler.ProfilerSession
Span: Any = _profiler.TraceMe
# From a port to a server, which stops when it is dropped.
start_server: Any = _profiler.start_server


class Event(NamedTuple):
    """A span of a profile, in nanoseconds. That of a kernel has the name of its HLO instruction."""

    name: str
    start: float
    end: float
    # Or the stream of an accelerator.
    thread: int


def session_for_kernels() -> Any:
    """Start a profile that leaves out Python's calls, as following those would slow each step."""
    options = Options()
    options.python_tracer_level = 0
    return Session(options)


def events_in(profile: bytes) -> Iterator[Event]:
    """The events of all threads and devices, from what `stop` of a session has given."""
    planes = Data.from_serialized_xspace(profile).planes
    for thread, (plane, line) in enumerate((x, line) for x in planes for line in x.lines):
        is_accelerator = plane.name.startswith("/device:")
        for x in line.events:
            name = _stats(x).get("hlo_op", x.name) if is_accelerator else x.name
            yield Event(name, x.start_ns, x.start_ns + x.duration_ns, thread)


def _stats(event: Any) -> dict[str, Any]:
    # jaxlib 0.12 warns of a type of its own, and aborts if warnings are errors.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return dict(event.stats)
