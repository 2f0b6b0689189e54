"""Where in the user's program an operation or an error comes from."""

import enum
import functools
import os
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple, TypeVar

# Our own packages, and those through which a user's call reaches them.
_LIBRARIES = frozenset("txpr lowering plax plax_startup numpy contextlib functools runpy".split())
# Outside this module there is only the script that launched it.
_COMMAND_LINE = "plax.cli"
# Files and folders of other libraries, whose lines are not the user's either.
_passed_over: tuple[str, ...] = ()
_passes_over_installed = False
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})

_Result = TypeVar("_Result")


class Origin(NamedTuple):
    """What tells an operation from the others of its line. Only an inspected program has these.

    A pass gives whatever it makes of an operation that operation's source, and so its origin.
    """

    # The user's calls that led to the line, the outermost first.
    callers: tuple["Source", ...] = ()
    # Which step of the user's program recorded it, after those of the calls and loops around it.
    # Each trace of a function has the same steps, under whichever transform.
    steps: tuple[int, ...] = ()
    # Its place in the tape that was last numbered.
    number: int | None = None


class Source(NamedTuple):
    """A line of the user's program, and the named scope that was open there."""

    file: str
    line: int
    function: str = ""
    scope: str = ""
    # Whether the operation belongs to the backward pass of a derivative of that line.
    is_backward: bool = False
    origin: Origin | None = None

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

# While a program is inspected, this gives the origin of what is about to be recorded.
origin_of: ContextVar[Callable[[], Origin] | None] = ContextVar("origin_of", default=None)


@functools.lru_cache(maxsize=4096)
def as_backward(source: Source) -> Source:
    """The source of the operations that pull a cotangent back through one from `source`."""
    return source._replace(is_backward=True)


def within_scope(source: Source, scope: str) -> Source:
    """`source`, for an operation of a function that was called in the named `scope`."""
    if not scope or f"{source.scope}/".startswith(f"{scope}/"):
        return source
    return source._replace(scope=f"{scope}/{source.scope}".rstrip("/"))


class _Owner(enum.Enum):
    """Whose code a frame runs."""

    USER = enum.auto()
    # A package that is probably a library, but may be the user's own if they have installed it.
    INSTALLED = enum.auto()
    LIBRARY = enum.auto()
    COMMAND_LINE = enum.auto()
    # That of `called_from`, which stands for all the frames outside it.
    STAND_IN = enum.auto()


_USER, _INSTALLED, _LIBRARY, _COMMAND, _STAND_IN = _Owner
# By the file of a module. Tracing asks about a dozen frames for each operation, or a hundred.
_owners: dict[str | None, _Owner] = {}


def _owner(frame: FrameType) -> _Owner:
    file = frame.f_globals.get("__file__")
    owner = _owner_of_module(frame.f_globals.get("__name__"), file)
    if file is not None:
        _owners[file] = owner
    return owner


def _owner_of_module(module: str | None, file: str | None) -> _Owner:
    if module == _COMMAND_LINE:
        return _COMMAND
    if module == __name__:
        return _STAND_IN
    if _is_library(module) or (file and file.startswith(_passed_over)):
        return _LIBRARY
    if not (file and _passes_over_installed):
        return _USER
    is_command = os.path.dirname(file) == os.path.dirname(sys.executable)
    if is_command or not _PACKAGE_FOLDERS.isdisjoint(file.split(os.sep)):
        return _INSTALLED
    return _LIBRARY if file.startswith(os.path.dirname(os.__file__) + os.sep) else _USER


def is_installed(module: str) -> bool:
    """Whether `module` is of an installed package, in a process that looks past those."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return _passes_over_installed and not _PACKAGE_FOLDERS.isdisjoint(file.split(os.sep))


def pass_over(path: str) -> None:
    """Have `user_source` look past the file or folder `path`, to the line that has called it."""
    global _passed_over
    _passed_over = (*_passed_over, path)
    _owners.clear()


def pass_over_installed_packages() -> None:
    """Have `user_source` look past all installed packages, unless it finds nothing beyond them."""
    global _passes_over_installed
    _passes_over_installed = True
    _owners.clear()


def users_frames(frames: Sequence[FrameType]) -> list[FrameType]:
    """Those of `frames` that run the user's code, by the rule of `user_source`."""
    owners = list(map(_owner, frames))
    best = _USER if _USER in owners else _INSTALLED
    return [frame for frame, owner in zip(frames, owners, strict=True) if owner is best]


def called_from(line: Source | None, function: Callable[[], _Result]) -> _Result:
    """Call `function` as if from an earlier `line`, which `user_source` then finds on the stack."""
    return function()


def user_source(scope: str = "", has_origin: bool = True) -> Source | None:
    """Return the innermost line on the call stack that is the user's."""
    frame: FrameType | None = sys._getframe(1)
    found = source = None
    while frame is not None:
        owner = _owners.get(frame.f_globals.get("__file__")) or _owner(frame)
        if owner is not _LIBRARY:
            if owner is _USER:
                found = frame
                break
            if owner is _COMMAND:
                break
            if owner is _INSTALLED:
                found = found or frame
            elif line := frame.f_locals.get("line"):
                source = _shared_source(line.file, line.line, line.function, scope)
                break
        frame = frame.f_back
    if source is None:
        if found is None:
            return None
        code = found.f_code
        source = _shared_source(code.co_filename, found.f_lineno, code.co_name, scope)
    find_origin = origin_of.get()
    return source._replace(origin=find_origin()) if find_origin and has_origin else source
