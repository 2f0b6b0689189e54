"""Take sums and norms of outer products, scaled or squared, from their two factors.

A layer's gradient for one example is an outer product. Under `vmap`, clipping and averaging such
gradients would build all of them, though their norms and their mean need only the factors.

In floats, `(a * b) ** 2` and `a**2 * b**2` can differ by more than rounding, so the factors serve
only while their magnitudes sum to less than a limit, 2^31 in float32. Then no product overflows or
meets an infinity. The factors are also lifted, multiplied by that limit, until the end, so that one
underflows only if all its products do. Beyond the limit, the reduction is computed as written.
"""

import functools
import operator

import numpy as np

from lowering.tuning.fallback import branch, fall_back
from lowering.tuning.idioms import combined, from_zero
from lowering.tuning.patterns import made_by
from lowering.tuning.products.factored import lifted_factors, plain_factors
from lowering.tuning.products.outer import MIN_SIZE, Terms, reduces_outer_product
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from lowering.tuning.shapes import Spread
from txpr.builder import bind, bind_all, build
from txpr.compose import broadcast, iota, reshape, total
from txpr.primitive import Values
from txpr.tape import Op, Tape
from txpr.types import counter_dtype
from txpr.values import Fixed, Literal, Value

# XLA sets memory aside for the fallback even if it never runs, so a larger one goes row by row.
_MAX_WHOLE_BYTES = 2**21
# An accelerator fuses the product into its reduction, and does about so many elements while it
# launches the factors' kernels and tells the host which branch to take.
_MIN_SIZE_ON_ACCELERATORS = 2**27


@rewrite(
    made_by(("reduce_sum", "reduce_norm")), Phase.ALGEBRA, on_mesh=True, when=reduces_outer_product
)
def outer_product(match: Match) -> Outcome:
    op, (x,) = match.op, match.op.operands
    terms = Terms(match.graph.producer)
    if not terms.add(x) or not terms.outers:
        return None
    if obstacle := terms.obstacle():
        return Declined(obstacle)
    # On a mesh, going by rows would loop over an axis that may be sharded.
    by_rows = x.type.nbytes > _MAX_WHOLE_BYTES and not match.target.is_partitioned
    least = MIN_SIZE if match.target.platform == "cpu" else _MIN_SIZE_ON_ACCELERATORS
    objection = None if x.type.size >= least else "the product costs less than more kernels"
    return Proposal(lambda: [_from_factors(op, terms, by_rows)], objection)


def _from_factors(reduction: Op, terms: Terms, by_rows: bool) -> Value:
    (x,), (result,), axes = reduction.operands, reduction.results, reduction.params["axes"]
    if x in terms.outers and reduction.name == "reduce_sum":
        outer = terms.outers[x]
        if all(axis in outer.left.axes and axis in outer.right.axes for axis in axes):
            # This is a matrix product with the very same terms, so it needs no limit.
            return reshape(plain_factors(outer).reduced("reduce_sum", axes), result.shape)

    # The lifted sum is at most the limit to the fourth power.
    limit = 2.0 ** (np.finfo(x.dtype).maxexp // 4 - 1)
    factored = lifted_factors(terms, x, limit)
    lifted = reshape(factored.reduced(reduction.name, axes), result.shape)
    size = functools.reduce(operator.add, (total(y, range(y.ndim)) for y, _ in factored.magnitudes))
    fast = branch([lifted], lambda: from_zero(lifted * limit**-2))

    ops = [*terms.ops.values(), reduction]
    read = (y for op in ops for y in op.operands if y not in terms.ops)
    sources = list(dict.fromkeys(y for y in read if not isinstance(y, Fixed)))
    exact = Tape("as_written", sources, ops, reduction.results)
    if by_rows:
        exact = branch(sources, lambda: _row_by_row(reduction, terms, sources))
    return fall_back(~(size <= limit * limit), fast, exact)


def _row_by_row(reduction: Op, terms: Terms, sources: list[Value]) -> Value:
    """`reduction` as it was written, but with one row of the product in memory at a time."""
    (x,), (result,) = reduction.operands, reduction.results
    totals = [Literal(result.type, 0)] if 0 in reduction.params["axes"] else []
    rows = iota(x.shape[:1], 0, counter_dtype(x.shape[0]))

    def step(*values: Value) -> Values:
        row = _one_row(terms, dict(zip(sources, values, strict=False)), values[-1])[x]
        part = bind(reduction.name, row, **reduction.params)
        if totals:
            return [combined(reduction.name, [values[-2], part])]
        return [reshape(part, part.shape[1:])]

    types = [*(y.type for y in (*sources, *totals)), rows.type.with_shape(())]
    counts = {"length": x.shape[0], "shared": len(sources), "carried": len(totals)}
    return bind_all("scan", [*sources, *totals, rows], (build("row", types, step),), **counts)[0]


def _one_row(terms: Terms, sources: dict[Value, Value], index: Value) -> dict[Value, Value]:
    """Record the values of `terms` at one `index` of their first axis, from the given `sources`."""

    def row_of(spread: Spread, whole: Value) -> Value:
        small, axes = spread._replace(x=sources.get(spread.x, spread.x)).squeezed()
        if 0 in axes:
            starts = [index, *[Literal(index.type, 0)] * (small.ndim - 1)]
            small = bind("dynamic_slice", small, *starts, sizes=(1, *small.shape[1:]))
        return broadcast(small, (1, *whole.shape[1:]), axes)

    rows = {x: row_of(scale, x) for x, scale in terms.scales.items()}
    rows |= {x: row_of(left, x) * row_of(right, x) for x, (left, right) in terms.outers.items()}
    for op in terms.steps():
        rows[op.results[0]] = bind(op.name, *map(rows.__getitem__, op.operands), **op.params)
    return rows
