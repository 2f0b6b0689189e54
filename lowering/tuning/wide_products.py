"""Transpose the operands and the result of a 16-bit product while they are float32.

The CPU multiplies in float32 in any case, and XLA transposes bfloat16 ten times slower than that.
"""

from lowering.tuning import costs
from lowering.tuning.factors import factors, multiplied
from lowering.tuning.frame import local, made_by, stored
from txpr.compose import convert, transpose
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.types import F32, accumulator
from txpr.values import Value

_MIN_SIZE = costs.KERNEL // 4


def _is_narrow(x: Value) -> bool:
    return x.dtype != F32 and accumulator(x.dtype) == F32 and x.type.size >= _MIN_SIZE


@local("dot_general")
def wide_products(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name == "transpose" and _is_narrow(op.results[0]):
        narrowing = made_by("convert_element_type", operands[0], producer)
        if narrowing is None or not made_by("dot_general", narrowing.operands[0], producer):
            return None
        turned = transpose(narrowing.operands[0], op.params["permutation"])
        return [convert(stored(turned), op.results[0].dtype)]
    if op.name != "dot_general" or not any(map(_is_narrow, (*operands, *op.results))):
        return None
    if accumulator(op.results[0].dtype) != F32:
        return None
    left, right = factors(op, operands, producer)
    left.x, right.x = convert(left.x, F32), convert(right.x, F32)
    product, of_left, of_right = multiplied(op, left, right, dtype=None)
    product = transpose(product, (*range(len(left.batch)), *of_left, *of_right))
    return [convert(product, op.results[0].dtype)]
