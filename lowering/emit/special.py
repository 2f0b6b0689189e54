"""Special functions.

Of CHLO's, only lgamma is used: its polygamma is wrong below zero, its zeta underflows early, and
its digamma has no poles.
"""

from lowering.emit.emitter import Emitter, Ssa, spelling
from txpr.compose import select
from txpr.primitive import PRIMITIVES
from txpr.primitives.special.rules import Special, expansion
from txpr.tape import Op
from txpr.types import accumulator


@spelling("lgamma")
def _log_gamma(emitter: Emitter, op: Op, operand: Ssa) -> Ssa:
    x = emitter.convert(operand, accumulator(operand.type.dtype))
    result = emitter.define(f"chlo.lgamma {x} : {x.spelled_type} -> {x.spelled_type}", x.type)
    # XLA misses the two zeros by a rounding error.
    (exact,) = emitter.expand(lambda x, y: [select(x.equals(1) | x.equals(2), 0, y)], x, result)
    return emitter.convert(exact, operand.type.dtype)


@spelling(*(name for name, primitive in PRIMITIVES.items() if isinstance(primitive, Special)))
def _formula(emitter: Emitter, op: Op, *operands: Ssa, by: tuple[int, ...]) -> list[Ssa]:
    return emitter.tape(expansion(op.primitive, operands[0].type, by), operands)
