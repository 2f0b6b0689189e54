"""Lay out a weight gradient, `a.T @ b`, for the CPU's fast matrix product.

XLA's library kernel wants the left operand's rows contiguous, and a product that sums along its
columns goes to a slower one. So exchange the operands if that is enough, and otherwise transpose
one of them first, whichever moves less data.
"""

from lowering.tuning import costs
from lowering.tuning.idioms import materialize
from lowering.tuning.patterns import made_by
from lowering.tuning.products.factors import Factor, factors, is_in_float32, lacks_the_kernel
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import reshape, transpose
from txpr.cost import cost
from txpr.tape import Op
from txpr.types import Axes
from txpr.values import Value

# With a shorter sum the two kernels are level.
_MIN_DEPTH = 256
# With fewer rows or columns, the slow kernel is ten times slower.
_NARROW = 16


def _arranged(factor: Factor, *groups: Axes, merges: bool) -> Value:
    """As a batch of matrices."""
    x = transpose(factor.x, (*factor.batch, *sum(groups, ())))
    outer = x.shape[: len(factor.batch)]
    return reshape(x, (*outer, *map(factor.size, groups))) if merges else x


def _moved_last(x: Value, first: int, count: int) -> Value:
    """With `count` axes from `first` on moved last. XLA would fold that into the product."""
    order = (*range(first), *range(first + count, x.ndim), *range(first, first + count))
    return materialize(transpose(materialize(x), order))


@rewrite(
    made_by("dot_general", where=is_in_float32), Phase.OPERANDS, on_mesh=True, when=lacks_the_kernel
)
def weight_gradient(match: Match) -> Outcome:
    op, (left, right) = match.op, factors(match)
    if left.innermost not in left.free or min(left.rows, right.rows, left.depth) < 2:
        return None
    moved, moved_if_swapped = left.x.type.size, op.results[0].type.size
    if right.innermost in right.free:
        moved_if_swapped += right.x.type.size
    # Plain matrices are a little faster, but to merge axes that are sharded, XLA must gather them.
    as_matrices = not match.target.is_partitioned
    return Proposal(
        lambda: [_with_rows_contiguous(op, left, right, moved > moved_if_swapped, as_matrices)],
        _objection(op, left, right, min(moved, moved_if_swapped)),
    )


def _objection(op: Op, left: Factor, right: Factor, moved: int) -> str | None:
    if min(left.rows, right.rows) < _NARROW:
        needed = costs.FLOPS_PER_MOVED // 8
    elif left.batch or left.depth >= _MIN_DEPTH:
        needed = costs.FLOPS_PER_MOVED
    else:
        return f"its sums have under {_MIN_DEPTH} terms, where XLA's two kernels are level"
    if cost(op).flops < max(needed * moved, 16 * costs.KERNEL):
        return "it has too little arithmetic to pay for a transposition"
    return None


def _with_rows_contiguous(
    op: Op, left: Factor, right: Factor, swapped: bool, as_matrices: bool
) -> Value:
    def product(a: Factor, b: Factor) -> Value:
        batch, count = tuple(range(len(a.batch))), 1 if as_matrices else len(a.summed)
        if a.innermost in a.free:
            rows = _moved_last(
                _arranged(a, a.summed, a.free, merges=as_matrices), len(batch), count
            )
        else:
            rows = _arranged(a, a.free, a.summed, merges=as_matrices)
        columns = _arranged(b, b.summed, b.free, merges=as_matrices)
        contracting = (
            tuple(range(rows.ndim - count, rows.ndim)),
            tuple(range(len(batch), len(batch) + count)),
        )
        params = {**op.params, "contracting": contracting, "batch": (batch, batch)}
        return materialize(bind("dot_general", rows, columns, **params))

    shape = op.results[0].shape
    if not swapped:
        return reshape(product(left, right), shape)
    count = 1 if as_matrices else len(right.free)
    return reshape(_moved_last(product(right, left), len(left.batch), count), shape)
