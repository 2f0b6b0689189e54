"""The file that a command writes, which must not take the place of something else."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from plax.cli.errors import UsageError, writing

_HEAD = 512
# The files that this process has opened since `_watch` was last called.
_opened: set[str | bytes] = set()


class Destination:
    """Make it before the program loads, and `check` it again before writing.

    A file that exists may be replaced if `is_own` takes its first bytes for those of `kind`, and
    the command has not read it.
    """

    def __init__(self, name: str, kind: str, is_own: Callable[[bytes], object]) -> None:
        self._name = name
        if not os.path.isfile(name):  # such as /dev/stdout
            return
        with writing(name), open(name, "rb") as file:
            head = file.read(_HEAD)
        if head and not is_own(head):
            raise self._refusal(f"it exists, and is not {kind}")
        _watch()

    def check(self) -> None:
        files = filter(os.path.isfile, list(_opened)) if os.path.isfile(self._name) else ()
        if any(os.path.samefile(x, self._name) for x in files):
            raise self._refusal("it is an input of this command")

    def _refusal(self, cause: str) -> UsageError:
        return UsageError(f"will not overwrite {self._name}: {cause}. Choose another name.")


def _watch() -> None:
    """The user's own code may read any file, as the function of `--args` often does."""
    _install_hook()
    _opened.clear()


@functools.cache
def _install_hook() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            _opened.add(os.path.abspath(arguments[0]))

    sys.addaudithook(note)
