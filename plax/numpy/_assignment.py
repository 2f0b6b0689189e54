"""`x[key] = value`, which gives `x` new contents and changes no other array.

It is refused where that would mean one thing eagerly and another compiled, or in NumPy.
"""

import sys
from typing import Any

from plax._base.tracebacks import hide_our_frames
from plax._core.array import Array
from plax._core.assignment import as_view, check_assignable, rebind
from plax._core.operation import operation
from plax.numpy._indexing import read
from plax.numpy._updates import IndexedArray
from txpr.source import is_library_frame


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


class _Probe:
    """Measures the reference count that `__setitem__` sees, for a named or unnamed object."""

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
        check_assignable(x, is_temporary)
        new = assignment(x, key, value)
    except Exception as error:
        hide_our_frames(error)
        raise
    rebind(x, new)
