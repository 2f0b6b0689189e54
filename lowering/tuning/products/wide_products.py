"""Transpose the operands and the result of a 16-bit product while they are float32.

The CPU multiplies in float32 in any case, and XLA transposes bfloat16 eight times slower than that.
"""

from lowering.tuning import costs
from lowering.tuning.idioms import materialize
from lowering.tuning.patterns import made_by, perhaps
from lowering.tuning.products.factors import (
    factors,
    is_in_float32,
    is_narrow,
    lacks_the_kernel,
    multiplied,
)
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.compose import convert, transpose
from txpr.primitive import Values
from txpr.tape import Op
from txpr.types import F32

# Below this, even the slow transposition takes less time than a kernel does to start.
_MIN_SIZE = costs.KERNEL // 4


def _is_of_narrow_floats(op: Op) -> bool:
    return is_in_float32(op) and is_narrow(op.operands[0])


def _objection(op: Op) -> str | None:
    is_large = any(is_narrow(x) and x.type.size >= _MIN_SIZE for x in (*op.operands, *op.results))
    return None if is_large else "its arrays are small"


@rewrite(
    made_by("dot_general", where=_is_of_narrow_floats),
    Phase.KERNELS,
    on_mesh=True,
    when=lacks_the_kernel,
)
def wide_products(match: Match) -> Outcome:
    def record() -> Values:
        left, right = factors(match)
        left.x, right.x = convert(left.x, F32), convert(right.x, F32)
        return [convert(multiplied(match.op, left, right), match.op.results[0].dtype)]

    return Proposal(record, _objection(match.op))


_NARROWING = made_by("convert_element_type", perhaps("transpose", made_by("dot_general")))


@rewrite(
    made_by("transpose", _NARROWING, where=_is_of_narrow_floats),
    Phase.KERNELS,
    on_mesh=True,
    when=lacks_the_kernel,
)
def wide_transposes(match: Match) -> Outcome:
    op, (wide,) = match.op, match[_NARROWING].operands

    def record() -> Values:
        transposed = materialize(transpose(wide, op.params["permutation"]))
        return [convert(transposed, op.results[0].dtype)]

    return Proposal(record, _objection(op))
