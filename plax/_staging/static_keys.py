"""Keys for Python values, which tell apart all that a traced function could."""

import dataclasses
from typing import Any

import numpy as np

from lowering.runtime.pytrees import PyTreeDef

# Two values of one of these types that are equal cannot be told apart.
EXACT = frozenset({int, bool, str, type(None)})
_INEXACT = (float, complex, np.inexact)


def static_key(value: Any) -> tuple[Any, ...]:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0, at any depth."""
    if type(value) in EXACT:
        return type(value), value
    if isinstance(value, tuple):
        return type(value), *map(static_key, value)
    if isinstance(value, _INEXACT):
        return type(value), repr(value)
    if isinstance(value, frozenset):
        return type(value), frozenset(map(static_key, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (getattr(value, f.name) for f in dataclasses.fields(value) if f.compare)
        return value, *(static_key(x) for x in fields if is_hashable(x))
    return type(value), value


def node_keys(structure: PyTreeDef) -> tuple[Any, ...]:
    """The static data of a pytree's nodes, which its structure tells apart only as `==` does."""
    found = []

    def note(_: Any, static: Any) -> None:
        if static is not None and type(static) is not list and is_hashable(static):
            found.append(static_key(static))

    structure.walk(note, bool, [None] * structure.num_leaves)
    return tuple(found)


def holds_number(key: Any) -> bool:
    if isinstance(key, tuple | frozenset):
        return any(map(holds_number, key))
    return isinstance(key, type) and issubclass(key, int | float | complex | np.number | np.bool_)


def is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
