"""Random bits."""

from typing import Any

from lowering.emit.barriers import is_worth_a_kernel
from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.syntax import tensor
from txpr.builder import bind
from txpr.compose import convert
from txpr.primitives.random import threefry_rounds
from txpr.tape import Op
from txpr.types import DTYPES
from txpr.values import Value


def _in_one_kernel(*words: Value) -> list[Value]:
    """The cipher, with its two results joined in one array, as a kernel has only one."""
    high, low = (convert(x, DTYPES["u64"]) for x in threefry_rounds(*words))
    both = bind("barrier", (high << 32) | low)
    return [convert(x, DTYPES["u32"]) for x in (both >> 32, both)]


@lowering_rule("threefry2x32")
def _threefry(emitter: Emitter, op: Op, *words: Ssa) -> list[Ssa]:
    is_kept = is_worth_a_kernel(emitter, op.results[0].type)
    return emitter.expand(_in_one_kernel if is_kept else threefry_rounds, *words)


@lowering_rule("rng_bit_generator")
def _bits(emitter: Emitter, op: Op, state: Ssa, *, algorithm: str, **params: Any) -> list[Ssa]:
    bits = op.results[1].type
    if not bits.size:
        return [state, emitter.filled(bits, 0)]
    name = "PHILOX" if algorithm == "philox" else "THREE_FRY"
    return emitter.define_all(
        f"stablehlo.rng_bit_generator {state}, algorithm = {name} "
        f": ({state.mlir_type}) -> ({state.mlir_type}, {tensor(bits)})",
        [state.type, bits],
    )
