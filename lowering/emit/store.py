"""Values that tuning wants in memory."""

from lowering.emit.emitter import Emitter, Ssa, spelling, types_of
from lowering.emit.syntax import commas, ints
from txpr.tape import Op


@spelling("store")
def _store(emitter: Emitter, op: Op, x: Ssa, *earlier: Ssa) -> Ssa:
    if x.type.ndim > 1 and not emitter.unit.is_partitioned:
        # Free to choose the layout, XLA would put a transposition off until after the barrier.
        order = f"[dense<{ints(range(x.type.ndim)[::-1])}> : tensor<{x.type.ndim}xindex>]"
        x = emitter.define(
            f"stablehlo.custom_call @LayoutConstraint({x}) "
            f"{{operand_layouts = {order}, result_layouts = {order}}} "
            f": ({x.spelled_type}) -> {x.spelled_type}",
            x.type,
        )
    held = [x, *earlier]
    text = f"stablehlo.optimization_barrier {commas(held)} : {types_of(held)}"
    return emitter.define_all(text, [y.type for y in held])[0]
