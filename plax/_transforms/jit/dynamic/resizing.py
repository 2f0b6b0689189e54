"""Padding the arguments of a call, and cropping its results.

The host does that, as a device needs a program for each size. But an accelerator gets one as soon
as the round trips of an array have cost as much as compiling it will.
"""

import weakref

from lowering.runtime import buffers
from lowering.runtime.client import Device
from lowering.runtime.partition_spec import spec_of
from lowering.runtime.sharding import NamedSharding, Placement
from plax._core.array import Array, from_buffer, from_host, is_only_on_device, placement_of
from plax._core.buffers import peek
from plax._core.eager import in_xla
from plax._core.program import Program
from plax._core.program_mesh import first_device
from plax._core.transfer_guard import is_guarded
from txpr.builder import build
from txpr.padding import cropped, extended, resized
from txpr.tape import Tape
from txpr.types import SUB_BYTE, ArrayType, NDArray, Shape

# Rough costs on an accelerator, each as the bytes that go to the host and back in that time.
_COST_OF_WAITING = 2**19
_COST_OF_COMPILING = 2**27
# Up to this size, making a buffer on the CPU costs more than filling it.
_MAX_REUSED_BYTES = 2**16

# A buffer as an array, with its memory, in a list from which one run at a time takes it.
_Spare = list[tuple[Array, NDArray]]
# Those that a run has taken, each with the list to which it goes back once the run has ended.
Loans = list[tuple[_Spare, tuple[Array, NDArray]]]
# For the small inputs of each program, by their positions.
_spares: weakref.WeakKeyDictionary[Program, dict[int, _Spare]] = weakref.WeakKeyDictionary()


class _Resizer:
    """Gives the array at `position`, in the calls of one size, the shape of `type`."""

    def __init__(self, position: int, type: ArrayType, program: Program) -> None:
        self.position, self.type = position, type.plain
        self._is_on_accelerator = first_device(program.device_or_mesh).platform != "cpu"
        self._spent = 0
        self._tape: Tape | None = None

    def _on_device(self, x: Array) -> Array | None:
        """`x` resized by its one accelerator, if it is on one and that pays by now."""
        if not is_only_on_device(x) or not isinstance(x.device, Device):
            return None
        self._spent += _COST_OF_WAITING + x.nbytes
        if self._spent < _COST_OF_COMPILING and not is_guarded():
            return None
        if self._tape is None:
            self._tape = build("resize", [x.type], lambda y: [resized(y, self.type.shape)])
        return in_xla(self._tape, [x], x.device if placement_of(x) else None, (x.weak_type,))[0]


class Extender(_Resizer):
    """Pads an argument of `program`. A small one goes into a buffer that all sizes reuse."""

    def __init__(self, position: int, type: ArrayType, program: Program) -> None:
        super().__init__(position, type, program)
        where = program.device_or_mesh
        # The CPU device whose program only reads the argument, and so can do that in our memory.
        self._reader: Device | None = None
        self._spare: _Spare = []
        is_only_read = position not in program.donated
        if is_only_read and isinstance(where, Device) and not self._is_on_accelerator:
            if type.nbytes > _MAX_REUSED_BYTES:
                self._reader = where
            elif type.nbytes and type.dtype not in SUB_BYTE:  # which XLA packs
                self._spare = _spare_for(program, position, self.type, where)

    def __call__(self, x: Array, loans: Loans) -> Array:
        if self._is_on_accelerator and (result := self._on_device(x)) is not None:
            return result
        real = peek(x)
        try:
            array, memory = spare = self._spare.pop()
        except IndexError:
            whole = extended(real, self.type.shape)
            if self._reader is None:
                return from_host(whole, False, placement_of(x))
            return from_buffer(buffers.adopt(whole, self._reader), self.type, False, self._reader)
        loans.append((self._spare, spare))
        cropped(memory, real.shape)[...] = real  # the rest is left from other calls
        return array


def _spare_for(program: Program, position: int, type: ArrayType, device: Device) -> _Spare:
    spares = _spares.setdefault(program, {})
    if position not in spares:
        buffer, memory = buffers.writable_buffer(type, device)
        spares[position] = [(from_buffer(buffer, type, False, device), memory)]
    return spares[position]


class Cropper(_Resizer):
    """Crops a result, for which the host has to wait."""

    def __call__(self, x: Array) -> Array:
        if self._is_on_accelerator and (result := self._on_device(x)) is not None:
            return result
        part = cropped(whole := peek(x), self.type.shape)
        if 2 * part.size < whole.size:  # a view would keep too much alive
            part = part.copy()
        return from_host(part, x.weak_type, (own := placement_of(x)) and fitted(own, part.shape))


def fitted(placement: Placement, shape: Shape) -> Placement:
    """`placement`, which no longer shards the axes of `shape` that it does not divide."""
    if not isinstance(placement, NamedSharding):
        return placement
    counts = placement.shard_counts(len(shape))
    triples = zip(placement.dims, shape, counts, strict=False)
    dims = tuple(() if size % count else names for names, size, count in triples)
    if dims == placement.dims:
        return placement
    return NamedSharding(placement.mesh, spec_of(dims, placement.spec.marks))
