"""What a jitted function keeps if its axes vary: shared programs, and little for each size."""

from __future__ import annotations

import copy
import functools
import itertools
import typing
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lowering.runtime.client import Device
from lowering.runtime.mesh import Mesh
from lowering.runtime.pytrees import PyTreeDef, registry
from plax._base.options import options
from plax._core.array import Array, abstract_array
from plax._core.program import Program, whereabouts
from plax._core.references import Ref
from plax._core.trace import current_trace
from plax._staging.references import Use, show
from plax._staging.signature import Signature
from plax._staging.traced import Traced
from plax._transforms.jit.cache import InAxes, TapeCache, passing_tapes
from plax._transforms.jit.dynamic.axes import VaryingAxes, varying_axes
from plax._transforms.jit.dynamic.buckets import Buckets
from plax._transforms.jit.dynamic.padded_program import PaddedProgram
from plax._transforms.jit.dynamic.programs import Programs
from plax._transforms.jit.fast_path import Runner
from txpr.errors import log
from txpr.host import HostObject
from txpr.lists import chosen, others
from txpr.passes.pad.capacities import InputAxes, Sizes
from txpr.tape import Tape, cached_on_tape
from txpr.types import Axes, Shape, describe

# What is kept for past sizes is forgotten when it comes to this, and the programs stay.
_MAX_BYTES = 2**28
# Roughly what is kept for each array of a call, and for each operation of a transformed tape with
# the tapes that it was made from.
_BYTES_FOR_A_LEAF = 400
_BYTES_FOR_AN_OP = 1500
_NO_TAPE = Tape("", (), (), ())


def dynamic_cache(plain: TapeCache, dynamic_axes: Any, buckets: Any) -> TapeCache:
    """The cache for these options of `jit`, of the function whose cache is otherwise `plain`."""
    cache = DynamicCache(varying_axes(dynamic_axes), Buckets.of(buckets))
    leaves, structure = registry.flatten(dynamic_axes)
    return plain.transformed.setdefault(("dynamic", *leaves, structure, cache.buckets), cache)


