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
from typing import NamedTuple

import numpy as np

from lowering.tuning.fallback import branch, fall_back
from lowering.tuning.idioms import combined, from_zero, is_summed_as_it_is
from lowering.tuning.patterns import made_by
from lowering.tuning.products.outer import (
    MAX_STEPS,
    MIN_SIZE,
    Outer,
    is_scaling,
    outer_of,
    reduces_outer_product,
)
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from lowering.tuning.shapes import Spread, spread_of
from txpr.builder import bind, bind_all, build
from txpr.compose import broadcast, iota, reshape, select, total, transpose
from txpr.lists import inverse, without
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.types import Axes, counter_dtype
from txpr.values import Fixed, Literal, Value, is_literal

# XLA sets memory aside for the fallback even if it never runs, so a larger one goes row by row.
_MAX_WHOLE_BYTES = 2**21


@rewrite(
    made_by(("reduce_sum", "reduce_norm")), Phase.ALGEBRA, on_mesh=True, when=reduces_outer_product
)
def outer_product(match: Match) -> Outcome:
    op, (x,) = match.op, match.op.operands
    terms = _Terms(match.graph.producer)
    if not terms.add(x) or not terms.outers:
        return None
    if obstacle := terms.obstacle():
        return Declined(obstacle)
    # On a mesh, going by rows would loop over an axis that may be sharded.
    by_rows = x.type.nbytes > _MAX_WHOLE_BYTES and not match.target.is_partitioned
    objection = None if x.type.size >= MIN_SIZE else "the product costs less than more kernels"
    return Proposal(lambda: [_from_factors(op, terms, by_rows)], objection)


class _Terms:
    """The operations that make the terms of a reduction from outer products and scales."""

    def __init__(self, producer: Producers) -> None:
        self._producer = producer
        # By their results, each after its operands. The broadcasts of scales are among them.
        self.ops: dict[Value, Op] = {}
        self.outers: dict[Value, Outer] = {}
        self.scales: dict[Value, Spread] = {}

    def add(self, x: Value, depth: int = 0) -> bool:
        """Add the operations that lead to `x`, and say whether it is made in that way."""
        if x in self.ops or x in self.scales:
            return True
        op = self._producer(x)
        if scale := spread_of(x, op):
            self.scales[x] = scale
        elif op is None or depth > MAX_STEPS:
            return False
        elif outer := outer_of(op, self._producer):
            self.outers[x] = outer
            for y in op.operands if op.name == "mul" else ():
                self.add(y)
        elif not self._add_operands(op, depth + 1):
            return False
        if op is not None:
            self.ops[x] = op
        return True

    def _add_operands(self, op: Op, depth: int) -> bool:
        is_step = is_scaling(op) and all(self.add(y, depth) for y in op.operands)
        return is_step and not all(y in self.scales for y in op.operands)

    def steps(self) -> list[Op]:
        """The operations that have an outer product, or what was made from one, as an operand."""
        return [op for x, op in self.ops.items() if x not in self.scales and x not in self.outers]

    def obstacle(self) -> str | None:
        """Why the terms are not an outer product of two factors, if they are not."""
        layouts = {outer.sides for outer in self.outers.values()}
        if len(layouts) > 1:
            return "it multiplies outer products whose factors have different axes"
        for x, outer in self.outers.items():
            if not is_summed_as_it_is(x) or outer.left.x.dtype != x.dtype:
                return "a narrow float has too little range and too few digits to be regrouped"
        left, right = map(set, layouts.pop())
        for op in self.steps():
            scales = [self.scales.get(x) for x in op.operands]
            if op.name == "div" and scales[1] is None:
                return "it divides by an outer product"
            if op.name == "select":
                if scales[0] is None or not set(scales[0].axes) <= left & right:
                    return "a condition varies within an outer product"
                if any(x in self.scales and not is_literal(x, 0) for x in op.operands[1:]):
                    return "it selects between an outer product and another array"
            elif any(x and not (set(x.axes) <= left or set(x.axes) <= right) for x in scales):
                return "a scale varies along the axes of both factors"
        return None


class _Factor(NamedTuple):
    """A value that has these `axes` of the product, in their order."""

    x: Value
    axes: Axes

    def filled(self, scale: Spread) -> Value:
        """`scale`, in the shape of this factor."""
        small, axes = scale.squeezed()
        return broadcast(small, self.x.shape, map(self.axes.index, axes))

    def holding(self, x: Value) -> "_Factor":
        return _Factor(x, self.axes)


class _Factored(NamedTuple):
    left: _Factor
    right: _Factor
    # The magnitudes of these factors, and of the earlier ones that they were computed from.
    magnitudes: tuple[_Factor, ...]

    def reduced(self, name: str, axes: Axes) -> Value:
        """The reduction `name` of the product over `axes`."""
        shared = [axis for axis in self.left.axes if axis in self.right.axes]
        own = set(axes).difference(shared)
        left, right = (_reduced(name, factor, own) for factor in (self.left, self.right))
        across = [axis for axis in shared if axis in axes]
        summed = across if name == "reduce_sum" else []
        batch = [axis for axis in shared if axis not in summed]
        product = bind(
            "dot_general",
            left.x,
            right.x,
            contracting=tuple(tuple(map(x.axes.index, summed)) for x in (left, right)),
            batch=tuple(tuple(map(x.axes.index, batch)) for x in (left, right)),
        )
        made = (*batch, *(axis for x in (left, right) for axis in x.axes if axis not in shared))
        ordered = _Factor(transpose(product, inverse(made)), tuple(sorted(made)))
        return _reduced(name, ordered, set(across)).x


