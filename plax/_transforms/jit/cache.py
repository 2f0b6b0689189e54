"""The tapes that a jitted function keeps, by signature."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from plax._base.caches import on_clear_caches
from plax._base.options import options
from plax._core.array import Array
from plax._core.program import Program, program_for
from plax._core.trace import current_trace
from plax._core.trace_state import Kind
from plax._staging.functions import name_of
from plax._staging.references import Use
from plax._staging.signature import Signature
from plax._staging.static_keys import node_keys
from plax._staging.traced import Traced
from plax._transforms.jit.fast_path import FastPath, Runner
from plax._transforms.jit.recompiles import History
from plax.errors import ArgumentError, ForbiddenError

_MAX_SIGNATURES = 2048
# Inside `passing_tapes`: each table that has been given an entry, with the key.
_passing: ContextVar[list[tuple[dict[Hashable, Any], Hashable]]] = ContextVar("passing")


class InAxes(Protocol):
    """The axes of the positional arguments over which `vmap` maps."""

    def for_leaves(self, tree: Any, what: str) -> list[int | None]: ...


@contextlib.contextmanager
def passing_tapes() -> Iterator[None]:
    """Have all caches forget, at the end of the block, the tapes that were made in it."""
    token = _passing.set([])
    try:
        yield
    finally:
        for tapes, key in _passing.get():
            tapes.pop(key, None)
        _passing.reset(token)


class TapeCache:
    """The tapes of one function, and of its transforms."""

    def __init__(self) -> None:
        # By `Signature.key`. None marks a key that says too little, and must be made longer.
        self._tapes: dict[Hashable, Traced | None] = {}
        # By the static arguments, the donated ones, the device and the options given to `jit`.
        self.fast_paths: dict[Hashable, FastPath] = {}
        # The caches of its gradient and its other transforms, by their options.
        self.transformed: dict[Hashable, TapeCache] = {}
        self._history = History()
        _all_caches.add(self)

    def __reduce__(self) -> Any:
        return TapeCache, ()

    def count(self) -> int:
        return sum(traced is not None for traced in self._tapes.values())

    def clear(self) -> None:
        self._forget_tapes()
        self._history = History()
        for cache in self.transformed.values():
            cache.clear()

    def _forget_tapes(self) -> None:
        self._tapes.clear()
        for fast_path in list(self.fast_paths.values()):
            fast_path.clear()

    def traced(self, call: Signature) -> tuple[Traced, bool]:
        """The tape for `call`, and whether it is kept for later calls."""
        key: Hashable = call.key
        try:
            if traced := self._tapes.get(key):
                return traced, True
        except Exception as error:
            raise ArgumentError(
                f"{call.transform}: a static value of this call of {name_of(call.fun)} cannot be "
                f"compared with that of an earlier one: {error!r:.200}\n"
                "Its == must give a bool. Pass any arrays in it as ordinary arguments."
            ) from error
        if key in self._tapes or call.has_numbers_in_nodes():
            self._keep(key, None)
            key = key, node_keys(call.structure)
        for known in (key, (key, call.placements_key())):
            if traced := self._tapes.get(known):
                return traced, True
        if options.no_tracing:
            raise ForbiddenError(
                f"no_tracing forbids this call. {self._history.explain(call)}\n"
                "Call it with these types before the block, or keep its arguments' types the same."
            )
        traced = call.trace(Kind.JIT, may_write=True).detached()
        is_passing = traced.reads_shardings and current_trace() is not None
        is_passing |= any(use.ref is not None and use.ref.owner for use in traced.uses)
        if traced.captured or traced.is_value_dependent or is_passing:
            return traced, False
        if len(self._tapes) >= _MAX_SIGNATURES:
            self._forget_tapes()
        self._keep((key, call.placements_key()) if traced.reads_shardings else key, traced)
        if not ((outer := current_trace()) and outer.context.is_staging):
            self._note_tape(call)
        return traced, True

    def _keep(self, key: Hashable, traced: Traced | None) -> None:
        if key not in self._tapes and (passing := _passing.get(None)) is not None:
            passing.append((self._tapes, key))
        self._tapes[key] = traced

    # The rest is what differs for a function with `dynamic_axes`: see `dynamic/cache.py`.

    def _note_tape(self, call: Signature) -> None:
        self._history.note(call)

    def for_transform(self, key: Hashable, in_axes: InAxes | None) -> TapeCache:
        """The cache of a transform of the function, which maps it over `in_axes` if given."""
        return self.transformed.setdefault(key, TapeCache())

    def record(self, traced: Traced, call: Signature) -> Any:
        """The result of a `call` that is made while another function is traced."""
        return traced.call(call.arrays, call.refs)

    def program_finder(self, call: Signature, uses: Sequence[Use] = ()) -> Callable[..., Program]:
        """What to use as `program_for`, for the tape of `call` that has these `uses` as inputs."""
        return program_for

    def runner(self, traced: Traced, program: Program, arrays: Sequence[Array]) -> Runner:
        """What the fast path keeps for later calls on `arrays` like these."""
        return Runner(traced, program, arrays)


_all_caches: weakref.WeakSet[TapeCache] = weakref.WeakSet()


def _clear_all() -> None:
    for cache in list(_all_caches):
        cache.clear()


on_clear_caches(_clear_all)
