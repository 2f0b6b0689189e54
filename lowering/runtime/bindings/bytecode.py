"""MLIR's bytecode as text, made by another process.

The reader of bytecode trusts its input: one changed bit can end the process that runs it, or give
a module that ends it later. The parser of text checks everything, so plax parses only text.
"""

import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import IO

from lowering.errors import PlatformError
from lowering.runtime.bindings.mlir import new_context, read_bytecode

_READY = b"plax: ready\n"
_BYTECODE, _TEXT, _FAULT = b"B", b"T", b"F"
# The worker takes half a second to start, so it waits this many seconds for more to read.
_IDLE = 20
_START = f"import sys; sys.path[:0] = sys.argv[1:]; import {__name__} as worker; worker.serve()"


def as_text(bytecode: bytes) -> str:
    """The text of a module in plain bytecode or in a portable artifact. Raises ValueError."""
    global _worker
    with _lock:
        worker, _worker = _worker, None
        answer = worker.ask(bytecode) if worker else None
        if answer is None:  # only the end of a new worker can be blamed on this input
            worker = _Worker()
            answer = worker.ask(bytecode)
        if answer is None:
            raise ValueError("MLIR's reader crashed or hung on it")
        _worker = worker
    tag, text = answer
    if tag != _TEXT:
        raise ValueError(text.decode())
    return text.decode()


class _Worker:
    """A child process that runs `serve`, and the pipes to it."""

    def __init__(self) -> None:
        folders = [str(Path(__file__).parents[3]), *filter(os.path.isabs, map(str, sys.path))]
        try:
            self._process = subprocess.Popen(
                [sys.executable or "", "-P", "-c", _START, *folders],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            )
        except OSError as error:
            raise _cannot_start(error.strerror) from None
        self._end = weakref.finalize(self, _end, self._process)
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        if _READY not in iter(self._answers.readline, b""):  # Python's start may print too
            raise _cannot_start(f"it ended with status {self._process.wait()}")

    def ask(self, bytecode: bytes) -> tuple[bytes, bytes] | None:
        """The answer, or None if the process has ended."""
        answer = None
        try:
            with contextlib.suppress(OSError):
                _send(self._requests, _BYTECODE, bytecode)
                answer = _receive(self._answers)
        finally:
            if answer is None:
                self._end()
        return answer


def _cannot_start(cause: str | None) -> PlatformError:
    return PlatformError(
        f"bytecode is read by another process, but {sys.executable!r} does not start: {cause}.\n"
        "Set sys.executable to a Python that has plax, or load the program as text."
    )


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), process:  # which closes its pipes, and waits
        process.kill()


def _send(pipe: IO[bytes], tag: bytes, data: bytes) -> None:
    pipe.writelines([tag, len(data).to_bytes(8), data])
    pipe.flush()


def _receive(pipe: IO[bytes]) -> tuple[bytes, bytes] | None:
    tag, size = pipe.read(1), pipe.read(8)
    data = pipe.read(int.from_bytes(size))
    return (tag, data) if len(size) == 8 and len(data) == int.from_bytes(size) else None


def serve() -> None:
    """Answer requests on standard input until it ends or falls idle. This runs in the worker."""
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    new_context()  # which loads MLIR
    print(flush=True)
    answers.write(_READY)
    answers.flush()
    while True:
        faulthandler.dump_traceback_later(_IDLE, exit=True)
        if not requests.peek(1):  # type: ignore[union-attr]
            return
        faulthandler.cancel_dump_traceback_later()
        _answer(requests, answers)


def _answer(requests: IO[bytes], answers: IO[bytes]) -> None:
    _, bytecode = _receive(requests) or sys.exit()
    _limit(len(bytecode))
    try:
        answer = _TEXT, read_bytecode(bytecode)
    except ValueError as error:
        answer = _FAULT, str(error).encode(errors="replace")
    _send(answers, *answer)


def _limit(size: int) -> None:
    """Bound the time and memory for reading `size` bytes, as a damaged count may ask for any."""
    if sys.platform != "win32":
        import resource

        signal.setitimer(signal.ITIMER_PROF, 2 + size / 1e5)  # seconds of processor time
        for kind, most in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, 2**30 + 500 * size):
            with contextlib.suppress(OSError, ValueError):  # if the user's own limit is lower
                resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))


def _forget() -> None:
    """Drop the worker in a forked process, which must not talk to its parent's."""
    global _lock, _worker
    _lock, _worker = threading.Lock(), None


_lock = threading.Lock()
_worker: _Worker | None = None
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
