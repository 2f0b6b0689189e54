"""XLA's profiler."""

from typing import Any

from jaxlib import _profiler

Session: Any = _profiler.ProfilerSession
Span: Any = _profiler.TraceMe
