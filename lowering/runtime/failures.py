"""What ends a call into XLA early: a lack of memory, a lost process, or Ctrl-C.

XLA cannot be stopped. Ctrl-C ends the wait for a compilation or a program, which then goes on in
the background, and the process must be able to exit around it.
"""

import atexit
import contextlib
import ctypes
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from lowering.errors import ProcessError
from lowering.runtime import client
from lowering.runtime.bindings.versions import core
from txpr.errors import Error

T = TypeVar("T")

_EXHAUSTED = "RESOURCE_EXHAUSTED"
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_SET_TERMINATE = "_ZSt13set_terminatePFvvE"

_has_abandoned_work = False


class OutOfMemoryError(Error, MemoryError, core.JaxRuntimeError):  # type: ignore[misc]
    """A device has no room for an array, or for the scratch memory of a program."""


def explain(error: BaseException, nbytes: int | None = None) -> None:
    """Raise a plainer error in place of one that has come out of XLA, if there is one.

    `nbytes` is the size of the allocation that was tried, for when XLA does not report it.
    """
    global _has_abandoned_work
    text = str(error)
    if isinstance(error, MemoryError) or _EXHAUSTED in text or "Out of memory" in text:
        raise _out_of_memory(text, nbytes) from None
    if not isinstance(error, RuntimeError | ValueError):  # it is from the handler of a signal
        _has_abandoned_work = True
    elif "Gloo" in text:
        detail = re.sub(r"\[external/\S+\] |\n.*", "", text, flags=re.DOTALL)
        raise ProcessError(
            "a collective has lost contact with another process, which has probably ended.\n"
            f"See what that one has said. XLA reports: {detail:.300}"
        ) from None


def _out_of_memory(report: str, nbytes: int | None) -> OutOfMemoryError:
    if found := re.search(r"(\d+) bytes", report):
        nbytes = int(found[1])
    amount = ""
    if nbytes:
        power = min((nbytes.bit_length() - 1) // 10, len(_UNITS) - 1)
        amount = f": {nbytes / 1024**power:.4g} {_UNITS[power]} were asked for at once"
    # Programs look for this status, which XLA drops when a later call has read the failed result.
    status = "" if _EXHAUSTED in report else f" ({_EXHAUSTED})"
    return OutOfMemoryError(
        f"out of memory{amount}.\n"
        "Use a smaller batch, plax.checkpoint or chunk_size; `plax cost` shows where memory goes.\n"
        f"XLA reports: {report:.2000}{status}"
    )


@contextlib.contextmanager
def _halting_at_exit() -> Iterator[None]:
    """Within the block, have this thread halt instead of unwinding if Python exits.

    Python ends a thread that asks for the GIL during its exit, and unwinding jaxlib crashes.
    glibc first calls a thread's cleanup handler, which here waits for the process to end.
    """
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc is None or not hasattr(libc, "_pthread_cleanup_push"):
        yield
        return
    record = ctypes.create_string_buffer(64)
    libc._pthread_cleanup_push(record, libc.pause, None)
    try:
        yield
    finally:
        libc._pthread_cleanup_pop(record, 0)


def interruptibly(function: Callable[[], T]) -> T:
    """Call `function` on another thread, as Python sees no signal while its own is inside XLA."""
    outcome: list[Any] = []
    done = threading.Event()

    def work() -> None:
        try:
            with _halting_at_exit():
                outcome.append(function())
        except BaseException as error:
            outcome.append(error)
        done.set()

    if threading.current_thread() is not threading.main_thread():
        return function()
    try:
        threading.Thread(target=work, daemon=True).start()
    except RuntimeError:  # Python is exiting, or has no room for a thread
        return function()
    done.wait()
    if isinstance(outcome[0], BaseException):
        raise outcome.pop()
    result: T = outcome.pop()
    return result


@atexit.register
def _spare_destructors() -> None:
    """Skip XLA's destructors at exit, if a program was interrupted or the process is a fork.

    A client's destructor would wait for abandoned work, and XLA's static ones would crash it. In a
    fork they would wait for threads that are not there. Python's own cleanup still runs.
    """
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    if not (client.started() and (_has_abandoned_work or is_interrupted or client.is_forked)):
        return
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(client.started()))
    with contextlib.suppress(OSError, AttributeError, TypeError):  # which is all but GNU/Linux
        libc, cxx = ctypes.CDLL(None), ctypes.CDLL("libstdc++.so.6")
        libc.on_exit(libc._exit, None)  # which is given the status, before any destructor runs
        # Python ends a thread that asks for the GIL from now on, and for that C++ would abort.
        cxx[_SET_TERMINATE](libc.pause)
