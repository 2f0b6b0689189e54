"""Sum outer products, scaled or squared, from their two factors.

A layer's gradient for one example is an outer product. Under `vmap`, clipping and averaging such
gradients would build all of them, though their norms and their mean need only the factors.

In floats, `(a * b) ** 2` and `a**2 * b**2` can differ by more than rounding, so the factors serve
only while their magnitudes sum to less than a limit, 2^31 in float32. Then no product overflows or
meets an infinity. The factors are also lifted, multiplied by that limit, until the end, so that one
underflows only if all its products do. Beyond the limit, the sum is computed as it was written.
"""

import functools
import operator
from typing import NamedTuple, Self

import numpy as np

from lowering.tuning import costs
from lowering.tuning.fallback import branch, fall_back
from lowering.tuning.frame import from_zero, made_by
from txpr.builder import bind, bind_all, build
from txpr.compose import broadcast, iota, reshape, total
from txpr.lists import at, chosen
from txpr.primitive import Producers, Values
from txpr.tape import Op, Tape
from txpr.types import FLOAT, accumulator, counter_dtype
from txpr.values import Fixed, Literal, Value

# A smaller product costs less than the kernels that its factors would need.
_MIN_SIZE = 2**14
_MAX_DEPTH = 8


class _Outer(NamedTuple):
    """A product with no sum. The factors share their first `batch` axes."""

    left: Value
    right: Value
    batch: int

    @classmethod
    def of(cls, op: Op) -> Self | None:
        if op.name != "dot_general":
            return None
        (left, right), (x,) = op.operands, op.results
        batch = tuple(range(len(op.params["batch"][0])))
        is_outer = not op.params["contracting"][0] and op.params["batch"] == (batch, batch)
        # A narrow float has too little range and too few digits for regrouping.
        is_wide = x.type.kind == FLOAT and left.dtype == x.dtype == accumulator(x.dtype)
        is_larger = x.type.size > left.type.size + right.type.size
        return cls(left, right, len(batch)) if is_outer and is_wide and is_larger else None

    def axes_of(self, side: int) -> list[int]:
        """The axes of the product that the left (0) or the right (1) factor has."""
        start = self.left.ndim if side else self.batch
        own = self[:2][side].ndim - self.batch
        return [*range(self.batch), *range(start, start + own)]

    def side_with(self, axes: list[int]) -> int | None:
        return next((side for side in (1, 0) if set(axes) <= set(self.axes_of(side))), None)

    def scaled(self, name: str, scale: Op | Literal) -> "_Outer":
        """The product times or over a scale that varies along the axes of one factor only."""
        axes = _varying_axes(scale)
        side, factors = self.side_with(axes), [self.left, self.right]
        assert side is not None
        if isinstance(scale, Literal):
            source: Value = Literal(scale.type.with_shape(()), scale.scalar)
        else:
            source = reshape(scale.operands[0], at(scale.params["shape"], axes))
        spread = broadcast(source, factors[side].shape, map(self.axes_of(side).index, axes))
        factors[side] = bind(name, factors[side], spread)
        return _Outer(factors[0], factors[1], self.batch)

    def summed(self, axes: tuple[int, ...]) -> Value:
        factors = [
            total(x, [i for i in range(self.batch, x.ndim) if self.axes_of(side)[i] in axes])
            for side, x in enumerate(self[:2])
        ]
        summed = tuple(axis for axis in range(self.batch) if axis in axes)
        kept = tuple(axis for axis in range(self.batch) if axis not in axes)
        return bind("dot_general", *factors, contracting=(summed, summed), batch=(kept, kept))


