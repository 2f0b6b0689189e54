"""The custom call of a native kernel, with its arrays wherever they lie."""

import itertools
from collections.abc import Mapping, Sequence

from lowering.emit.emitter import Emitter, Place, Ssa, types_of
from lowering.emit.rows import Row, row_of
from lowering.emit.syntax import array_attribute, commas, output_aliases, row_major, tensor
from lowering.kernels.library import call_target
from lowering.kernels.slab import OUTSIDE
from lowering.runtime.processes import process_count
from txpr.mesh import size_of
from txpr.types import ArrayType


class InSlab(Ssa):
    """An array that XLA does not know."""

    __slots__ = ("offset",)

    def __init__(self, type: ArrayType, offset: int) -> None:
        super().__init__("", type)
        self.offset = offset


def native_call(
    emitter: Emitter,
    name: str,
    operands: Sequence[Ssa],
    types: Sequence[ArrayType],
    attributes: Mapping[str, Sequence[int]],
    aliases: Mapping[int, int] | None = None,
    has_effect: bool = False,
) -> list[Ssa]:
    """`aliases` gives, for an operand, the result that takes its memory."""
    if (devices := size_of(emitter.unit.mesh) // process_count()) > 1:
        # `Call` finds an attribute by its place in the order of their names.
        attributes = {"positions": [], **attributes, "sharers": [devices]}
    config = commas(array_attribute(key, numbers) for key, numbers in attributes.items())
    return emitter.define_all(
        f"stablehlo.custom_call @{call_target(name)}({commas(operands)}) "
        f"{{api_version = 4 : i32, backend_config = {{{config}}}, "
        f"has_side_effect = {str(has_effect).lower()}, "
        f"operand_layouts = {row_major([x.type for x in operands])}, "
        f"{output_aliases((aliases or {}).items(), len(types))}, "
        f"result_layouts = {row_major(types)}}} "
        f": ({types_of(operands)}) -> ({commas(map(tensor, types))})",
        types,
    )


class PlacedCall:
    """The call of a kernel whose arrays are not all XLA's own, whole.

    Its `first` operand is the slab's address, or in a loop the step whose rows it reads and writes.
    Say where each operand is, then where each result goes, and then `emit`.
    """

    def __init__(self, emitter: Emitter, first: Ssa) -> None:
        self._emitter, self._first = emitter, first
        self._operands, self._types = [first], list[ArrayType]()
        self._aliases: dict[int, int] = {}
        # For each array, a `Position` of native/call.h. A result's place counts from the first.
        self._reads: list[tuple[int, int]] = []
        self._writes: list[tuple[int, int]] = []
        self._results: list[tuple[ArrayType, Place | None]] = []
        if first is emitter.slab:
            self._result_over_last_operand()

    def read(self, x: Ssa) -> None:
        if isinstance(x, InSlab):
            self._reads.append((~x.offset, 0))
        elif isinstance(x, Row) and x.place.step is self._first:
            self._reads.append((len(self._operands), x.type.nbytes))
            self._operands.append(x.place.stack)
        else:
            self._reads.append((len(self._operands), 0))
            self._operands.append(x)

    def write(self, type: ArrayType, place: Place | None, offset: int) -> None:
        self._results.append((type, place))
        if offset != OUTSIDE:
            self._writes.append((~offset, 0))
        elif place is not None:
            self._writes.append((len(self._types), type.nbytes))
            self._operands.append(place.stack)
            self._result_over_last_operand()
        else:
            self._writes.append((len(self._types), 0))
            self._types.append(type)

    def _result_over_last_operand(self) -> None:
        self._aliases[len(self._operands) - 1] = len(self._types)
        self._types.append(self._operands[-1].type)

    def emit(self, name: str, plan: Sequence[int], aliases: Mapping[int, int]) -> list[Ssa]:
        emitter, count = self._emitter, len(self._operands)
        self._aliases.update((self._reads[i][0], self._writes[j][0]) for i, j in aliases.items())
        writes = [(i + count if i >= 0 else i, row_bytes) for i, row_bytes in self._writes]
        attributes = {"plan": plan, "positions": list(itertools.chain(*self._reads, *writes))}
        made = native_call(emitter, name, self._operands, self._types, attributes, self._aliases)
        if self._first is emitter.slab:
            emitter.slab = made[0]

        def result(i: int, type: ArrayType, place: Place | None) -> Ssa:
            if i < 0:
                return InSlab(type, ~i)
            return row_of(emitter, place._replace(stack=made[i]), type) if place else made[i]

        return [result(i, *rest) for (i, _), rest in zip(self._writes, self._results, strict=True)]
