"""Calling one of plax's own kernels."""

from lowering.emit.emitter import Emitter, Ssa, lowering_rule, types_of
from lowering.emit.syntax import array_attribute, commas, ints, row_major, tensor
from lowering.kernels.library import call_target, has_kernels
from lowering.kernels.plan import plan_for
from lowering.legalize.algebra import as_written
from txpr.primitives.dot import Pairs
from txpr.tape import Op
from txpr.types import DTYPES, ArrayType


@lowering_rule("kernel")
def _kernel(emitter: Emitter, op: Op, *operands: Ssa, name: str, overwrites: Pairs) -> list[Ssa]:
    # XLA's partitioner would gather the operands of a call that it cannot see into.
    can_run = emitter.unit.platform == "cpu" and not emitter.is_automatic and has_kernels()
    plan = plan_for(name, op.body) if can_run else None
    if plan is None:
        return emitter.tape(as_written(op.body), operands)
    types = [x.type for x in op.results]
    if plan.workspace_bytes:
        types.append(ArrayType((plan.workspace_bytes,), DTYPES["u8"]))
    arrays, aliases = list(operands), []
    for i, j in zip(*overwrites, strict=True):
        if i in plan.overwritable.get(j, ()):
            arrays[i] = emitter.op(
                "reshape", [arrays[i]], arrays[i].type.with_shape(types[j].shape)
            )
            place = ints([j] if len(types) > 1 else [])
            aliases.append(
                f"#stablehlo.output_operand_alias<output_tuple_indices = {place}, "
                f"operand_index = {i}, operand_tuple_indices = []>"
            )
    results = emitter.define_all(
        f"stablehlo.custom_call @{call_target(name)}({commas(arrays)}) "
        f"{{api_version = 4 : i32, backend_config = {{{array_attribute('plan', plan.words)}}}, "
        f"operand_layouts = {row_major([x.type for x in arrays])}, "
        f"output_operand_aliases = [{commas(aliases)}], "
        f"result_layouts = {row_major(types)}}} "
        f": ({types_of(arrays)}) -> ({commas(map(tensor, types))})",
        types,
    )
    return results[: len(op.results)]
