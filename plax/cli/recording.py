"""Recording a profile, unless it would fill the machine's memory."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from lowering.runtime.bindings.profiler import session_for_kernels
from plax.cli.errors import UsageError

# About a million runs of kernels. Reading them back takes six times the memory, and half a minute.
MAX_BYTES = 2**29
_SECONDS_BETWEEN_LOOKS = 0.05


def recorded(run: Callable[[], object]) -> tuple[Any, bytes]:
    """The session that has followed `run`, and its profile.

    XLA's profiler has no limit, nor does it tell how much it holds. So the memory of the process is
    watched, whose peak the same program should have reached before.
    """
    peak = _peak_bytes()
    limit = peak + max(MAX_BYTES, peak // 2)
    sessions, is_done = [session_for_kernels()], threading.Event()

    def watch() -> None:
        while _peak_bytes() <= limit:
            if is_done.wait(_SECONDS_BETWEEN_LOOKS):
                return
        sessions.clear()  # which ends it, and unlike `stop` reads nothing back

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        run()
    finally:
        is_done.set()
        watcher.join()
        profiles = [(session, session.stop()) for session in sessions]
    if not profiles:
        raise UsageError(
            "a step runs too many kernels to record, as a very long loop does.\n"
            "Profile it with fewer rounds of that loop."
        )
    return profiles[0]


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
