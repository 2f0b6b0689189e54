"""`x[key] = value`, which gives `x` new contents and changes no other array.

It is refused where that would mean one thing eagerly and another compiled, or in NumPy.
"""

import sys
from typing import Any

from plax._array import Array, alias, moment
from plax._boundary import hide_our_frames
from plax._operation import operation
from plax._tracing import current_trace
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


def _check_assignable(x: Array) -> None:
    if x._birth < 0:
        raise ArgumentError(
            f"cannot assign to this {x._type}, the result of indexing or transposing: "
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


def set_item(x: Array, key: Any, value: Any) -> None:
    _check_assignable(x)
    new = assignment(x, key, value)
    x._data, x._buffer, x._device, x._trace = new._data, new._buffer, new._device, new._trace
    x._weak, x._birth = new._weak, moment()