def _reduced(name: str, factor: _Factor, axes: set[int]) -> _Factor:
    places = tuple(place for place, axis in enumerate(factor.axes) if axis in axes)
    x = bind(name, factor.x, axes=places) if places else factor.x
    return _Factor(x, without(factor.axes, places))


def _from_factors(reduction: Op, terms: _Terms, by_rows: bool) -> Value:
    (x,), (result,), axes = reduction.operands, reduction.results, reduction.params["axes"]
    if x in terms.outers and reduction.name == "reduce_sum":
        left, right = (_Factor(*factor.squeezed()) for factor in terms.outers[x])
        if all(axis in left.axes and axis in right.axes for axis in axes):  # it has the same terms
            return reshape(_Factored(left, right, ()).reduced(reduction.name, axes), result.shape)

    # The lifted sum is at most the limit to the fourth power.
    limit = 2.0 ** (np.finfo(x.dtype).maxexp // 4 - 1)
    factored = _lifted(terms, x, limit)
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


def _lifted(terms: _Terms, x: Value, limit: float) -> _Factored:
    """The factors of `x`, each times `limit`."""
    # If it could see a constant, XLA would move it across the multiplications that it protects.
    lift = bind("barrier", Literal(x.type.with_shape(()), limit))
    found: dict[Value, _Factored] = {}
    for result, outer in terms.outers.items():
        factors = [_Factor(*factor.squeezed()) for factor in outer]
        left, right = (y.holding(y.x * broadcast(lift, y.x.shape, ())) for y in factors)
        found[result] = _Factored(left, right, (_magnitude(left), _magnitude(right)))
    for op in terms.steps():
        operands = [found.get(y) or terms.scales[y] for y in op.operands]
        found[op.results[0]] = _stepped(op, operands, lift)
    return found[x]


def _magnitude(factor: _Factor) -> _Factor:
    return factor.holding(bind("abs", factor.x))


def _stepped(op: Op, operands: list[_Factored | Spread], lift: Value) -> _Factored:
    """The factors of the result of `op`, from those of its operands."""
    products = [x for x in operands if isinstance(x, _Factored)]
    scales = [x for x in operands if isinstance(x, Spread)]
    left, right, magnitudes = first = products[0]
    if op.name == "select":
        return _selected(scales[0], operands[1], operands[2], first)
    if op.name == "neg":
        return _Factored(left, right.holding(-right.x), magnitudes)
    if op.name == "abs":
        return _Factored(_magnitude(left), _magnitude(right), magnitudes)
    if op.name not in ("mul", "div"):  # at most the sign of a zero changes, which no sum shows
        return first
    if scales:
        is_right = set(scales[0].axes) <= set(right.axes)
        factor = right if is_right else left
        scaled = factor.holding(bind(op.name, factor.x, factor.filled(scales[0])))
        left, right = (left, scaled) if is_right else (scaled, right)
        return _Factored(left, right, (*magnitudes, _magnitude(scaled)))
    second = products[1]
    left, right = (
        a.holding(a.x * b.x * broadcast(1 / lift, a.x.shape, ()))
        for a, b in ((left, second.left), (right, second.right))
    )
    if second is not first:
        both = dict.fromkeys((*magnitudes, *second.magnitudes))
        return _Factored(left, right, (*both, _magnitude(left), _magnitude(right)))
    # A square is its own magnitude, and bounds the two factors that were squared.
    earlier = magnitudes if len(magnitudes) > 2 else ()
    return _Factored(left, right, (*earlier, left, right))


def _selected(
    mask: Spread, if_true: _Factored | Spread, if_false: _Factored | Spread, model: _Factored
) -> _Factored:
    """A branch that is a `Spread` is zero. Only the branch that is taken must be in range."""
    left, right = (x.holding(Literal(x.x.type, 0)) for x in (model.left, model.right))
    zero = _Factored(left, right, magnitudes=())
    a, b = (x if isinstance(x, _Factored) else zero for x in (if_true, if_false))
    left, right = (
        x if x == y else x.holding(select(x.filled(mask), x.x, y.x))
        for x, y in ((a.left, b.left), (a.right, b.right))
    )
    magnitudes = [
        *(
            x if x in b.magnitudes else x.holding(select(x.filled(mask), x.x, 0))
            for x in a.magnitudes
        ),
        *(x.holding(select(x.filled(mask), 0, x.x)) for x in b.magnitudes if x not in a.magnitudes),
    ]
    return _Factored(left, right, tuple(magnitudes))


def _row_by_row(reduction: Op, terms: _Terms, sources: list[Value]) -> Value:
    """`reduction` as it was written, but with one row of the product in memory at a time."""
    (x,), (result,) = reduction.operands, reduction.results
    totals = [Literal(result.type, 0)] if 0 in reduction.params["axes"] else []
    rows = iota(x.shape[:1], 0, counter_dtype(x.shape[0]))

    def step(*values: Value) -> Values:
        row = _one_row(terms, dict(zip(sources, values, strict=False)), values[-1])[x]
        part = bind(reduction.name, row, **reduction.params)
        return [
            combined(reduction.name, [values[-2], part])
            if totals
            else reshape(part, part.shape[1:])
        ]

    types = [*(y.type for y in (*sources, *totals)), rows.type.with_shape(())]
    counts = {"length": x.shape[0], "shared": len(sources), "carried": len(totals)}
    return bind_all("scan", [*sources, *totals, rows], (build("row", types, step),), **counts)[0]


def _one_row(terms: _Terms, sources: dict[Value, Value], index: Value) -> dict[Value, Value]:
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
