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
from txpr.types import GENERATORS, KEYS, Flags

ARRAYS = Array, jax.Array, np.ndarray, np.generic
_CONTAINERS = tuple, list, dict
_INT32 = range(-(2**31), 2**31)


class Skeleton(NamedTuple):
    """All of a pytree but its arrays."""

    steps: tuple[Step, ...]
    is_array: Flags
    # The other leaves, such as integers, flags and strings, which the function gets as they are.
    static: tuple[Any, ...]
    # For each of the arrays that is the words of typed keys, their generator.
    generators: tuple[str | None, ...]

    @property
    def key(self) -> Hashable:
        return self, static_key(self.static)

    def filled(
        self, arrays: Sequence[Any], as_keys: Callable[..., Any], known: Sequence[Any] = ()
    ) -> Any:
        """The pytree with these `arrays` put back. `as_keys` makes keys of those that were keys."""
        pairs = zip(arrays, self.generators, strict=True)
        arrays = [as_keys(x, impl=generator) if generator else x for x, generator in pairs]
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


def _as_words(x: Any) -> tuple[Any, str | None]:
    """The uint32 words and the generator of a typed key of either library, or `x` and None."""
    if type(x) is Array:
        return (random.key_data(x), GENERATORS[x.dtype]) if x.type.kind == "k" else (x, None)
    dtype = getattr(x, "dtype", None)
    if dtype is None or isinstance(dtype, np.dtype):
        return x, None
    if (generator := str(jax.random.key_impl(x))) not in KEYS:
        raise ArgumentError(f"plax has keys only of {', '.join(KEYS)}, got {dtype}.")
    return jax.random.key_data(x), generator


def split_arrays(graph: Graph, is_array: Flags, name: str) -> tuple[list[Any], Skeleton]:
    """The leaves that `is_array` marks, with each key as its words, and the rest of `graph`."""
    static, arrays = tuple(others(graph.leaves, is_array)), chosen(graph.leaves, is_array)
    for leaf in static:
        if not is_hashable(leaf):
            raise ArgumentError(
                f"{name}: {leaf!r:.60} of type {type(leaf).__name__} is neither an array nor "
                "hashable.\nClose over it, or register its class as a pytree."
            )
    pairs = list(map(_as_words, arrays))
    generators = tuple(generator for _, generator in pairs)
    return [x for x, _ in pairs], Skeleton(tuple(graph.steps), is_array, static, generators)
