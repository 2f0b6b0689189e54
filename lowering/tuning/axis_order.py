"""Compute with the axes of an array in the order that suits the CPU, whatever the program's.

A program with its channels first transposes before and after each convolution. Here the
transposition after one moves down through whatever reads it, until it cancels the next. Likewise,
differences between all pairs of points get their few coordinates first, as a short last axis leaves
no room for vectors.
"""

import itertools
import math
from collections.abc import Sequence

from lowering.tuning import costs
from lowering.tuning.frame import everywhere, made_by, names_in, offered
from txpr.builder import bind, bind_all
from txpr.compose import broadcast, iota, reshape, transpose
from txpr.lists import at, inverse, without
from txpr.primitive import Producers, Values
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.reduce import Reduction
from txpr.tape import Op, Tape
from txpr.types import Axes, Shape
from txpr.values import Literal, Value

# For each primitive that works in any layout: its parameters that have an entry for each axis.
_BY_AXIS = {
    "slice": ("starts", "stops", "strides"),
    "pad": ("padding",),
    "reduce_window": ("window", "strides", "dilation"),
    "concatenate": (),
    "split": (),
    "rev": (),
}
# How far back the other operands of an operation are computed anew, to need no transposition.
_MAX_DEPTH = 12
_MAX_SHORT_ROW = 4


@everywhere("conv", "broadcast_in_dim")
def axis_order(tape: Tape) -> Tape:
    has_work = "conv" in names_in(tape) or any(map(_has_short_rows, tape.ops))
    return offered(tape, _Layouts().rule) if has_work else tape


