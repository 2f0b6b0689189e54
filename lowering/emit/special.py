"""Special functions, each as its formula.

CHLO's are not used: its lgamma loses its digits beside the roots, its polygamma is wrong below
zero, its zeta underflows early, and its digamma has no poles.
"""

from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.legalize.algebra import as_written
from txpr.primitive import PRIMITIVES
from txpr.primitives.special.rules import Special, expansion
from txpr.tape import Op


@lowering_rule(*(name for name, primitive in PRIMITIVES.items() if isinstance(primitive, Special)))
def _formula(emitter: Emitter, op: Op, *operands: Ssa, by: tuple[int, ...]) -> list[Ssa]:
    return emitter.tape(as_written(expansion(op.primitive, operands[0].type, by)), operands)
