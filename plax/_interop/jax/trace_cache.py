"""Tracing a function once for each signature, and deciding which integers are part of that."""

from collections.abc import Callable, Hashable
from typing import Any

from plax._interop.jax.flat_functions import FlatFunction, Traced, trace
from plax._interop.jax.graphs import Graph, is_mutable, is_node
from plax._interop.jax.leaves import array_flags, in_registered_class, split_arrays, with_integers
from plax._interop.jax.snapshots import Snapshot
from txpr.types import Flags

_MAX_SIGNATURES = 256


class TraceCache:
    """The traces of `fun`, one for each signature of its arguments.

    Args:
        fun: The function that is being converted.
        name: "from_jax" or "to_jax", for error messages.
        as_keys: Makes typed keys of uint32 words, in the library that `fun` is written in.
        tracer: Records a flat function for some input types, with that library.
        is_jitted: Whether `fun` is jitted, and so would trace its integer arguments anyway.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        name: str,
        as_keys: Callable[..., Any],
        tracer: Callable[[Callable[..., list[Any]], Any], FlatFunction],
        is_jitted: bool,
    ) -> None:
        self._fun, self._name, self._as_keys, self._tracer = fun, name, as_keys, tracer
        self._is_jitted = is_jitted
        # A model that is called, or whose method is, may be trained in place between calls.
        owner = getattr(fun, "__self__", fun)
        self._model = owner if is_node(owner) and is_mutable(owner) else None
        # None where the function needed the value of an integer that was traced.
        self._known: dict[Hashable, tuple[Traced | None, Snapshot]] = {}

    def find(
        self, given: Graph, enter: Callable[[list[Any]], tuple[list[Any], Hashable]]
    ) -> tuple[Traced, list[Any]]:
        """The trace for the `given` arguments, made if need be, and its input arrays.

        `enter` converts the traced leaves to those arrays, and gives a key for their types.
        """
        choices = self._choices(given)
        for is_array in choices:
            leaves, skeleton = split_arrays(given, is_array, self._name)
            arrays, types = enter(leaves)
            key, is_last = (skeleton.key, types), is_array is choices[-1]
            traced, statics = self._known.get(key, (None, None))
            if statics is None or statics.changed() is not None or (traced is None and is_last):
                try:
                    traced = trace(
                        self._fun, self._name, skeleton, self._as_keys, self._tracer, types
                    )
                except Exception:
                    if is_last:
                        raise
                    traced = None
                if len(self._known) >= _MAX_SIGNATURES:
                    self._known.pop(next(iter(self._known)), None)
                self._known[key] = traced, Snapshot([*skeleton.static, self._model])
            if traced is not None:
                return traced, arrays
        raise AssertionError("the last choice returns or raises")

    def _choices(self, given: Graph) -> list[Flags]:
        """Which leaves to trace, best first.

        An integer in a registered class, such as a count of steps, is data unless the function
        needs its value. So is any that a jitted function would trace in any case.
        """
        always = array_flags(given)
        if int not in map(type, given.leaves):
            return [always]
        choices = [with_integers(given, always, in_registered_class), always]
        if self._is_jitted:
            choices.insert(0, with_integers(given, always, lambda _: True))
        return list(dict.fromkeys(choices))
