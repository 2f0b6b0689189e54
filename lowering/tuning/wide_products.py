"""Transpose the operands and the result of a 16-bit product while they are float32.

The CPU multiplies in float32 in any case, and XLA transposes bfloat16 eight times slower than that.
"""

from lowering.tuning import costs
from lowering.tuning.factors import factors, is_narrow, multiplied
from lowering.tuning.frame import local, made_by, stored
from txpr.compose import convert, transpose
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.types import F32, accumulator
from txpr.values import Value

_MIN_SIZE = costs.KERNEL // 4


@local("dot_general")
def wide_products(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name not in ("dot_general", "transpose") or accumulator(op.results[0].dtype) != F32:
        return None
    if not any(is_narrow(x) and x.type.size >= _MIN_SIZE for x in (*operands, *op.results)):
        return None
    dtype = op.results[0].dtype
    if op.name == "dot_general":
        left, right = factors(op, operands, producer)
        left.x, right.x = convert(left.x, F32), convert(right.x, F32)
        return [convert(multiplied(op, left, right), dtype)]
    narrowing = made_by("convert_element_type", operands[0], producer)
    if narrowing is None or not _is_product(wide := narrowing.operands[0], producer):
        return None
    return [convert(stored(transpose(wide, op.params["permutation"])), dtype)]


def _is_product(x: Value, producer: Producers) -> bool:
    turned = made_by("transpose", x, producer)
    return made_by("dot_general", turned.operands[0] if turned else x, producer) is not None
