"""Python functions that a tape calls.

A tape holds such a function as a name, so it prints, parses and compares like any other. Text that
is read back finds the function if the tape that it was printed from is still alive.
"""

import os
import weakref
from collections.abc import Callable, Sequence
from typing import Self, TypeAlias

from txpr.errors import ArgumentError
from txpr.types import NDArray

Function: TypeAlias = Callable[..., Sequence[NDArray]]


class HostFunction(str):
    """A name for a Python function, unique across processes, that keeps the function alive."""

    function: Function

    def __new__(cls, name: str, function: Function) -> Self:
        new = super().__new__(cls, f"{name}#{os.urandom(6).hex()}")
        new.function = function
        _alive[str(new)] = new
        return new


_alive: weakref.WeakValueDictionary[str, HostFunction] = weakref.WeakValueDictionary()


def revived(name: str) -> str:
    """The `HostFunction` of this name if it is still alive, and otherwise just the name."""
    return _alive.get(name, name)


def resolve(name: str) -> Function:
    """The function that a tape calls by `name`."""
    if (found := _alive.get(name)) is None:
        raise ArgumentError(
            f"the tape calls the Python function {name}, which its text does not hold.\n"
            "Run the Python program that the tape was made from."
        )
    return found.function
