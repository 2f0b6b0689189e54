"""Python objects that a tape holds, such as the functions that it calls.

A tape holds such an object as a name, so it prints, parses and compares like any other. Text that
is read back finds the object if the tape that it was printed from is still alive.
"""

import itertools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

from txpr.errors import ArgumentError
from txpr.types import NDArray

Function: TypeAlias = Callable[..., Sequence[NDArray]]


class HostObject(str):
    """A name for a Python object, unique across processes, that keeps the object alive."""

    value: Any

    def __new__(cls, name: str, value: object) -> Self:
        new = super().__new__(cls, f"{name}#{os.urandom(6).hex()}")
        new.value = value
        _alive[str(new)] = new
        return new


_alive: weakref.WeakValueDictionary[str, HostObject] = weakref.WeakValueDictionary()


def revived(name: str) -> str:
    """The `HostObject` of this name if it is still alive, and otherwise just the name."""
    return _alive.get(name, name)


def resolve(name: str) -> Function:
    """The function that a tape calls by `name`."""
    if (found := _alive.get(name)) is None:
        raise ArgumentError(
            f"the tape calls the Python function {name}, which its text does not hold.\n"
            "Run the Python program that the tape was made from."
        )
    function: Function = found.value
    return function


class Handle:
    """A number for a Python object, by which a program's input can name it while this lives."""

    def __init__(self, value: object) -> None:
        self.number, self.value = next(_numbers), value
        _handles[self.number] = self


_numbers = itertools.count(1)
_handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()


def held(number: int) -> Any:
    """The object of the `Handle` with this `number`."""
    if (found := _handles.get(number)) is None:
        raise ArgumentError(
            "a padded tape calls a Python function that only its jitted function can name.\n"
            "Call that function, or run the tape from before the stage pad."
        )
    return found.value