class DynamicCache(TapeCache):
    """For a call that it runs itself it keeps no tape, but only what it takes to run it again."""

    def __init__(self, axes: VaryingAxes, buckets: Buckets) -> None:
        super().__init__()
        self.axes, self.buckets = axes, buckets
        self._runner = HostObject("padded", self._run_transformed)
        self._start_anew()

    def _start_anew(self) -> None:
        self._programs = Programs(self.buckets)
        self._has_traced = False
        self._nbytes = 0

    def __reduce__(self) -> Any:
        return DynamicCache, (self.axes, self.buckets)

    def count(self) -> int:
        return len(self._programs)

    def clear(self) -> None:
        super().clear()
        self._start_anew()

    def for_transform(self, key: Hashable, in_axes: InAxes | None) -> TapeCache:
        cache = DynamicCache(self.axes.transformed(in_axes), self.buckets)
        return self.transformed.setdefault(key, cache)

    def _varying(self, call: Signature) -> tuple[list[Axes], list[Axes]]:
        """The axes that vary in the references of `call`, and those in its arrays."""
        if not call.refs:
            return [], self.axes.of(call)
        leaves, structure = registry.flatten(show(call.structure.unflatten(call.arrays), call.refs))
        axes = self.axes.of(_abstract(call, structure, leaves))
        is_ref = [type(x) is Ref for x in leaves]
        return chosen(axes, is_ref), others(axes, is_ref)

    def _varying_sizes(self, call: Signature) -> Shape:
        shapes = [*(ref.type.shape for ref in call.refs), *(x.shape for x in call.arrays)]
        pairs = zip(shapes, itertools.chain(*self._varying(call)), strict=True)
        return tuple({shape[axis]: None for shape, axes in pairs for axis in axes})

    def traced(self, call: Signature) -> tuple[Traced, bool]:
        if not self._varying_sizes(call):
            return super().traced(call)
        with options.changed(has_varying_sizes=True):
            if current_trace() is not None or not self._has_traced:
                self._has_traced = True
                return super().traced(call)
            # The functions that it calls have made, by now, the tapes that no size changes.
            with passing_tapes():
                return super().traced(call)

    def _note_tape(self, call: Signature) -> None:
        """A new tape need not mean a new program."""

    def record(self, traced: Traced, call: Signature) -> Any:
        if not (sizes := self._varying_sizes(call)):
            return super().record(traced, call)
        return traced.call(call.arrays, call.refs, "padded_call", runner=self._runner, sizes=sizes)

    def program_finder(self, call: Signature, uses: Sequence[Use] = ()) -> Callable[..., Program]:
        of_refs, of_arrays = self._varying(call)
        # The contents of any references come first.
        varying = [() if use.argument is None else of_refs[use.argument] for use in uses]
        described = _abstract(call, call.structure, call.arrays)
        return functools.partial(self._program, described, [*varying, *of_arrays])

    def _program(
        self,
        call: Signature,
        varying: Sequence[Axes],
        tape: Tape,
        operands: Sequence[Array],
        where: Device | Mesh | None,
        donated: tuple[int, ...],
    ) -> Program:
        if any(varying):
            found = self._programs.padded(tape, operands, where, donated, InputAxes(varying))
        else:
            found = self._programs.exact(tape, operands, where, donated)
        if len(operands) > len(call.arrays):  # the runner for references keeps its tape
            self._note_kept(len(tape.ops) * _BYTES_FOR_AN_OP)
        if found.is_new:
            self._history.note(call, found.remark, found.is_expected)
        return found.program

    def runner(self, traced: Traced, program: Program, arrays: Sequence[Array]) -> Runner:
        runner = Runner(traced, program, arrays)
        if isinstance(padded := typing.cast(object, program), PaddedProgram):
            runner.traced = traced._replace(tape=_NO_TAPE)
            leaves = len(arrays) + len(traced.tape.outputs)
            # The closure of a callback may hold a traced array, and so the whole tape.
            ops = len(traced.tape.ops) if padded.handles else 0
            self._note_kept(padded.nbytes + leaves * _BYTES_FOR_A_LEAF + ops * _BYTES_FOR_AN_OP)
        return runner

    def _run_transformed(
        self, tape: Tape, operands: Sequence[Array], where: Device | Mesh | None, sizes: Shape
    ) -> list[Array]:
        """Run a `padded_call` of `tape`, which is a transform of one of the function's."""
        kept, key = _programs_of(tape, self), (whereabouts(tape, operands, where), options.tuning)
        if key not in kept:
            found = self._programs.padded(tape, operands, where, (), Sizes(sizes))
            if found.is_new and options.log_compiles:
                log(f"Compiling {tape.name}{describe(tape.input_types):.500}. {found.remark}")
            kept[key] = found.program
            self._note_kept(getattr(found.program, "nbytes", 0) + len(tape.ops) * _BYTES_FOR_AN_OP)
        return kept[key].run(operands, kept[key].result_kinds((False,) * len(tape.outputs)))

    def _note_kept(self, nbytes: int) -> None:
        self._nbytes += nbytes
        if self._nbytes > _MAX_BYTES:
            self._nbytes = 0
            self._forget_tapes()


@cached_on_tape
def _programs_of(tape: Tape, cache: DynamicCache) -> dict[Hashable, Program]:
    """A table that lives as long as `tape`."""
    return {}


def _abstract(call: Signature, structure: PyTreeDef, leaves: Sequence[Array | Ref]) -> Signature:
    """A copy of `call` for these arguments, each as an array that keeps no elements alive."""
    other = copy.copy(call)
    other.arrays = [abstract_array(x.type, type(x) is Array and x.weak_type, None) for x in leaves]
    other.args, other.kwargs = structure.unflatten(other.arrays)
    other.structure, other.refs = structure, []
    return other
