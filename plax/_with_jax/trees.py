"""Arguments and results that cross between the two, whose registries of pytrees differ."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from lowering.runtime.pytrees import registry
from plax import random
from plax._array import Array
from plax._transforms.static_keys import is_hashable, static_key
from plax.errors import ArgumentError
from txpr.lists import chosen, merge, others
from txpr.types import KEY, Flags


class Skeleton(NamedTuple):
    """All of a pytree but its arrays. A node may be registered with either library."""

    ours: Any
    theirs: Any
    is_array: Flags
    # Such as integers, flags and strings, which the function gets as they are.
    static: tuple[Any, ...]
    # Which of the arrays are the words of typed keys.
    is_key: Flags

    @property
    def key(self) -> Hashable:
        return self, static_key(self.static)

    def filled(self, arrays: Sequence[Any], as_keys: Callable[[Any], Any]) -> Any:
        arrays = [as_keys(x) if flag else x for x, flag in zip(arrays, self.is_key, strict=True)]
        return self.ours.unflatten(self.theirs.unflatten(merge(self.is_array, arrays, self.static)))


def _words(x: Any) -> Any | None:
    if type(x) is Array:
        return random.key_data(x) if x.dtype == KEY else None
    if not isinstance(x, jax.Array) or not jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        return None
    if str(x.dtype) != "key<fry>":
        raise ArgumentError(f"plax has only threefry2x32 keys, got {x.dtype}.")
    return jax.random.key_data(x)


def taken_apart(tree: Any, name: str) -> tuple[list[Any], Skeleton]:
    """The arrays and floats of `tree`, with each key as its words."""
    nodes, ours = registry.flatten(tree)
    leaves, theirs = jax.tree.flatten(nodes)
    kinds = Array, jax.Array, np.ndarray, np.generic, float, complex
    is_array = tuple(isinstance(leaf, kinds) for leaf in leaves)
    static, arrays = tuple(others(leaves, is_array)), chosen(leaves, is_array)
    for leaf in static:
        if not is_hashable(leaf):
            raise ArgumentError(
                f"{name}: {leaf!r:.60} of type {type(leaf).__name__} is neither an array nor "
                "hashable.\nClose over it, or register its class as a pytree."
            )
    words = list(map(_words, arrays))
    arrays = [x if raw is None else raw for x, raw in zip(arrays, words, strict=True)]
    return arrays, Skeleton(ours, theirs, is_array, static, tuple(x is not None for x in words))
