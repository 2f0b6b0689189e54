"""The fast path of `jit`: from the arguments of a call to the program that an earlier call ran.

A small program runs in a few microseconds, and each step of Python around it adds a tenth of that.
So this path traces nothing and reports no errors. It looks a call up by the types and placements
of its arguments, and leaves any that it does not find to the slow path in `jit.py`. The most
frequent calls skip even the lookup: see `specialize.py`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lowering.runtime.pytrees import registry
from plax._base.caches import on_clear_caches
from plax._base.options import for_running
from plax._core.array import Array
from plax._core.coercion import UNCHANGED, as_array, wide_kinds
from plax._core.program import Program
from plax._core.recipes import remember
from plax._core.references import Ref
from plax._core.weak import wide_output
from plax._staging.arguments import as_jit_argument
from plax._staging.selection import Selection
from plax._staging.signature import Signature
from plax._staging.static_keys import node_keys, static_key
from plax._staging.traced import Traced
from plax._transforms.jit.references import ReferenceRunner
from plax._transforms.jit.specialize import Sample, specialize
from txpr.lists import chosen
from txpr.passes.prune import keep_inputs, prune, used_inputs
from txpr.passes.widen import WIDER
from txpr.types import ArrayType

if TYPE_CHECKING:
    from plax._transforms.jit.jit import Jitted

_MAX_RUNNERS = 2048
# Specializing takes as long as it saves in about this many calls.
CALLS_BEFORE_SPECIALIZING = 16
# Arguments of these types alone need no flattening.
_LEAVES = frozenset({Array, np.ndarray, float, int})
_NUMBERS = frozenset({float, int, bool})


@functools.lru_cache(maxsize=64, typed=True)
def device_number(value: float, wide: str) -> Array:
    """A Python number as an array, cached so that a learning rate, say, is sent only once.

    Not for zeros, since the cache would take -0.0 for 0.0.
    """
    return as_array(value, "", wide)


on_clear_caches(device_number.cache_clear)


class Runner:
    """A compiled program, and how to make the function's result from its outputs."""

    __slots__ = ("_is_one_array", "_kinds", "_recipes", "calls", "is_plain", "program", "traced")

    def __init__(self, traced: Traced, program: Program, arguments: Sequence[Array]) -> None:
        self._is_one_array = traced.outputs.is_one_array
        self._kinds = program.result_kinds(traced.outputs.weak)
        self._recipes = list(_weak_outputs(traced, arguments))
        # Whether arguments and results pass as they are, with no regard for weak types.
        self.is_plain = not (traced.narrowed or traced.wide or self._recipes)
        self.traced = traced
        self.program = program
        # How often a lookup has found it.
        self.calls = 0

    def run(self, arrays: Sequence[Array]) -> Any:
        if self.is_plain:
            results = self.program.run(arrays, self._kinds)
        else:
            self.traced.check_integers(arrays)
            arrays = self.traced.operands(arrays)
            results = self.program.run(arrays, self._kinds)
            for position, run, inputs in self._recipes:
                remember(results[position], run, [arrays[i] for i in inputs], is_cheap=False)
        return results[0] if self._is_one_array else self.traced.outputs.assemble(results)


AnyRunner = Runner | ReferenceRunner


def _weak_outputs(
    traced: Traced, arguments: Sequence[Array]
) -> Iterator[tuple[int, Any, Sequence[int]]]:
    """Each weak float that comes from numbers and integers alone, with what its recipe needs."""
    tape, weak = traced.tape, traced.outputs.weak
    for position, x in enumerate(tape.outputs):
        if weak[position] and x.dtype in WIDER:
            own = prune(tape, tuple(i == position for i in range(len(weak))))
            used = used_inputs(own)
            is_weak = (y.weak_type or not y.type.is_inexact for y in chosen(arguments, used))
            if all(is_weak) and not own.has_effects:
                run = functools.partial(wide_output, keep_inputs(own, used), 0)
                yield position, run, chosen(range(len(used)), used)


