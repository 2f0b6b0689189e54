"""Where in the user's program an operation or an error comes from."""

import functools
import os
import sys
from types import FrameType
from typing import NamedTuple

# Our own packages, and those through which a user's call reaches them.
_LIBRARIES = frozenset({"txpr", "lowering", "plax", "numpy", "contextlib", "functools", "runpy"})
# Outside this module there is only the script that launched it.
_COMMAND_LINE = "plax.cli"
# Files and folders of other libraries, whose lines are not the user's either.
_passed_over: tuple[str, ...] = ()


class Source(NamedTuple):
    """A line of the user's program, and the named scope that was open there."""

    file: str
    line: int
    function: str = ""
    scope: str = ""

    @property
    def file_and_line(self) -> str:
        """As `model.py:12`, without the folder."""
        return f"{os.path.basename(self.file)}:{self.line}"

    def __str__(self) -> str:
        return f"{self.file_and_line} in {self.function}" if self.function else self.file_and_line


@functools.lru_cache(maxsize=1024)
def _is_library(module: str | None) -> bool:
    return module is not None and module.partition(".")[0] in _LIBRARIES


def is_library_frame(frame: FrameType) -> bool:
    """Whether `frame` runs our code, or that of a library through which a user's call comes."""
    return _is_library(frame.f_globals.get("__name__"))


# Operations of one line share one object, which keeps long tapes small.
_shared_source = functools.lru_cache(maxsize=4096)(Source)


def pass_over(path: str) -> None:
    """Have `user_source` look past the file or folder `path`, to the line that has called it."""
    global _passed_over
    _passed_over = (*_passed_over, path)


def user_source(scope: str = "") -> Source | None:
    """Return the innermost line on the call stack that is the user's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module == _COMMAND_LINE:
            break
        if not _is_library(module):
            code = frame.f_code
            if not (_passed_over and code.co_filename.startswith(_passed_over)):
                return _shared_source(code.co_filename, frame.f_lineno, code.co_name, scope)
        frame = frame.f_back
    return None
