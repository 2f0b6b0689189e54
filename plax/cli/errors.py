"""The errors of a command, and how they are reported without plax's own frames."""

import contextlib
import difflib
import os
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from txpr.errors import Error
from txpr.source import users_frames
from txpr.text.printer import one_line

_MAX_FRAMES = 6
_EXCERPT = 100


class UsageError(Exception):
    """The command was called wrongly, whatever the program."""


class FileError(Exception):
    """A mistake in a program's file. `line` and `column` count from 1."""

    def __init__(
        self, message: str, file: str, line: int | None, column: int | None, text: str = ""
    ) -> None:
        super().__init__(message)
        self.problem = Problem(message, file, line, column, "")
        self.excerpt = text


class ExitError(Exception):
    """The user's code has called `sys.exit`."""


class Problem(NamedTuple):
    """An error as it is reported: its message, and where in the user's files it is."""

    message: str
    file: str | None
    line: int | None
    column: int | None
    # The whole report, with the location and the user's frames, as it is printed.
    text: str


def did_you_mean(word: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {x}?" for x in difflib.get_close_matches(word, list(known), 1))


def existing(name: str) -> Path:
    """The path `name`, or a `UsageError` that suggests a similar name if there is no such file."""
    path = Path(name)
    if os.path.isdir(path):
        raise UsageError(f"cannot read {name}: it is a folder.")
    if not os.path.exists(path):
        beside = os.listdir(path.parent) if os.path.isdir(path.parent) else []
        near = difflib.get_close_matches(path.name, beside, 1, 0.75)
        hint = "".join(f" Did you mean {path.parent / x}?" for x in near)
        raise UsageError(f"cannot read {name}: there is no such file.{hint}")
    return path


@contextlib.contextmanager
def writing(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {name}: {error.strerror or error}.") from None


@contextlib.contextmanager
def users_code() -> Iterator[None]:
    """Run the user's code, turning its `sys.exit` into an error of the command."""
    try:
        yield
    except SystemExit as exit:
        raise ExitError(
            f"the program called sys.exit({exit.code!r}).\n"
            'Put what a script does under if __name__ == "__main__".'
        ).with_traceback(exit.__traceback__) from None


def explain(error: Exception) -> Problem:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        location = shown(error.filename), error.lineno, error.offset or 1
        error = FileError(f"{type(error).__name__}: {error.msg}", *location, error.text or "")
    if isinstance(error, FileError):
        message, file, line, column, _ = problem = error.problem
        pointer = _pointer(error.excerpt, column or 1)
        where = f"{file}:{line}:{column}" if line else file
        return problem._replace(text=f"{where}: {message}{pointer}")

    lines = dict(traceback.walk_tb(error.__traceback__))
    frames = [
        (frame.f_code.co_filename, lines[frame], frame.f_code.co_name)
        for frame in users_frames([*reversed(lines)])
        if frame.f_globals.get("__package__") != "importlib"
    ]
    if isinstance(error, Error) and error.source:
        frames = [error.source[:3], *(x for x in frames if x != error.source[:3])]
    message = error.message if isinstance(error, Error) else str(error)
    if isinstance(error, RecursionError) and not frames:
        message = "the program's regions are nested too deeply."
    elif not isinstance(error, ExitError):
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    text = "\n".join([message, *_calls(frames)])
    if os.environ.get("PLAX_FULL_TRACEBACK"):
        text = "".join(traceback.format_exception(error)).rstrip()
    elif not frames and not isinstance(error, Error | RecursionError | MemoryError):
        text += "\nSet PLAX_FULL_TRACEBACK=1 to see the frames inside plax."
    if not frames:
        return Problem(message, None, None, None, text)
    return Problem(message, shown(frames[0][0]), frames[0][1], None, text)


def _calls(frames: list[tuple[str, int, str]]) -> Iterator[str]:
    """A short traceback of `frames`, innermost first, in which a recursive call appears once."""
    for i, (file, line, function) in enumerate([*dict.fromkeys(frames)][:_MAX_FRAMES]):
        where = f"{os.path.basename(file)}:{line}{function and f' in {function}'}"
        yield f"  {'called from' if i else 'at'} {one_line(where)}"
        # Only a running function's file is known to be Python, and the user's own.
        if i == 0 and function and (code := traceback.FrameSummary(file, line, function).line):
            yield f"    {one_line(code)}"


def _pointer(line: str, column: int) -> str:
    """`line`, shortened if it is long, and below it a caret that points at `column`."""
    start = max(0, column - _EXCERPT)
    part = "".join(x if x.isprintable() else " " for x in line[start : start + 2 * _EXCERPT])
    return f"\n  {part.rstrip()}\n  {' ' * (column - 1 - start)}^" if part.strip() else ""


def shown(file: str) -> str:
    """A path as the user would type it."""
    path = Path(file)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file
