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
    """A file to write, which raises `UsageError` if writing it would destroy something.

    Make it before the program loads, and call `check` just before writing. An existing file may be
    replaced only if `is_own` recognises its first bytes and the command has not read it. `kind`
    describes such a file in the error.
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
    """Start recording the files that are opened, since the user's code may read any as an input."""
    _install_hook()
    _opened.clear()


@functools.cache
def _install_hook() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            _opened.add(os.path.abspath(arguments[0]))

    sys.addaudithook(note)
