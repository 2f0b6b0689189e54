"""Calling plax's own kernels."""

import itertools
from collections.abc import Mapping, Sequence

from lowering.emit.emitter import Emitter, Place, Ssa, lowering_rule, types_of
from lowering.emit.rows import Row, row_of
from lowering.emit.syntax import array_attribute, commas, ints, row_major, tensor
from lowering.kernels.library import call_target, has_kernels
from lowering.kernels.plan import plan_for
from lowering.kernels.slab import OUTSIDE, Slab
from lowering.legalize.algebra import as_written
from lowering.runtime.processes import process_count
from txpr.cost import total_flops
from txpr.mesh import size_of
from txpr.primitives.dot import Pairs
from txpr.tape import Op
from txpr.types import DTYPES, ArrayType

_ADDRESS = ArrayType((), DTYPES["u64"])
# A shorter program is done about as soon as another thread could have started it.
_MIN_ASYNCHRONOUS_FLOPS = 2**24


class _InSlab(Ssa):
    """An array that XLA does not know."""

    __slots__ = ("offset",)

    def __init__(self, type: ArrayType, offset: int) -> None:
        super().__init__("", type)
        self.offset = offset


def can_run_kernels(emitter: Emitter) -> bool:
    # XLA's partitioner would gather the operands of a call that it cannot see into.
    return emitter.unit.platform == "cpu" and not emitter.is_automatic and has_kernels()


def in_slab(emitter: Emitter, slab: Slab, inputs: Sequence[Ssa]) -> list[Ssa]:
    """Write the slab's tape. Its address passes from kernel to kernel, which puts them in order."""
    (emitter.slab,) = _call(
        emitter, "take_slab", [], [_ADDRESS], {"plan": [slab.size]}, has_effect=True
    )
    outputs = emitter.tape(slab.tape, inputs)
    _call(emitter, "return_slab", [emitter.slab], [], {"plan": [0]}, has_effect=True)
    return outputs


@lowering_rule("kernel")
def _kernel(
    emitter: Emitter,
    op: Op,
    *operands: Ssa,
    name: str,
    overwrites: Pairs,
    offsets: Sequence[int] = (),
) -> list[Ssa]:
    plan = plan_for(name, op.body) if can_run_kernels(emitter) else None
    if plan is None:
        return emitter.tape(as_written(op.body), operands)
    types = [x.type for x in op.results]
    emitter.unit.kernel_flops += total_flops(op.body)
    emitter.unit.kernel_bytes += sum(x.type.nbytes for x in (*op.operands, *op.results))
    if plan.workspace_bytes:
        types.append(ArrayType((plan.workspace_bytes,), DTYPES["u8"]))
    aliases, places = {}, [emitter.places.get(x) for x in op.results]
    for i, j in zip(*overwrites, strict=True):
        is_placed = places[j] or (offsets and offsets[j] != OUTSIDE)
        if (
            not is_placed
            and not isinstance(operands[i], _InSlab | Row)
            and i in plan.overwritable.get(j, ())
        ):
            # The two must have one shape. XLA would copy an operand that is reshaped to fit.
            aliases[i], types[j] = j, operands[i].type
    if offsets or any(places) or any(isinstance(x, Row) for x in operands):
        call = _PlacedCall(emitter, operands, places)
        results = call.emit(name, plan.words, types, aliases, offsets)
    else:
        results = _call(emitter, name, operands, types, {"plan": plan.words}, aliases)
    pairs = zip(results, op.results, strict=False)
    return [x if x.type == y.type else emitter.op("reshape", [x], y.type) for x, y in pairs]


