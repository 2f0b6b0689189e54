"""The programs of a function whose axes vary: a few padded ones, which many sizes share."""

from __future__ import annotations

import copy
import functools
import itertools
import threading
import typing
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lowering.runtime.client import Device
from lowering.runtime.mesh import Mesh
from lowering.runtime.pytrees import registry
from plax._core.array import Array, abstract_array, from_fixed
from plax._core.buffers import common_device_or_mesh
from plax._core.program import Program, program_for
from plax._core.program_mesh import mesh_for, sharding_on_mesh
from plax._core.trace import current_trace
from plax._staging.signature import Signature
from plax._staging.traced import Traced
from plax._transforms.jit.cache import InAxes, TapeCache, passing_tapes
from plax._transforms.jit.dynamic.axes import VaryingAxes, varying_axes
from plax._transforms.jit.dynamic.buckets import Buckets
from plax._transforms.jit.dynamic.program import PaddedProgram
from plax._transforms.jit.fast_path import Runner
from txpr.axes import CannotPadError
from txpr.memory import collector_paused
from txpr.passes.pad.padder import Padding
from txpr.tape import Op, Tape
from txpr.types import Axes, Shape
from txpr.values import Fixed

_MAX_PADDED_TAPES = 256
# What is kept for past sizes is forgotten when it comes to this, and the programs stay.
_MAX_BYTES = 2**28
# Roughly what is kept for each array of a call.
_BYTES_FOR_A_LEAF = 400
_NO_TAPE = Tape("", (), (), ())


def dynamic_cache(plain: TapeCache, dynamic_axes: Any, buckets: Any) -> TapeCache:
    """The cache for these options of `jit`, of the function whose cache is otherwise `plain`."""
    cache = DynamicCache(varying_axes(dynamic_axes), Buckets.of(buckets))
    leaves, structure = registry.flatten(dynamic_axes)
    return plain.transformed.setdefault(("dynamic", *leaves, structure, cache.buckets), cache)


def shard_counts(arrays: Sequence[Array]) -> list[Shape]:
    """For each axis of each array, into how many blocks it is cut."""
    return [
        tuple(sharding.shard_counts(x.ndim)) if (sharding := sharding_on_mesh(x)) else (1,) * x.ndim
        for x in arrays
    ]


def refusal(error: CannotPadError) -> str:
    """Why a function cannot be padded, for the user."""
    return f"{_described(error.op)} cannot take an array that is padded along that axis"


def _described(op: Op) -> str:
    return f"{op.name} at {op.source}" if op.source else op.name


def _first_difference(tape: Tape, other: Tape) -> Op | None:
    """The first operation of the user's in the padded `tape` that is unlike that in the `other`."""

    def summary(op: Op) -> Hashable:
        literals = [x.key for x in op.operands if isinstance(x, Fixed)]
        return op.name, *op.params.items(), *literals, *(x.type for x in op.results), op.regions

    own, theirs = ([op for op in x.ops if op.source] for x in (tape, other))
    pairs = itertools.zip_longest(own, theirs)
    return next((a or b for a, b in pairs if not (a and b and summary(a) == summary(b))), None)


