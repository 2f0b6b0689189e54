"""Keeping XLA from fusing across a value."""

import math

from lowering.emit.emitter import Emitter, Ssa, lowering_rule, types_of
from lowering.emit.syntax import commas, row_major
from lowering.legalize.overlaps import through_a_call
from lowering.runtime.compile.options import SMALL_LOOP_BYTES
from txpr.tape import Op
from txpr.types import ArrayType

# Up to this many elements, storing a result takes about as long as a short formula for it.
_FEW = 256


def is_worth_a_kernel(emitter: Emitter, type: ArrayType) -> bool:
    """Whether to put a barrier after a formula of a hundred operations that gives this `type`.

    XLA's CPU backend would copy the formula into every kernel that reads its result, and a
    sampler's loop would take several times as long to compile.
    """
    return emitter.unit.platform == "cpu" and not emitter.is_automatic and type.size <= _FEW


def in_row_major_order(emitter: Emitter, x: Ssa) -> Ssa:
    """`x`, constrained to lie in memory with its last axis varying fastest."""
    order = row_major([x.type])
    return emitter.define(
        f"stablehlo.custom_call @LayoutConstraint({x}) "
        f"{{operand_layouts = {order}, result_layouts = {order}}} "
        f": ({x.mlir_type}) -> {x.mlir_type}",
        x.type,
    )


def _may_be_in_a_small_loop(emitter: Emitter, x: Ssa) -> bool:
    """Whether `x` may be in a loop that XLA's CPU backend compiles to one kernel.

    Before jaxlib 0.12, a barrier in such a loop is an error.
    """
    unit = emitter.unit
    # Each device may have only its share of the array.
    is_small = x.type.nbytes <= SMALL_LOOP_BYTES * math.prod(emitter.automatic_sizes)
    return unit.platform == "cpu" and unit.open_loops > 0 and is_small


def behind_a_barrier(emitter: Emitter, x: Ssa) -> Ssa:
    """`x`, such that XLA fuses nothing that makes it with anything that uses it."""
    if _may_be_in_a_small_loop(emitter, x):
        return emitter.expand(lambda x: [through_a_call(x)], x)[0]
    return emitter.same("optimization_barrier", x)


@lowering_rule("barrier")
def _barrier(emitter: Emitter, op: Op, x: Ssa) -> Ssa:
    return behind_a_barrier(emitter, x)


@lowering_rule("store")
def _store(emitter: Emitter, op: Op, x: Ssa, *earlier: Ssa) -> Ssa:
    if _may_be_in_a_small_loop(emitter, x):
        return x
    if x.type.ndim > 1 and not emitter.is_automatic:
        # Free to choose the layout, XLA would put a transposition off until after the barrier.
        x = in_row_major_order(emitter, x)
    held = [x, *earlier]
    text = f"stablehlo.optimization_barrier {commas(held)} : {types_of(held)}"
    return emitter.define_all(text, [y.type for y in held])[0]
