"""Calling plax's own kernels."""

from collections.abc import Mapping, Sequence

from lowering.emit.emitter import Emitter, Ssa, lowering_rule, types_of
from lowering.emit.syntax import array_attribute, commas, ints, row_major, tensor
from lowering.kernels.library import call_target, has_kernels
from lowering.kernels.plan import plan_for
from lowering.kernels.slab import OUTSIDE, Slab
from lowering.legalize.algebra import as_written
from txpr.primitives.dot import Pairs
from txpr.tape import Op
from txpr.types import DTYPES, ArrayType

_ADDRESS = ArrayType((), DTYPES["u64"])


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
    if plan.workspace_bytes:
        types.append(ArrayType((plan.workspace_bytes,), DTYPES["u8"]))
    aliases = {}
    for i, j in zip(*overwrites, strict=True):
        is_known = not isinstance(operands[i], _InSlab) and (not offsets or offsets[j] == OUTSIDE)
        if is_known and i in plan.overwritable.get(j, ()):
            # The two must have one shape. XLA would copy an operand that is reshaped to fit.
            aliases[i], types[j] = j, operands[i].type
    if offsets:
        results = _call_in_slab(emitter, name, operands, types, plan.words, aliases, offsets)
    else:
        results = _call(emitter, name, operands, types, {"plan": plan.words}, aliases)
    pairs = zip(results, op.results, strict=False)
    return [x if x.type == y.type else emitter.op("reshape", [x], y.type) for x, y in pairs]


def _call_in_slab(
    emitter: Emitter,
    name: str,
    operands: Sequence[Ssa],
    types: Sequence[ArrayType],
    plan: Sequence[int],
    aliases: Mapping[int, int],
    offsets: Sequence[int],
) -> list[Ssa]:
    """XLA is given the slab's address, and then the arrays that are outside it."""
    assert emitter.slab is not None
    known_operands = [i for i, x in enumerate(operands) if not isinstance(x, _InSlab)]
    known_results = [j for j, offset in enumerate(offsets) if offset == OUTSIDE]
    positions = [x.offset if isinstance(x, _InSlab) else OUTSIDE for x in operands] + list(offsets)
    renumbered = {
        1 + known_operands.index(i): 1 + known_results.index(j) for i, j in aliases.items()
    }
    emitter.slab, *results = _call(
        emitter,
        name,
        [emitter.slab, *(operands[i] for i in known_operands)],
        [_ADDRESS, *(types[j] for j in known_results)],
        {"plan": plan, "positions": _numbered(positions, len(operands))},
        {0: 0, **renumbered},
    )
    known = dict(zip(known_results, results, strict=True))
    return [known.get(j) or _InSlab(type, offsets[j]) for j, type in enumerate(types)]


def _numbered(offsets: Sequence[int], operand_count: int) -> list[int]:
    """For `Call::array`: the complement of each offset, or the array's place among XLA's."""
    positions, place = [], 0
    for i, offset in enumerate(offsets):
        if i == operand_count:  # the address is the first result too
            place += 1
        if offset == OUTSIDE:
            place += 1
        positions.append(place if offset == OUTSIDE else ~offset)
    return positions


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
