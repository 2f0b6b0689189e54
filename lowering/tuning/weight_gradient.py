"""Lay out a weight gradient, `a.T @ b`, for the CPU's fast matrix product.

XLA's library kernel wants the left operand's rows contiguous, and a product that sums along its
columns goes to a slower one. So exchange the operands if that is enough, and otherwise transpose
one of them first, whichever moves less data.
"""

from lowering.tuning import costs
from lowering.tuning.factors import Factor, factors
from lowering.tuning.frame import stored
from txpr.builder import bind
from txpr.compose import reshape, transpose
from txpr.cost import cost
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.types import F32, Axes, accumulator
from txpr.values import Value

# With a shorter sum the two kernels are level.
_MIN_DEPTH = 256
_NARROW = 16


def _arranged(factor: Factor, *groups: Axes, merges: bool) -> Value:
    """As a batch of matrices."""
    x = transpose(factor.x, (*factor.batch, *sum(groups, ())))
    outer = x.shape[: len(factor.batch)]
    return reshape(x, (*outer, *map(factor.size, groups))) if merges else x


def _turned(x: Value, first: int, count: int) -> Value:
    """With `count` axes from `first` on moved last. XLA would fold that into the product."""
    order = (*range(first), *range(first + count, x.ndim), *range(first, first + count))
    return stored(transpose(stored(x), order))


def weight_gradient(
    op: Op, operands: Values, producer: Producers, as_matrices: bool = True
) -> Values | None:
    """`as_matrices` is a little faster, but to merge axes that are cut, XLA must gather them."""
    if op.name != "dot_general" or accumulator(op.results[0].dtype) != F32:
        return None
    left, right = factors(op, operands, producer)
    if left.innermost not in left.free or min(left.rows, right.rows, left.depth) < 2:
        return None
    result = op.results[0]
    moved = left.x.type.size
    moved_if_swapped = result.type.size + right.x.type.size * (right.innermost in right.free)
    if min(left.rows, right.rows) < _NARROW:  # where the slow kernel is ten times slower
        needed = costs.FLOPS_PER_MOVED // 8
    elif left.batch or left.depth >= _MIN_DEPTH:
        needed = costs.FLOPS_PER_MOVED
    else:
        return None
    if cost(op).flops < max(needed * min(moved, moved_if_swapped), 16 * costs.KERNEL):
        return None

    def product(a: Factor, b: Factor) -> Value:
        batch, count = tuple(range(len(a.batch))), 1 if as_matrices else len(a.summed)
        if a.innermost in a.free:
            rows = _turned(_arranged(a, a.summed, a.free, merges=as_matrices), len(batch), count)
        else:
            rows = _arranged(a, a.free, a.summed, merges=as_matrices)
        columns = _arranged(b, b.summed, b.free, merges=as_matrices)
        contracting = (
            tuple(range(rows.ndim - count, rows.ndim)),
            tuple(range(len(batch), len(batch) + count)),
        )
        params = {**op.params, "contracting": contracting, "batch": (batch, batch)}
        return stored(bind("dot_general", rows, columns, **params))

    if moved <= moved_if_swapped:
        return [reshape(product(left, right), result.shape)]
    count = 1 if as_matrices else len(right.free)
    return [reshape(_turned(product(right, left), len(left.batch), count), result.shape)]
