"""Giving an array other contents, for `x[key] = value`."""

from plax._core.array import Array, alias, moment
from plax._core.trace import compiled_in, current_trace
from plax.errors import ArgumentError


def as_view(x: Array) -> Array:
    """`x`, marked as an array that NumPy would let write through to another."""
    view = alias(x)
    view._birth *= -1
    return view


def check_assignable(x: Array, is_temporary: bool) -> None:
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


def rebind(x: Array, new: Array) -> None:
    """Give `x` the contents of `new`. No alias of `x` changes."""
    x._data, x._buffer, x._device, x._trace = new._data, new._buffer, new._device, new._trace
    x._recipe = new._recipe
    x._weak, x._birth = new._weak, moment()
