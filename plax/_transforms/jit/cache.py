"""The tapes that a jitted function keeps, by signature."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from plax._base.caches import on_clear_caches
from plax._base.options import options
from plax._core.trace import current_trace
from plax._core.trace_state import Kind
from plax._staging.signature import Signature
from plax._staging.static_keys import node_keys
from plax._staging.traced import Traced
from plax._transforms.jit.fast_path import FastPath
from plax._transforms.jit.recompiles import History
from plax.errors import ForbiddenError

_MAX_SIGNATURES = 2048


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
        if traced := self._tapes.get(key):
            return traced, True
        if key in self._tapes or call.has_numbers_in_nodes():
            self._tapes[key] = None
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
        self._tapes[(key, call.placements_key()) if traced.reads_shardings else key] = traced
        if not ((outer := current_trace()) and outer.context.is_staging):
            self._history.note(call)
        return traced, True


_all_caches: weakref.WeakSet[TapeCache] = weakref.WeakSet()


def _clear_all() -> None:
    for cache in list(_all_caches):
        cache.clear()


on_clear_caches(_clear_all)
