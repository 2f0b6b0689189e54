"""Running the program of a bucket on arrays of their true shapes."""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from lowering.runtime.compile.options import UserOptions
from lowering.runtime.mesh import Mesh
from lowering.runtime.sharding import Placement
from plax._core.array import (
    Array,
    ResultKind,
    from_buffer,
    from_fixed,
    from_host,
    is_only_on_device,
)
from plax._core.buffers import peek, to_buffer
from plax._core.program import Program
from plax._transforms.jit.dynamic.resizing import Cropper, Extender, Loans, fitted
from txpr.padding import extended
from txpr.passes.pad.padder import PaddedTape
from txpr.primitive import Types
from txpr.tape import Tape
from txpr.types import ArrayType
from txpr.values import Constant

# Constants on their devices. Each tape has its own copy of one, and equal copies are sent once.
_sent: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


class PaddedProgram:
    """Stands for the `Program` of `tape`, and runs the `shared` one of its `padded` form.

    Attributes:
        tape: The one that `shared` was lowered from.
        handles: Those of its callbacks.
        nbytes: The memory of the constants that no earlier program had.
    """

    def __init__(self, tape: Tape, padded: PaddedTape, shared: Program) -> None:
        self._shared, self.tape = shared, shared.tape
        self.handles, self.nbytes = padded.handles, 0
        where, types = shared.device_or_mesh, padded.tape.input_types
        self._extenders = [Extender(*x, shared) for x in _differing(types, tape.input_types)]
        self._given_up = [x.position for x in self._extenders if x.position in shared.donated]
        outputs = _differing(tape.output_types, padded.tape.output_types)
        self._croppers = [Cropper(*x, shared) for x in outputs]
        self._extras = [
            self._send(x, types[i], shared.input_shardings[i] if isinstance(where, Mesh) else where)
            for i, x in enumerate(padded.extras, len(tape.inputs))
        ]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shared, name)

    def _send(self, constant: Constant, type: ArrayType, placement: Placement) -> Array:
        x = from_fixed(constant)
        # To compare the elements of one that is on a device would cost more than it saves.
        key = object() if is_only_on_device(x) else (constant.key, type, placement)
        if (sent := _sent.get(key)) is None:
            whole = x if x.shape == type.shape else from_host(extended(peek(x), type.shape))
            buffer = to_buffer(whole, placement)
            sent = _sent[key] = from_buffer(buffer, type, False, placement)
            self.nbytes += 0 if is_only_on_device(whole) else type.nbytes
        return sent

    def with_options(self, user_options: UserOptions) -> "PaddedProgram":
        other = object.__new__(PaddedProgram)
        vars(other).update(vars(self), _shared=self._shared.with_options(user_options))
        return other

    @property
    def result_placements(self) -> list[Placement]:
        placements = self._shared.result_placements
        for x in self._croppers:
            placements[x.position] = fitted(placements[x.position], x.type.shape)
        return placements

    def run(self, arguments: Sequence[Array], kinds: Sequence[ResultKind]) -> list[Array]:
        """As `Program.run`, but it may wait for the arrays whose shape varies."""
        operands = [*arguments, *self._extras]
        loans: Loans = []
        for extend in self._extenders:
            operands[extend.position] = extend(operands[extend.position], loans)
        results = self._shared.run(operands, kinds)
        if self._given_up:
            self._shared.mark_donated([arguments[i] for i in self._given_up])
        for crop in self._croppers:
            results[crop.position] = crop(results[crop.position])
        # A run that goes on in the background keeps what it has taken, and later ones do without.
        if loans and (self._croppers or not results or results[0].is_ready()):
            for spare, taken in loans:
                spare.append(taken)
        return results


def _differing(types: Types, others: Types) -> list[tuple[int, ArrayType]]:
    """Each of the `types` whose shape is not that of the other one there, after its position."""
    pairs = enumerate(zip(types, others, strict=False))
    return [(position, own) for position, (own, other) in pairs if own.shape != other.shape]
