"""Operations that call back to their NumPy rule. A token passed along orders the effects."""

from typing import Any

from lowering.emit.emitter import ANY_PLATFORM, TOKEN, Emitter, Ssa, lowering_rule, types_of
from lowering.emit.regions import one_of
from lowering.emit.syntax import commas, row_major, sharding_attribute, tensor
from lowering.errors import PlatformError
from lowering.runtime.callbacks import Callback
from txpr.tape import Op
from txpr.types import I32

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
    unit.callbacks.append(Callback.of(op))
    token = emitter.token if op.has_effects else []
    arguments, types = [*token, *operands], [*[TOKEN] * len(token), *(x.type for x in op.results)]
    where = ""
    if unit.is_partitioned:
        if 0 < len(emitter.manual) < len(unit.mesh):
            raise PlatformError(
                f"{op.name}: XLA cannot call back from a shard_map over only some of a mesh's axes."
            )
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


@lowering_rule("dormant_check")
def _dormant_check(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> list[Ssa]:
    return []


@lowering_rule("check")
def _check(emitter: Emitter, op: Op, ok: Ssa, *shown: Ssa, **params: Any) -> list[Ssa]:
    """Test the condition on the device, and call Python only to raise the error."""
    branches = [lambda: call_back(emitter, op, ok, *shown), list]
    return one_of(emitter, emitter.convert(ok, I32), branches, (), has_effects=True)  # type: ignore[arg-type]