def _has_short_rows(op: Op) -> bool:
    if op.primitive.name != "broadcast_in_dim":
        return False
    (x,), (result,) = op.operands, op.results
    is_large = result.type.size >= max(costs.KERNEL // 4, 8 * x.type.size)
    return is_large and 1 < result.shape[-1] <= _MAX_SHORT_ROW and result.ndim > 2


def _ranks(axes: Sequence[int]) -> Axes:
    """The same order, numbered from 0 without gaps."""
    return inverse(inverse(axes))


class _Layouts:
    def __init__(self) -> None:
        # Values that are kept with their axes in another order: that order, and the array so.
        self._kept: dict[Value, tuple[Axes, Value]] = {}
        self._ordered: dict[tuple[Value, Axes], Value] = {}
        self._producer: Producers

    def rule(self, op: Op, operands: Values, producer: Producers) -> Values | None:
        self._producer = producer
        if op.name == "transpose" and self._is_convolved(operands[0]):
            return [self._keep(operands[0], inverse(op.params["permutation"]))]
        kept = [self._kept[x] for x in operands if x in self._kept]
        if kept:
            order, x = kept[0]
        elif self._is_of_all_pairs(op):
            x = operands[0]
            order = (x.ndim - 1, *range(x.ndim - 1))
        else:
            return None
        if op.name == "transpose":
            return [self._keep(x, at(inverse(op.params["permutation"]), order))]
        if op.name == "reshape":
            return self._reshaped(x, order, operands[0].shape, op.params["shape"])
        if op.name == "broadcast_in_dim":
            return [self._broadcast(x, order, **op.params)]
        place = inverse(order)
        if isinstance(op.primitive, Reduction):
            axes = at(place, op.params["axes"])
            return [self._keep(bind(op.name, x, axes=axes), _ranks(without(order, axes)))]
        if op.name not in _BY_AXIS and not _is_pointwise(op):
            return None
        params = {**op.params, **{x: at(op.params[x], order) for x in _BY_AXIS.get(op.name, ())}}
        if "axis" in params:
            params["axis"] = place[params["axis"]]
        if "axes" in params:
            params["axes"] = at(place, params["axes"])
        moved = [self._in_order(x, order) if x.ndim else x for x in operands]
        return [self._keep(result, order) for result in bind_all(op.name, moved, **params)]

    def _is_convolved(self, x: Value) -> bool:
        merged = made_by("reshape", x, self._producer)
        return bool(merged and made_by("conv", merged.operands[0], self._producer))

    def _is_of_all_pairs(self, op: Op) -> bool:
        sources = map(self._producer, op.operands)
        is_binary = len(op.operands) == 2 and _is_pointwise(op)
        return is_binary and all(source and _has_short_rows(source) for source in sources)

    def _keep(self, x: Value, order: Axes) -> Value:
        """The value whose axes `x` has in `order`. Its transposition is pruned if none reads it."""
        value = transpose(x, inverse(order))
        if value is not x:
            self._kept[value] = order, x
        return value

    def _in_order(self, x: Value, order: Axes, depth: int = 0) -> Value:
        if x in self._kept:
            present, kept = self._kept[x]
            return transpose(kept, at(inverse(present), order))
        shape = at(x.shape, order)
        if isinstance(x, Literal):
            return Literal(x.type.with_shape(shape), x.scalar)
        if (x, order) not in self._ordered:
            op = self._producer(x) if depth < _MAX_DEPTH else None
            if op and op.name == "iota":
                moved = iota(shape, order.index(op.params["axis"]), x.dtype)
            elif op and op.name == "broadcast_in_dim":
                moved = broadcast(op.operands[0], shape, at(inverse(order), op.params["dims"]))
            elif op and (op.name == "slice" or _is_pointwise(op)):
                by_axis = {name: at(op.params[name], order) for name in _BY_AXIS.get(op.name, ())}
                operands = (self._in_order(y, order, depth + 1) for y in op.operands)
                moved = bind(op.name, *operands, **{**op.params, **by_axis})
            else:
                moved = transpose(x, order)
            self._ordered[x, order] = moved
        return self._ordered[x, order]

    def _broadcast(self, x: Value, order: Axes, *, shape: Shape, dims: Axes) -> Value:
        """A new axis goes after the one that it follows, so that the two can be merged."""
        grown = list(at(dims, order))
        for axis in without(range(len(shape)), dims):
            grown.insert(grown.index(axis - 1) + 1 if axis else 0, axis)
        places = [grown.index(dims[axis]) for axis in order]
        return self._keep(broadcast(x, at(shape, grown), places), tuple(grown))

    def _reshaped(self, x: Value, order: Axes, before: Shape, after: Shape) -> Values | None:
        """Axes may be split anyhow, but only those that are neighbours in memory may be merged."""
        groups = _groups(before, after)
        long = [axis for axis in order if before[axis] != 1]
        starts = {old[0]: (old, new) for old, new in groups}
        grown: list[int] = []
        while long and x.type.size:
            old, new = starts.get(long[0], ((), ()))
            if not old or tuple(long[: len(old)]) != old:
                return None
            grown, long = [*grown, *new], long[len(old) :]
        if not grown:
            return None
        grown = [*without(range(len(after)), grown), *grown]
        return [self._keep(reshape(x, at(after, grown)), tuple(grown))]


def _is_pointwise(op: Op) -> bool:
    is_plain = isinstance(op.primitive, Elementwise) and not op.has_effects
    return is_plain and op.results[0].shape == op.operands[0].shape


def _groups(before: Shape, after: Shape) -> list[tuple[Axes, Axes]]:
    """The shortest runs of axes of two shapes that hold the same elements. Size 1 is left out."""

    def ends(shape: Shape) -> dict[int, int]:
        return {axis: math.prod(shape[: axis + 1]) for axis, size in enumerate(shape) if size != 1}

    old, new = ends(before), ends(after)
    edges = [1, *sorted({*old.values()} & {*new.values()})]

    def within(axes: dict[int, int], low: int, high: int) -> Axes:
        return tuple(axis for axis, end in axes.items() if low < end <= high)

    spans = itertools.pairwise(edges)
    return [(within(old, *span), within(new, *span)) for span in spans if span[1]]