def outer_product(
    op: Op, operands: Values, producer: Producers, by_rows: bool = True
) -> Values | None:
    """`by_rows` spares the fallback's memory, but would loop over an axis that may be sharded."""
    if op.name != "reduce_sum" or operands[0].type.size < _MIN_SIZE:
        return None
    steps: dict[Value, Op] = {}
    outer, axes = _matched(operands[0], producer, steps), op.params["axes"]
    if outer is None:
        return None
    ops = [*steps.values(), op]
    if len(steps) == 1 and all(axis < outer.batch for axis in axes):
        return [outer.summed(axes)]  # which has the same terms

    # The lifted sum is at most the limit to the fourth power.
    limit = 2.0 ** (np.finfo(outer.left.dtype).maxexp // 4 - 1)
    last, size = _lifted(ops[:-1], limit)
    lifted = last.summed(axes)
    sources = [x for step in ops for x in step.operands if x not in steps]
    sources = list(dict.fromkeys(x for x in sources if not isinstance(x, Fixed)))
    fast = branch([lifted], lambda: from_zero(lifted * limit**-2))
    exact = Tape("sum", sources, ops, op.results)
    if by_rows and operands[0].type.nbytes > costs.CACHE_BYTES:
        exact = branch(sources, lambda: _row_by_row(ops, sources))
    return [fall_back(~(size <= limit * limit), fast, exact)]


def _matched(
    x: Value, producer: Producers, steps: dict[Value, Op], depth: int = 0
) -> _Outer | None:
    """An outer product that `x` is made from and has the layout of. Adds the way to `steps`."""
    op = producer(x)
    if op is None or depth > _MAX_DEPTH:
        return None
    if op.name not in ("mul", "div") and not _is_square(op):
        outer = _Outer.of(op)
        steps[x] = op
        return outer
    terms, scales = [], []
    for position, y in enumerate(op.operands):
        if scale := y if isinstance(y, Literal) else made_by("broadcast_in_dim", y, producer):
            scales.append(scale)
        elif position == 1 and op.name == "div":
            return None
        else:
            terms.append(y)
    outers = [_matched(y, producer, steps, depth + 1) for y in dict.fromkeys(terms)]
    layouts = {outer and (outer.batch, outer.left.ndim) for outer in outers}
    if len(layouts) != 1 or (outer := outers[0]) is None:
        return None
    if any(outer.side_with(_varying_axes(scale)) is None for scale in scales):
        return None
    steps.update({scale.results[0]: scale for scale in scales if not isinstance(scale, Literal)})
    steps[x] = op
    return outer


def _varying_axes(scale: Op | Literal) -> list[int]:
    if isinstance(scale, Literal):
        return []
    return list(chosen(scale.params["dims"], [size != 1 for size in scale.operands[0].shape]))


def _lifted(ops: list[Op], limit: float) -> tuple[_Outer, Value]:
    """What `ops` make, with both factors times `limit`; and a bound on all factors on the way."""
    # If it could see a constant, XLA would move it across the multiplications that it protects.
    lift = bind("barrier", Literal(ops[0].results[0].type.with_shape(()), limit))
    outers: dict[Value, _Outer] = {}
    scales: dict[Value, Op] = {}
    for op in ops:
        (result,), x, y = op.results, op.operands[0], op.operands[-1]
        if op.name == "broadcast_in_dim":
            scales[result] = op
        elif outer := _Outer.of(op):
            left, right = (z * broadcast(lift, z.shape, ()) for z in (x, y))
            outers[result] = _Outer(left, right, outer.batch)
        elif x in outers and y in outers:
            pairs = zip(outers[x][:2], outers[y][:2], strict=True)
            left, right = (a * b * broadcast(1 / lift, a.shape, ()) for a, b in pairs)
            outers[result] = _Outer(left, right, outers[x].batch)
        else:
            x, y = (x, y) if x in outers else (y, x)
            outers[result] = outers[x].scaled(op.name, y if isinstance(y, Literal) else scales[y])

    # A square is its own magnitude, and bounds what was squared.
    squares = {op.results[0]: op.operands[0] for op in ops if _is_square(op)}
    magnitudes = [
        factor if x in squares else bind("abs", factor)
        for x, outer in outers.items()
        if x not in squares.values()
        for factor in outer[:2]
    ]
    size = functools.reduce(operator.add, (total(x, range(x.ndim)) for x in magnitudes))
    return outers[ops[-1].results[0]], size


def _is_square(op: Op) -> bool:
    if op.name == "integer_pow":
        return bool(op.params["exponent"] == 2)
    return op.name == "mul" and op.operands[0] is op.operands[1]


def _row_by_row(ops: list[Op], sources: list[Value]) -> Value:
    """The sum that `ops` end in, with one row of the product in memory at a time."""
    (terms,), (result,) = ops[-1].operands, ops[-1].results
    totals = [Literal(result.type, 0)] if 0 in ops[-1].params["axes"] else []
    rows = iota(terms.shape[:1], 0, counter_dtype(terms.shape[0]))

    def step(*values: Value) -> Values:
        row = _one_row(ops, dict(zip(sources, values, strict=False)), values[-1])
        return [values[-2] + row if totals else reshape(row, row.shape[1:])]

    types = [*(x.type for x in (*sources, *totals)), rows.type.with_shape(())]
    counts = {"length": terms.shape[0], "shared": len(sources), "carried": len(totals)}
    return bind_all("scan", [*sources, *totals, rows], (build("row", types, step),), **counts)[0]


def _one_row(ops: list[Op], new: dict[Value, Value], index: Value) -> Value:
    """Record `ops`, with the `new` operands, for one place on the first axis of the product."""

    def narrowed(x: Value, axis: int) -> Value:
        starts = [index if i == axis else Literal(index.type, 0) for i in range(x.ndim)]
        sizes = tuple(1 if i == axis else size for i, size in enumerate(x.shape))
        return bind("dynamic_slice", x, *starts, sizes=sizes)

    shape = (1, *ops[-1].operands[0].shape[1:])
    for op in ops:
        operands, params = [new.get(x, x) for x in op.operands], op.params
        if op.name == "dot_general":
            left, right = operands
            operands = [narrowed(left, 0), narrowed(right, 0) if params["batch"][0] else right]
        elif op.name == "broadcast_in_dim":
            params = {**params, "shape": shape}
            if 0 in params["dims"]:
                operands = [narrowed(operands[0], params["dims"].index(0))]
        else:
            operands = [
                Literal(x.type.with_shape(shape), x.scalar) if isinstance(x, Literal) else x
                for x in operands
            ]
        new[op.results[0]] = bind(op.name, *operands, **params)
    return new[ops[-1].results[0]]
