"""`x[key] = value`: when it is allowed, and how `x` gets its new elements.

An assignment changes `x` and no other array. It is refused where that would mean one thing
eagerly and another when compiled, or another in NumPy.
"""

from plax._core.array import Array, alias, next_version
from plax._core.trace import captured_by_jit, current_trace
from plax.errors import ArgumentError


def as_view(x: Array) -> Array:
    """`x`, marked as an array through which NumPy would write to another."""
    view = alias(x)
    view._is_view = True
    return view


def check_assignable(x: Array, is_temporary: bool) -> None:
    """Raise if `x[key] = value` would not do what it does in NumPy.

    `is_temporary` says that the program has no name for `x`, as in `f(y)[0] = 1`.
    """
    if x._is_view or is_temporary:
        raise ArgumentError(
            f"cannot assign to this {x.type}, the result of indexing, transposing or a call: "
            "the array that it came from would not change.\n"
            "Index once, as in x[i, j] = value, or assign to its .copy()."
        )
    trace = current_trace()
    if trace is not None and x._version < trace.start_version:
        what = "an array from outside"
        if x._tracer is not None and x._tracer.trace is trace:
            what = f"{x._tracer.value.name}, an argument of"
        raise ArgumentError(
            f"cannot assign to {what} {trace}: a transformed function changes only arrays "
            "that it has made.\n"
            "Write x = x.at[key].set(value) and return x, or assign to its .copy()."
        )
    if x._version in captured_by_jit:
        raise ArgumentError(
            f"cannot assign to this {x.type}: a jitted function has captured it, and would go on "
            "with the old values.\n"
            "Pass it as an argument, write x = x.at[key].set(value), or assign to its .copy()."
        )


def rebind(x: Array, new: Array) -> None:
    """Give `x` the elements of `new`, which has its shape and dtype."""
    x.type = new.type  # whose sharding may be another
    x._host, x._literal, x._buffer, x._tracer = new._host, new._literal, new._buffer, new._tracer
    x._weak, x._placement, x._recipe, x._run = new._weak, new._placement, new._recipe, new._run
    x._deletion, x._version, x._first_version = new._deletion, next_version(), new._first_version
    x._offloaded_to = new._offloaded_to
