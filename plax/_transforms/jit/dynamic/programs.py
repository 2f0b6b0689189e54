"""The few padded programs of one function, which many sizes share."""

import threading
import typing
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lowering.runtime.client import Device
from lowering.runtime.mesh import Mesh
from plax._core.array import Array, from_fixed
from plax._core.buffers import common_device_or_mesh
from plax._core.program import Program, program_for
from plax._core.program_mesh import mesh_for, sharding_on_mesh
from plax._transforms.jit.dynamic.buckets import Buckets
from plax._transforms.jit.dynamic.padded_program import PaddedProgram
from plax._transforms.jit.dynamic.remarks import refusal, remark_on
from txpr.axes import CannotPadError
from txpr.memory import collector_paused
from txpr.passes.pad.padder import PaddedTape, Padding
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
        self._padding = Padding(buckets.for_sizes)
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
        pad: Callable[[Padding, list[Shape]], PaddedTape],
    ) -> Found:
        """As `exact`, by way of the tape that `pad` makes, given the operands' `shard_counts`."""
        if (mesh := mesh_for(tape, where)) and len(mesh.local_devices) < mesh.size:
            return self.exact(tape, operands, where, donated, "the mesh spans several processes")
        with self._lock, collector_paused():
            try:
                padded = pad(self._padding, shard_counts(operands))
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
            return Found(program, True, remark_on(tape, known, self._padded), padded.is_first)

    def _add(self, program: Program) -> bool:
        """Note `program`, and say whether it is new."""
        is_new = program not in self._known
        self._known.add(program)
        return is_new


def shard_counts(arrays: Sequence[Array]) -> list[Shape]:
    """For each axis of each array, into how many blocks it is cut."""
    return [
        tuple(sharding.shard_counts(x.ndim)) if (sharding := sharding_on_mesh(x)) else (1,) * x.ndim
        for x in arrays
    ]
