"""Running the program of a bucket on arrays of their true shapes."""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from lowering.runtime.compile.options import UserOptions
from lowering.runtime.mesh import Mesh
from lowering.runtime.partition_spec import spec_of
from lowering.runtime.sharding import NamedSharding, Placement
from plax._core.array import (
    Array,
    ResultKind,
    from_buffer,
    from_fixed,
    from_host,
    is_only_on_device,
    placement_of,
)
from plax._core.buffers import peek, to_buffer
from plax._core.program import Program
from txpr.padding import cropped, extended
from txpr.tape import Tape
from txpr.types import ArrayType, Shape
from txpr.values import Constant

# Constants on their devices. Each tape has its own copy of one, and equal copies are sent once.
_sent: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


class PaddedProgram:
    """Stands for the `Program` of `tape`, and runs the `shared` one of its padded form.

    It pads and crops on the host, as doing so on a device would need a program for each size.
    """

    def __init__(
        self, tape: Tape, padded: Tape, extras: Sequence[Constant], shared: Program
    ) -> None:
        self._shared = shared
        self._padded_inputs = _differing(padded.input_types, tape.input_types)
        self._cropped_outputs = _differing(tape.output_types, padded.output_types)
        self._extras: list[Array] = []
        # The memory of those that no earlier program had.
        self.nbytes = 0
        for position, constant in enumerate(extras, len(tape.inputs)):
            where = shared.device_or_mesh
            placement = shared.input_shardings[position] if isinstance(where, Mesh) else where
            self._extras.append(self._send(constant, padded.inputs[position].type, placement))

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
        for position, shape in self._cropped_outputs:
            placements[position] = _fitted(placements[position], shape)
        return placements

    def run(self, arguments: Sequence[Array], kinds: Sequence[ResultKind]) -> list[Array]:
        """As `Program.run`. It waits for the results whose shape varies."""
        operands = [*arguments, *self._extras]
        for position, shape in self._padded_inputs:
            x = operands[position]
            operands[position] = from_host(extended(peek(x), shape), False, placement_of(x))
        results = self._shared.run(operands, kinds)
        if given_up := [i for i, _ in self._padded_inputs if i in self._shared.donated]:
            self._shared.mark_donated([arguments[i] for i in given_up])
        for position, shape in self._cropped_outputs:
            x = results[position]
            placement = (own := placement_of(x)) and _fitted(own, shape)
            results[position] = from_host(cropped(peek(x), shape).copy(), x.weak_type, placement)
        return results


def _differing(types: Sequence[ArrayType], others: Sequence[ArrayType]) -> list[tuple[int, Shape]]:
    """The position and the shape of each of the `types` that differs from the other one there."""
    pairs = enumerate(zip(types, others, strict=False))
    return [(position, own.shape) for position, (own, other) in pairs if own.shape != other.shape]


def _fitted(placement: Placement, shape: Shape) -> Placement:
    """`placement`, which no longer shards the axes of `shape` that it does not divide."""
    if not isinstance(placement, NamedSharding):
        return placement
    counts = placement.shard_counts(len(shape))
    triples = zip(placement.dims, shape, counts, strict=False)
    dims = tuple(() if size % count else names for names, size, count in triples)
    if dims == placement.dims:
        return placement
    return NamedSharding(placement.mesh, spec_of(dims, placement.spec.marks))
