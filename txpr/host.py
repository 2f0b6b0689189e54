"""Python objects that a tape holds, such as the functions that it calls.

A tape holds such an object as a name, so it prints, parses and compares like any other. Text that
is read back finds the object if the tape that it was printed from is still alive.
"""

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