class DynamicCache(TapeCache):
    """It keeps no tape for a past size, but only what a call needs to run the shared program."""

    def __init__(self, axes: VaryingAxes, buckets: Buckets) -> None:
        super().__init__()
        self.axes, self.buckets = axes, buckets
        self._lock = threading.RLock()
        self._start_anew()

    def _start_anew(self) -> None:
        self._padding = Padding(self.buckets.for_sizes)
        self._padded: dict[Tape, Tape] = {}
        self._programs: weakref.WeakSet[Program] = weakref.WeakSet()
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

    def traced(self, call: Signature) -> tuple[Traced, bool]:
        if current_trace() is not None:  # the function around it decides what is padded
            return super().traced(call)
        is_padded = any(self.axes.of(call))
        if not (is_padded and self._has_traced):
            self._has_traced = True
            return super().traced(call)
        # The functions that it calls have made, by now, the tapes that do not depend on the size.
        with passing_tapes():
            return super().traced(call)

    def _note_tape(self, call: Signature) -> None:
        """A new tape need not mean a new program."""

    def program_finder(self, call: Signature) -> Callable[..., Program]:
        return functools.partial(self._program, _without_contents(call))

    def _program(
        self,
        call: Signature,
        tape: Tape,
        operands: Sequence[Array],
        where: Device | Mesh | None,
        donated: tuple[int, ...],
    ) -> Program:
        # The contents of any references come first.
        varying = [*[()] * (len(operands) - len(call.arrays)), *self.axes.of(call)]
        remark = ""
        if any(varying) and _spans_processes(mesh_for(tape, where)):
            remark = "It is for these exact shapes, as the mesh spans several processes."
        elif any(varying):
            try:
                with self._lock, collector_paused():
                    return self._padded_program(call, tape, operands, varying, where, donated)
            except CannotPadError as error:
                remark = f"It is for these exact shapes, as {refusal(error)}."
        program = program_for(tape, operands, where, donated)
        self._note_program(call, program, remark)
        return program

    def _padded_program(
        self,
        call: Signature,
        tape: Tape,
        operands: Sequence[Array],
        varying: Sequence[Axes],
        where: Device | Mesh | None,
        donated: tuple[int, ...],
    ) -> Program:
        padded = self._padding.pad(tape, varying, shard_counts(operands))
        known = self._padded.setdefault(padded.tape, padded.tape)
        if len(self._padded) > _MAX_PADDED_TAPES:
            del self._padded[next(iter(self._padded))]
        extras = list(map(from_fixed, padded.extras))
        where = where or common_device_or_mesh(x for x in extras if sharding_on_mesh(x))
        shared = program_for(known, [*operands, *extras], where, donated)
        if shared not in self._programs:
            self._note_program(call, shared, self._remark(tape, known), padded.is_first)
        return typing.cast(Program, PaddedProgram(tape, known, padded.extras, shared))

    def _remark(self, tape: Tape, padded: Tape) -> str:
        """What `log_compiles` says of the program for the `padded` form of `tape`."""
        types = padded.input_types[: len(tape.inputs)]
        pairs = zip(tape.inputs, types, strict=True)
        listed = ", ".join(f"{x.name}: {type}" for x, type in pairs if type.shape != x.shape)
        remark = f"It is padded to {listed:.300}." if listed else "It serves smaller sizes too."
        for other in reversed(self._padded):
            is_alike = other is not padded and other.input_types[: len(types)] == types
            if is_alike and (op := _first_difference(padded, other)):
                return f"{remark} It differs from the last such program in {_described(op)}."
        return remark

    def _note_program(
        self, call: Signature, program: Program, remark: str, is_expected: bool = False
    ) -> None:
        if program not in self._programs:
            self._programs.add(program)
            self._history.note(call, remark, is_expected)

    def runner(self, traced: Traced, program: Program, arrays: Sequence[Array]) -> Runner:
        runner = Runner(traced, program, arrays)
        if isinstance(padded := typing.cast(object, program), PaddedProgram):
            # A plain runner's executable may be started directly, without the padding.
            runner.is_plain, runner.traced = False, traced._replace(tape=_NO_TAPE)
            leaves = len(arrays) + len(traced.tape.outputs)
            self._nbytes += padded.nbytes + leaves * _BYTES_FOR_A_LEAF
            if self._nbytes > _MAX_BYTES:
                self._nbytes = 0
                self._forget_tapes()
        return runner


def _without_contents(call: Signature) -> Signature:
    """A copy of `call` that keeps no array alive."""
    other = copy.copy(call)
    other.arrays, other.refs = [abstract_array(x.type, x.weak_type, None) for x in call.arrays], []
    other.args, other.kwargs = call.structure.unflatten(other.arrays)
    return other


def _spans_processes(mesh: Mesh | None) -> bool:
    return mesh is not None and len(mesh.local_devices) < mesh.size