class _PlacedCall:
    """The call of a kernel whose arrays are not all XLA's own, whole.

    Its first operand is the slab's address, or in a loop the step whose rows it reads and writes.
    """

    def __init__(
        self, emitter: Emitter, operands: Sequence[Ssa], places: Sequence[Place | None]
    ) -> None:
        self._emitter, self._given, self._places = emitter, operands, places
        self._operands: list[Ssa] = []
        self._types: list[ArrayType] = []
        self._aliases: dict[int, int] = {}

    def emit(
        self,
        name: str,
        plan: Sequence[int],
        types: Sequence[ArrayType],
        aliases: Mapping[int, int],
        offsets: Sequence[int],
    ) -> list[Ssa]:
        emitter = self._emitter
        places = [*self._places, None][: len(types)]
        steps = [x.step for x in places if x] + [
            x.place.step for x in self._given if isinstance(x, Row)
        ]
        first = emitter.slab if offsets else steps[0]
        assert first is not None
        self._operands.append(first)
        if offsets:
            self._result_over(first)

        reads = [self._read(x, first) for x in self._given]
        writes = []
        for type, place, offset in zip(
            types, places, offsets or [OUTSIDE] * len(types), strict=True
        ):
            if offset != OUTSIDE:
                writes.append((~offset, 0))
            elif place is not None:
                self._operands.append(place.stack)
                writes.append((self._result_over(place.stack), type.nbytes))
            else:
                self._types.append(type)
                writes.append((len(self._types) - 1, 0))
        self._aliases.update((reads[i][0], writes[j][0]) for i, j in aliases.items())
        count = len(self._operands)
        positions = reads + [(i + count if i >= 0 else i, row_bytes) for i, row_bytes in writes]
        attributes = {"plan": plan, "positions": list(itertools.chain(*positions))}
        made = _call(emitter, name, self._operands, self._types, attributes, self._aliases)
        if offsets:
            emitter.slab = made[0]
        return [
            _InSlab(type, ~i)
            if i < 0
            else row_of(emitter, place._replace(stack=made[i]), type)
            if place
            else made[i]
            for (i, _), type, place in zip(writes, types, places, strict=True)
        ]

    def _read(self, x: Ssa, step: Ssa) -> tuple[int, int]:
        """A `Position` of native/call.h."""
        if isinstance(x, _InSlab):
            return ~x.offset, 0
        if isinstance(x, Row) and x.place.step is step:
            self._operands.append(x.place.stack)
            return len(self._operands) - 1, x.type.nbytes
        self._operands.append(x)
        return len(self._operands) - 1, 0

    def _result_over(self, last_operand: Ssa) -> int:
        self._aliases[len(self._operands) - 1] = len(self._types)
        self._types.append(last_operand.type)
        return len(self._types) - 1


def keep_asynchronous(emitter: Emitter) -> None:
    """Make sure that a long program of kernels does not run on the caller's thread.

    XLA does that below 1,000 FLOPs, and counts none for a kernel. The call would then block, and
    ignore Ctrl-C. A small FFT of nothing has enough, and is the one such operation that compiles
    no code.
    """
    if emitter.unit.kernel_flops >= _MIN_ASYNCHRONOUS_FLOPS and can_run_kernels(emitter):
        x = unwritten(emitter, ArrayType((64,), DTYPES["c64"]))
        y = emitter.op("fft", [x], x.type, ", type = FFT, length = [64]")
        _call(emitter, "unwritten", [y], [], {"plan": [0]}, has_effect=True)


def unwritten(emitter: Emitter, type: ArrayType) -> Ssa:
    """An array that holds whatever its memory did. The number keeps XLA from merging two."""
    return _call(emitter, "unwritten", [], [type], {"plan": [next(emitter.unit.numbers)]})[0]


def _call(
    emitter: Emitter,
    name: str,
    operands: Sequence[Ssa],
    types: Sequence[ArrayType],
    attributes: Mapping[str, Sequence[int]],
    aliases: Mapping[int, int] | None = None,
    has_effect: bool = False,
) -> list[Ssa]:
    """`aliases` gives, for an operand, the result that takes its memory."""
    pairs = (
        f"#stablehlo.output_operand_alias<output_tuple_indices = {ints([j] if types[1:] else [])}, "
        f"operand_index = {i}, operand_tuple_indices = []>"
        for i, j in (aliases or {}).items()
    )
    if (devices := size_of(emitter.unit.mesh) // process_count()) > 1:
        # `Call` finds an attribute by its place in the order of their names.
        attributes = {"positions": [], **attributes, "sharers": [devices]}
    config = commas(array_attribute(key, numbers) for key, numbers in attributes.items())
    return emitter.define_all(
        f"stablehlo.custom_call @{call_target(name)}({commas(operands)}) "
        f"{{api_version = 4 : i32, backend_config = {{{config}}}, "
        f"has_side_effect = {str(has_effect).lower()}, "
        f"operand_layouts = {row_major([x.type for x in operands])}, "
        f"output_operand_aliases = [{commas(pairs)}], "
        f"result_layouts = {row_major(types)}}} "
        f": ({types_of(operands)}) -> ({commas(map(tensor, types))})",
        types,
    )
