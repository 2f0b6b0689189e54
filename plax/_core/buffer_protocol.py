"""An array as one of Python's buffers, for `memoryview`, files and NumPy.

NumPy asks for a buffer first. It drops any exception, and then calls `__array__`. An error recurs
there, but Ctrl-C would not, and so is handed on.
"""

from contextvars import ContextVar
from typing import Any

from plax._core.array import Array
from plax._core.conversions import to_ndarray
from txpr.types import NDArray

# The id of the array whose buffer was last asked for, if Ctrl-C has ended the wait for it.
_interrupted: ContextVar[int | None] = ContextVar("interrupted", default=None)


def as_buffer(x: Array, flags: int) -> memoryview:
    """A read-only view of the elements."""
    if x.dtype.isbuiltin != 1:
        raise BufferError(f"Python's buffers have no format for {x.type}.\nUse its tobytes().")
    _interrupted.set(None)
    try:
        return to_ndarray(x).data
    except KeyboardInterrupt:
        _interrupted.set(id(x))
        raise


def as_ndarray(x: Array, dtype: Any = None, copy: bool | None = None) -> NDArray:
    """The elements, for NumPy where it has had no buffer."""
    if _interrupted.get() == id(x):
        _interrupted.set(None)
        raise KeyboardInterrupt
    return to_ndarray(x, dtype, copy)
