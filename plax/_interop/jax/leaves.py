"""Which leaves cross between the libraries as arrays, and which stay Python values."""

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from lowering.runtime.pytrees import registry
from plax import random
from plax._core.array import Array
from plax._interop.jax.graphs import Graph, Step, unflatten
from plax._staging.static_keys import is_hashable, static_key
from plax.errors import ArgumentError
from txpr.lists import chosen, merge, others
from txpr.types import KEY, Flags

ARRAYS = Array, jax.Array, np.ndarray, np.generic
_CONTAINERS = tuple, list, dict
_INT32 = range(-(2**31), 2**31)


class Skeleton(NamedTuple):
    """All of a pytree but its arrays."""

    steps: tuple[Step, ...]
    is_array: Flags
    # The other leaves, such as integers, flags and strings, which the function gets as they are.
    static: tuple[Any, ...]
    # Which of the arrays are the words of typed keys.
    is_key: Flags

    @property
    def key(self) -> Hashable:
        return self, static_key(self.static)

    def filled(
        self, arrays: Sequence[Any], as_keys: Callable[[Any], Any], known: Sequence[Any] = ()
    ) -> Any:
        """The pytree with these `arrays` put back. `as_keys` makes keys of those that were keys."""
        arrays = [as_keys(x) if flag else x for x, flag in zip(arrays, self.is_key, strict=True)]
        return unflatten(self.steps, merge(self.is_array, arrays, self.static), known)


def _in_equinox(ancestors: Sequence[Any]) -> bool:
    """Whether a leaf is inside an Equinox module, where floats must stay Python's.

    Equinox takes every array in a module for a weight, so a dropout rate must not become one.
    """
    module = getattr(sys.modules.get("equinox"), "Module", ())
    return any(isinstance(node, module) for node in ancestors)


def array_flags(graph: Graph) -> Flags:
    """Which leaves are always traced: arrays and floats."""
    return tuple(
        isinstance(x, ARRAYS) or (isinstance(x, float | complex) and not _in_equinox(around))
        for x, around in zip(graph.leaves, graph.ancestors, strict=True)
    )


def with_integers(graph: Graph, flags: Flags, where: Callable[[Sequence[Any]], bool]) -> Flags:
    """`flags`, also set for each Python int32 whose enclosing nodes satisfy `where`."""
    return tuple(
        flag or (type(x) is int and x in _INT32 and where(around) and not _in_equinox(around))
        for flag, x, around in zip(flags, graph.leaves, graph.ancestors, strict=True)
    )


def in_registered_class(ancestors: Sequence[Any]) -> bool:
    """Whether a leaf is inside a registered class, and not only in Python's containers."""
    return not all(isinstance(node, _CONTAINERS) for node in ancestors)


def in_jax_only_class(ancestors: Sequence[Any]) -> bool:
    """Whether a leaf is inside a node that only JAX knows."""
    return not all(registry.is_node(type(node)) for node in ancestors)


def _key_words(x: Any) -> Any | None:
    """The uint32 words of a typed key of either library, or None if `x` is not one."""
    if type(x) is Array:
        return random.key_data(x) if x.dtype == KEY else None
    dtype = getattr(x, "dtype", None)
    if dtype is None or isinstance(dtype, np.dtype):
        return None
    if str(dtype) != "key<fry>":
        raise ArgumentError(f"plax has only threefry2x32 keys, got {dtype}.")
    return jax.random.key_data(x)


def split_arrays(graph: Graph, is_array: Flags, name: str) -> tuple[list[Any], Skeleton]:
    """The leaves that `is_array` marks, with each key as its words, and the rest of `graph`."""
    static, arrays = tuple(others(graph.leaves, is_array)), chosen(graph.leaves, is_array)
    for leaf in static:
        if not is_hashable(leaf):
            raise ArgumentError(
                f"{name}: {leaf!r:.60} of type {type(leaf).__name__} is neither an array nor "
                "hashable.\nClose over it, or register its class as a pytree."
            )
    words = list(map(_key_words, arrays))
    arrays = [x if raw is None else raw for x, raw in zip(arrays, words, strict=True)]
    is_key = tuple(x is not None for x in words)
    return arrays, Skeleton(tuple(graph.steps), is_array, static, is_key)
