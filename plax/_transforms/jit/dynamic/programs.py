"""The few padded programs of one function, which many sizes share."""

import functools
import threading
import typing
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.runtime.client import Device, default_device
from lowering.runtime.mesh import Mesh
from lowering.target import Target, target_for
from lowering.tuning.loops.varying_lengths import tune_loops
from plax._base.options import options
from plax._core.array import Array, from_fixed
from plax._core.buffers import common_device_or_mesh
from plax._core.program import Program, program_for
from plax._core.program_mesh import first_device, mesh_for, sharding_on_mesh
from plax._transforms.jit.dynamic.buckets import Buckets
from plax._transforms.jit.dynamic.padded_program import PaddedProgram
from plax._transforms.jit.dynamic.remarks import refusal, remark_on
from txpr.axes import CannotPadError
from txpr.memory import collector_paused
from txpr.passes.pad.capacities import Varying
from txpr.passes.pad.series import TapeSeries
from txpr.tape import Tape
from txpr.types import Shape

_MAX_PADDED_TAPES = 256


class Found(NamedTuple):
    """The program for one call, and what there is to say if no call has had it before."""

    program: Program
    is_new: bool
    remark: str = ""
    # Whether it is the first for its buckets, and so is no sign of anything amiss.
    is_expected: bool = False


class Programs:
    """Finds the program for a tape. Any thread may ask."""

    def __init__(self, buckets: Buckets) -> None:
        self._lock = threading.RLock()
        self._series = TapeSeries(buckets.for_sizes)
        # One object for equal padded tapes, which owns their programs.
        self._padded: dict[Tape, Tape] = {}
        self._known: weakref.WeakSet[Program] = weakref.WeakSet()

    def __len__(self) -> int:
        return len(self._known)

    def exact(
        self,
        tape: Tape,
        operands: Sequence[Array],
        where: Device | Mesh | None,
        donated: tuple[int, ...],
        obstacle: str = "",
    ) -> Found:
        """As `program_for`. An `obstacle` is the reason not to pad."""
        program = program_for(tape, operands, where, donated)
        remark = obstacle and f"It is for these exact shapes, as {obstacle}."
        return Found(program, self._add(program), remark)

    def padded(
        self,
        tape: Tape,
        operands: Sequence[Array],
        where: Device | Mesh | None,
        donated: tuple[int, ...],
        varying: Varying,
    ) -> Found:
        """As `exact`, by way of the padded form of `tape`."""
        if (mesh := mesh_for(tape, where)) and len(mesh.local_devices) < mesh.size:
            return self.exact(tape, operands, where, donated, "the mesh spans several processes")
        device = first_device(mesh or where or options.default_device or default_device())
        tuning = loop_tuning(target_for(device.backend, is_partitioned=mesh is not None))
        with self._lock, collector_paused():
            earlier_buckets = len(self._series.used)
            try:
                padded = self._series.pad(tape, varying, shard_counts(operands), tuning)
            except CannotPadError as error:
                return self.exact(tape, operands, where, donated, refusal(error))
            known = self._padded.setdefault(padded.tape, padded.tape)
            if len(self._padded) > _MAX_PADDED_TAPES:
                del self._padded[next(iter(self._padded))]
            extras = list(map(from_fixed, padded.extras))
            where = where or common_device_or_mesh(x for x in extras if sharding_on_mesh(x))
            shared = program_for(known, [*operands, *extras], where, donated)
            program = typing.cast(Program, PaddedProgram(tape, padded, shared))
            if not self._add(shared):
                return Found(program, False)
            is_first = len(self._series.used) > earlier_buckets
            return Found(program, True, remark_on(tape, known, self._padded), is_first)

    def _add(self, program: Program) -> bool:
        """Note `program`, and say whether it is new."""
        is_new = program not in self._known
        self._known.add(program)
        return is_new


def loop_tuning(target: Target) -> Callable[[Tape], Tape] | None:
    """The `tune_loops` of `TapeSeries.pad`."""
    return functools.partial(tune_loops, target=target) if options.tuning else None


def shard_counts(arrays: Sequence[Array]) -> list[Shape]:
    """For each axis of each array, into how many blocks it is cut."""
    return [
        tuple(sharding.shard_counts(x.ndim)) if (sharding := sharding_on_mesh(x)) else (1,) * x.ndim
        for x in arrays
    ]
