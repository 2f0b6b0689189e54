"""Operations that call back to their NumPy rule. A token passed along orders the effects."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from lowering.emit.emitter import (
    ANY_PLATFORM,
    TOKEN,
    Emitter,
    Ssa,
    declared,
    lowering_rule,
    types_of,
)
from lowering.emit.regions import one_of
from lowering.emit.syntax import commas, names, row_major, sharding_attribute, tensor
from lowering.errors import PlatformError
from lowering.runtime.callbacks import Callback
from txpr.builder import bind
from txpr.primitives.regions.lanes import row
from txpr.sharding import names_of
from txpr.tape import Op
from txpr.types import I32, ArrayType
from txpr.values import Literal, Value

_TARGETS = {"cpu": "cpu", "cuda": "gpu", "rocm": "gpu", ANY_PLATFORM: "cpu"}


@lowering_rule("print", "debug_callback", "pure_callback", "io_callback")
def call_back(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> list[Ssa]:
    """Write a custom call that runs the NumPy rule of `op` in Python."""
    unit = emitter.unit
    if unit.platform not in _TARGETS:
        raise PlatformError(
            f"{op.name}: a compiled program cannot call back to Python on {unit.platform}.\n"
            "Return the values, and use them outside the jitted function."
        )
    if unit.is_partitioned and 0 < len(emitter.manual) < len(unit.mesh):
        return _with_all_axes_manual(emitter, op, operands)
    unit.callbacks.append(Callback.of(op))
    token = emitter.token if op.has_effects else []
    arguments, types = [*token, *operands], [*[TOKEN] * len(token), *(x.type for x in op.results)]
    where = ""
    if unit.is_partitioned:
        entries = (
            [sharding_attribute((), x.ndim if x else 0).replace("@mesh", "@each") for x in types]
            if emitter.manual
            else ["<@first, []>"]
        )
        where = f"sdy.sharding = #sdy.sharding_per_value<[{commas(entries)}]>, "
    results = emitter.define_all(
        f"stablehlo.custom_call @xla_ffi_python_{_TARGETS[unit.platform]}_callback"
        f"({commas(arguments)}) {{{where}api_version = 4 : i32, "
        f"has_side_effect = {str(op.has_effects).lower()}, "
        f"backend_config = {{index = {len(unit.callbacks) - 1} : ui64}}, "
        # Python is shown the memory as it is, and a GPU would otherwise choose its layout.
        f"operand_layouts = {row_major([x.type for x in arguments])}, "
        f"result_layouts = {row_major(types)}}} "
        f": ({types_of(arguments)}) -> ({commas(map(tensor, types))})",
        types,
    )
    if token:
        emitter.token = [results.pop(0)]
    return results


def _with_all_axes_manual(emitter: Emitter, op: Op, operands: Sequence[Ssa]) -> list[Ssa]:
    """`call_back` inside a `shard_map` over some axes, where XLA cannot make the call.

    Each device gets the operands whole along the other axes. Only the first along those has the
    effect, and gives its results to the rest.
    """
    free = tuple(axis for axis in emitter.unit.mesh if axis[0] not in emitter.manual)
    types, outside = [x.type for x in op.results], (emitter.manual, emitter.token)
    token = emitter.token if op.has_effects else []
    arguments = [*operands, *token]
    blocks = [emitter.fresh(x.type) for x in arguments]
    results = [emitter.fresh(type) for type in (*types, *[TOKEN] * len(token))]

    def whole(values: Sequence[Ssa]) -> str:
        return commas(sharding_attribute((), x.type.ndim if x.type else 0) for x in values)

    def position() -> list[Value]:
        """Zero for the first device along the `free` axes, and more for all others."""
        return [functools.reduce(operator.add, [bind("axis_index", axes=(x,)) for x in free])]

    def of_first(*values: Value) -> list[Value]:
        return [
            row(bind("all_gather", x, axes=free), Literal(ArrayType((), I32), 0)) for x in values
        ]

    def call() -> list[Ssa]:
        return call_back(emitter, op, *blocks[: len(operands)])

    with emitter.region(
        f"{commas(results)} = sdy.manual_computation({commas(arguments)}) "
        f"in_shardings=[{whole(arguments)}] out_shardings=[{whole(results)}] "
        f"manual_axes={names(names_of(free))} ({declared(blocks)}) {{",
        f"}} : ({types_of(arguments)}) -> ({types_of(results)})",
    ):
        emitter.manual, emitter.token = emitter.manual + names_of(free), blocks[len(operands) :]
        if op.has_effects:
            branches = [call, lambda: [emitter.filled(type, 0) for type in types]]
            own = one_of(emitter, emitter.expand(position)[0], branches, types, has_effects=True)
            found = emitter.expand(of_first, *own)
        else:
            found = call()
        emitter.give([*found, *emitter.token], "sdy.return")
    emitter.manual, emitter.token = outside[0], results[len(types) :] or outside[1]
    return results[: len(types)]


@lowering_rule("dormant_check")
def _dormant_check(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> list[Ssa]:
    return []


@lowering_rule("check")
def _check(emitter: Emitter, op: Op, ok: Ssa, *shown: Ssa, **params: Any) -> list[Ssa]:
    """Test the condition on the device, and call Python only to raise the error."""
    branches = [lambda: call_back(emitter, op, ok, *shown), list]
    return one_of(emitter, emitter.convert(ok, I32), branches, (), has_effects=True)  # type: ignore[arg-type]
