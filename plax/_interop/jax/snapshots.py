"""The state of Python objects, read and written without regard to pytrees."""

import collections
import contextlib
import functools
import logging
import types
from collections.abc import Iterable
from typing import Any

from plax._interop.jax.leaves import ARRAYS

SCALARS = bool, int, float, complex, str, bytes
# What these refer to is no state of the function's, and may be much of the program.
_SHARED = type, types.ModuleType, types.FunctionType, logging.Logger
_OPAQUE = (*SCALARS, *ARRAYS, *_SHARED, types.NoneType)


def attributes_of(x: Any) -> dict[str, Any]:
    """The attributes that `x` has in its `__dict__` and in its slots."""
    found = dict(getattr(x, "__dict__", ()))
    for name, slot in _slots(type(x)).items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(x)
    return found


def _slots(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def set_attributes(x: Any, values: dict[str, Any], removed: Iterable[str]) -> None:
    """Set and delete attributes without calling `__setattr__`, which already ran while tracing."""
    slots = _slots(type(x))
    for name in attributes_of(x).keys() & removed if removed else ():
        if name in slots:
            slots[name].__delete__(x)
        else:
            del vars(x)[name]
    for name, value in values.items():
        if name in slots:
            slots[name].__set__(x, value)
        else:
            vars(x)[name] = value


def is_same(a: Any, b: Any) -> bool:
    """Whether two values are one object, or are scalars of the same type and value."""
    return a is b or (type(a) is type(b) and isinstance(a, SCALARS) and repr(a) == repr(b))


def _parts(x: Any) -> list[Any]:
    """All that `x` refers to, except cached properties, whose filling in is no change of state."""
    if isinstance(x, types.MethodType):
        return [x.__self__]
    if isinstance(x, dict):
        return [*x, *x.values()]
    if isinstance(x, tuple | list | set | collections.deque):
        return list(x)
    return [
        part
        for name, value in attributes_of(x).items()
        if not isinstance(getattr(type(x), name, None), functools.cached_property)
        for part in (name, value)
    ]


class Snapshot:
    """A record of what some objects refer to, directly or not, to detect a later mutation."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._entries: dict[int, tuple[Any, list[Any]]] = {}
        pending = collections.deque(roots)
        while pending:
            x = pending.popleft()
            if not isinstance(x, _OPAQUE) and id(x) not in self._entries:
                self._entries[id(x)] = x, (parts := _parts(x))
                pending += parts

    def changed(self) -> Any | None:
        """An object that has been mutated since the snapshot, or None."""
        for x, before in self._entries.values():
            now = _parts(x)
            if len(now) != len(before) or not all(map(is_same, now, before)):
                return x
        return None
