"""`x[key] = value`, which gives `x` new contents and changes no other array.

It is refused where that would mean one thing eagerly and another compiled, or in NumPy.
"""

import sys
from typing import Any

from plax._array import Array, alias, moment
from plax._boundary import hide_our_frames
from plax._operation import operation
from plax._tracing import compiled_in, current_trace
from plax.errors import ArgumentError
from plax.numpy._indexing import read
from plax.numpy._updates import IndexedArray
from txpr.source import is_library_frame


def as_view(x: Array) -> Array:
    """`x`, marked as an array that NumPy would let write through to another."""
    view = alias(x, x._weak)
    view._birth *= -1
    return view


@operation
def indexing(x: Array, key: Any) -> Array:
    return read(x, key)


@operation
def assignment(x: Array, key: Any, value: Any) -> Array:
    return IndexedArray(x, key).set(value)


def get_item(x: Array, key: Any) -> Array:
    try:
        part = indexing(x, key)
    except Exception as error:
        hide_our_frames(error)
        raise
    # What a function of ours returns is its own, however it came by it.
    return part if is_library_frame(sys._getframe(1)) else as_view(part)


def _check_assignable(x: Array, is_temporary: bool) -> None:
    if x._birth < 0 or is_temporary:
        raise ArgumentError(
            f"cannot assign to this {x._type}, the result of indexing, transposing or a call: "
            "the array that it came from would not change.\n"
            "Index once, as in x[i, j] = value, or assign to its .copy()."
        )
    trace = current_trace()
    if trace is not None and x._birth < trace.start:
        what = "an array from outside"
        if x._trace is trace:
            what = f"{x._data.name}, an argument of"
        raise ArgumentError(
            f"cannot assign to {what} {trace}: a transformed function changes only arrays "
            "that it has made.\n"
            "Write x = x.at[key].set(value) and return x, or assign to its .copy()."
        )
    if x._birth in compiled_in:
        raise ArgumentError(
            f"cannot assign to this {x._type}: a jitted function has captured it, and would go on "
            "with the old values.\n"
            "Pass it as an argument, write x = x.at[key].set(value), or assign to its .copy()."
        )


class _Probe:
    """Counts the references that an assignment has to an object that nobody else does."""

    count = 0

    def __setitem__(self, key: Any, value: Any) -> None:
        _Probe.count = sys.getrefcount(self)


def _references_of_a_temporary() -> int:
    _Probe()[0] = None
    unnamed, named = _Probe.count, _Probe()
    named[0] = None
    return unnamed if unnamed < _Probe.count else 0  # where Python does not tell them apart


_TEMPORARY = _references_of_a_temporary()


def set_item(x: Array, key: Any, value: Any) -> None:
    is_temporary = sys.getrefcount(x) <= _TEMPORARY
    try:
        _check_assignable(x, is_temporary)
        new = assignment(x, key, value)
    except Exception as error:
        hide_our_frames(error)
        raise
    x._data, x._buffer, x._device, x._trace = new._data, new._buffer, new._device, new._trace
    x._recipe = new._recipe
    x._weak, x._birth = new._weak, moment()
