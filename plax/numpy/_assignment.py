"""`x[key] = value`, which gives `x` new contents and changes no other array.

It is refused where that would mean one thing eagerly and another compiled, or in NumPy.
"""

from typing import Any

from plax._array import Array, alias, moment
from plax._tracing import current_trace
from plax.errors import ArgumentError
from plax.numpy._indexing import read
from plax.numpy._updates import IndexedArray


def as_view(x: Array) -> Array:
    """`x`, marked as an array that NumPy would let write through to another."""
    view = alias(x, x._weak)
    view._birth *= -1
    return view


def get_item(x: Array, key: Any) -> Array:
    return as_view(read(x, key))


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
    new = IndexedArray(x, key).set(value)
    x._data, x._buffer, x._device, x._trace = new._data, new._buffer, new._device, new._trace
    x._weak, x._birth = new._weak, moment()