class FastPath:
    """The runner for each kind of call that one jitted function has had."""

    def __init__(self, static: Selection, donates: bool) -> None:
        self._static = static or None
        self._donates = donates
        self._known: dict[Hashable, AnyRunner] = {}
        # Whether keys must include the static data of pytree nodes. Structures are equal if they
        # differ only as 1 does from 1.0, so this is set once a node has held a number.
        self._reads_nodes = False
        # The jitted functions that have been specialized for one of these runners.
        self.specialized_callers: weakref.WeakSet[Jitted] = weakref.WeakSet()

    def find(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, AnyRunner | None, Sequence[Array]]:
        """The key of a call, its runner if there is one, and the arrays to run that on at once.

        The key is None for a call whose arguments are wrong.
        """
        key: list[Any] = [None, for_running()]  # the first item is for the data of nodes
        try:
            if self._static is not None:
                args, kwargs = _without_statics(self._static, args, kwargs, key)
            leaves, is_flat = args, not kwargs
            for x in args:
                if type(x) not in _LEAVES:
                    is_flat = False
            if not is_flat:
                leaves, structure = registry.flatten((args, kwargs))
                key.append(structure)
                if self._reads_nodes:
                    key[0] = node_keys(structure)
            arrays: list[Any] = []
            wide = None
            for x in leaves:
                if type(x) is not Array:
                    if type(x) is Ref:  # its runner sees to its contents and their placement
                        arrays.append(x)
                        key.append((x.type, x.stops_gradients))
                        continue
                    if type(x) is np.ndarray and x.dtype in UNCHANGED:
                        # Not copied, as it is on a device before the caller can change it.
                        x = Array(ArrayType(x.shape, x.dtype), False, x)
                    else:
                        wide = wide_kinds(leaves) if wide is None else wide
                        may_keep = type(x) in _NUMBERS and x and not self._donates
                        x = device_number(x, wide) if may_keep else as_jit_argument(x, wide)
                arrays.append(x)
                key.append(x.type)
                key.append(x._weak)
                if x._placement is not None:
                    key.append(x._placement.cache_key)
            whole = tuple(key)
            return whole, self._known.get(whole), arrays
        except Exception:  # the slow path says what is wrong
            return None, None, ()

    def specialized(
        self,
        runner: AnyRunner,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        arrays: Sequence[Array],
        otherwise: Callable[..., Any],
    ) -> Callable[..., Any] | None:
        """`specialize` for a call for which `find` has given `runner` and `arrays`."""
        # A stand-in for a program, such as one that pads, does more than start the executable.
        if not (isinstance(runner, Runner) and runner.is_plain and type(runner.program) is Program):
            return None
        sample = Sample(args, kwargs, self._static or Selection(), self._reads_nodes, arrays)
        return specialize(sample, runner.program, runner.traced.outputs, otherwise)

    def remember(self, key: Any, runner: AnyRunner, call: Signature | None = None) -> None:
        """Have `find` give `runner` for later calls with this `key`.

        If it has been traced for a `call`, the nodes of their pytrees must hold just the same.
        """
        if key[0] is None and call is not None and call.has_numbers_in_nodes():
            self._reads_nodes = True
            return
        if len(self._known) >= _MAX_RUNNERS:
            self.clear()
        self._known[key] = runner

    def clear(self) -> None:
        self._known.clear()
        for jitted in list(self.specialized_callers):
            vars(jitted).pop("_entry", None)


def _without_statics(
    static: Selection, args: Sequence[Any], kwargs: dict[str, Any], key: list[Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """The other arguments. The static ones are added to `key`."""
    others = list(args)
    for position in static.last_first(len(args)):
        key.append((position, static_key(others.pop(position))))
    if kwargs:
        kwargs = dict(kwargs)
        for name in static.names:
            if name in kwargs:
                key.append((name, static_key(kwargs.pop(name))))
    return others, kwargs
