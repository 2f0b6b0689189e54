"""The rows that the steps of a `scan` read and write. A kernel does so in the stack itself."""

from lowering.emit.emitter import Emitter, Place, Ssa
from lowering.emit.syntax import ints
from txpr.types import I32, ArrayType


class Row(Ssa):
    """A slice of a stack, which XLA drops if only kernels read it."""

    __slots__ = ("place",)

    def __init__(self, sliced: Ssa, place: Place) -> None:
        super().__init__(sliced.name, sliced.type)
        self.origin, self.place = sliced.origin, place


def _starts(emitter: Emitter, place: Place) -> list[Ssa]:
    return [place.step, *[emitter.filled(place.step.type, 0)] * (place.stack.type.ndim - 1)]


def row_of(emitter: Emitter, place: Place, type: ArrayType) -> Ssa:
    """The row at `place`, in the shape of `type`."""
    one = place.stack.type.with_shape((1, *place.stack.type.shape[1:]))
    operands = [place.stack, *_starts(emitter, place)]
    sliced = emitter.op("dynamic_slice", operands, one, f", sizes = {ints(one.shape)}")
    row = emitter.op("reshape", [sliced], type)
    return Row(row, place) if place.step.type.dtype == I32 else row


def with_row(emitter: Emitter, place: Place, row: Ssa) -> Ssa:
    """The stack, with `row` at this `place`."""
    stack = place.stack.type
    update = emitter.op("reshape", [row], stack.with_shape((1, *stack.shape[1:])))
    return emitter.op(
        "dynamic_update_slice", [place.stack, update, *_starts(emitter, place)], stack
    )
