"""Lay out a weight gradient, `a.T @ b`, for the CPU's fast matrix product.

XLA's library kernel wants the left operand's rows contiguous, and a product that contracts the
first axis of both operands goes to a slower one. So transpose one operand first, whichever moves
less data.
"""

import math

from txpr.builder import bind
from txpr.compose import reshape, transpose
from txpr.cost import cost
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.types import F32
from txpr.values import Value

# Both measured: with fewer rows the two kernels are level, and with less arithmetic for each
# element that is moved, the transposition costs more than the kernel saves.
_MIN_ROWS = 256
_MIN_FLOPS_PER_MOVED = 256


def weight_gradient(
    op: Op, operands: Values, producer: Producers, as_matrices: bool = True
) -> Values | None:
    """`as_matrices` is a little faster, but to merge axes that are cut, XLA must gather them."""
    if op.name != "dot_general" or op.params["batch"][0] or operands[0].dtype != F32:
        return None
    left, right = op.params["contracting"]
    if left != right or sorted(left) != list(range(len(left))):
        return None
    rows = math.prod(operands[0].shape[: len(left)])
    m, n = (math.prod(x.shape[len(left) :]) for x in operands)
    moved, moved_if_swapped = rows * m, rows * n + m * n
    is_worthwhile = cost(op).flops >= _MIN_FLOPS_PER_MOVED * min(moved, moved_if_swapped) > 0
    if rows < _MIN_ROWS or min(m, n) == 1 or not is_worthwhile:
        return None

    a, b, summed = operands[0], operands[1], len(left)
    if as_matrices:
        a, b, summed = reshape(a, (rows, m)), reshape(b, (rows, n)), 1

    def product(a: Value, b: Value) -> Value:
        contracting = tuple(range(a.ndim - summed, a.ndim)), tuple(range(summed))
        turned = _stored_rotated(bind("barrier", a), summed)
        params = {**op.params, "contracting": contracting}
        return bind("barrier", bind("dot_general", turned, b, **params))

    is_swapped = moved > moved_if_swapped
    result = _stored_rotated(product(b, a), b.ndim - summed) if is_swapped else product(a, b)
    return [reshape(result, op.results[0].shape)]


def _stored_rotated(x: Value, count: int) -> Value:
    """With its first `count` axes last. Without barriers, XLA folds this back into the product."""
    return bind("barrier", transpose(x, (*range(count, x.ndim), *range(count))))
