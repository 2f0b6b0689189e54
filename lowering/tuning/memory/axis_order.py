"""Compute with the axes of an array in the order that suits the CPU, whatever the program's.

A program with its channels first transposes before and after each convolution. Here the
transposition after one moves down through whatever reads it, until it cancels the next. Likewise,
differences between all pairs of points get their few coordinates first, as a short last axis leaves
no room for vectors.
"""

from collections.abc import Callable, Sequence

from lowering.target import Target
from lowering.tuning import costs
from lowering.tuning.graph import Graph
from lowering.tuning.idioms import produced_by
from lowering.tuning.patterns import any_op
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from lowering.tuning.shapes import is_pointwise, reshape_groups
from txpr.builder import bind, bind_all
from txpr.compose import broadcast, iota, reshape, transpose
from txpr.lists import at, inverse, without
from txpr.primitive import Values
from txpr.primitives.reduce import Reduction
from txpr.tape import Op
from txpr.types import Axes, Shape
from txpr.values import Literal, Value

# For each primitive that works in any layout: its parameters that have an entry for each axis.
_BY_AXIS = {
    "slice": ("starts", "stops", "strides"),
    "pad": ("padding",),
    "reduce_window": ("window", "strides", "dilation"),
    "window_winners": ("window", "strides", "dilation"),
    "window_gather": ("window", "strides", "dilation"),
    "window_scatter": ("window", "strides", "dilation", "shape"),
    "concatenate": (),
    "split": (),
    "rev": (),
}
# How far back the other operands of an operation are computed anew, to need no transposition.
_MAX_DEPTH = 12
# A last axis of at most this length leaves much of a vector empty.
_MAX_SHORT_ROW = costs.SHORT_AXIS
# All pairs of fewer points take less time than the transpositions do.
_MIN_PAIRS, _MIN_GROWTH = costs.KERNEL // 4, 8


def _has_work(graph: Graph) -> bool:
    copies = (op for op in graph.tape.ops if op.primitive.is_expansion)
    return graph.has("conv") or any(_has_short_rows(op, graph.target) for op in copies)


@rewrite(any_op(), Phase.LAYOUT, on_mesh=True, when=_has_work)
def axis_order(match: Match) -> Outcome:
    record = match.graph.survey(_Layouts).in_kept_order(match.op)
    return None if record is None else Proposal(record)


def _has_short_rows(op: Op, target: Target) -> bool:
    if op.primitive.name != "broadcast_in_dim":
        return False
    (x,), (result,) = op.operands, op.results
    is_large = result.type.size >= target.threshold(max(_MIN_PAIRS, _MIN_GROWTH * x.type.size))
    has_coordinates = op.params["dims"][-1:] == (result.ndim - 1,) and x.shape[-1] > 1
    return is_large and result.ndim > 2 and has_coordinates and x.shape[-1] <= _MAX_SHORT_ROW


def _keeps_ties(window: Shape, order: Axes) -> bool:
    """Whether the elements of a window come in the same order, which numbers them and ends ties."""
    long = [axis for axis in order if window[axis] > 1]
    return long == sorted(long)


def _ranks(axes: Sequence[int]) -> Axes:
    """The same order, numbered from 0 without gaps."""
    return inverse(inverse(axes))


class _Layouts:
    """The values of one walk that are computed with their axes in another order."""

    def __init__(self, graph: Graph) -> None:
        self._producer, self._target = graph.producer, graph.target
        # For each such value: that order, and the array that has its axes so.
        self._kept: dict[Value, tuple[Axes, Value]] = {}
        self._ordered: dict[tuple[Value, Axes], Value] = {}

    def in_kept_order(self, op: Op) -> Callable[[], Values] | None:
        """A function that records `op` in the order that an operand is kept in, if there is one."""
        operands = op.operands
        if op.name == "transpose" and self._is_convolved(operands[0]):
            return lambda: [self._keep(operands[0], inverse(op.params["permutation"]))]
        kept = [self._kept[x] for x in operands if x in self._kept]
        if kept:
            order, x = kept[0]
        elif self._is_of_all_pairs(op):
            x = operands[0]
            order = (x.ndim - 1, *range(x.ndim - 1))
        else:
            return None
        if op.name == "transpose":
            return lambda: [self._keep(x, at(inverse(op.params["permutation"]), order))]
        if op.name == "reshape":
            shape = op.params["shape"]
            grown = _order_after_reshape(order, operands[0].shape, shape)
            return (lambda: [self._keep(reshape(x, at(shape, grown)), grown)]) if grown else None
        if op.name == "broadcast_in_dim":
            return lambda: [self._broadcast(x, order, **op.params)]
        if isinstance(op.primitive, Reduction):
            axes = at(inverse(order), op.params["axes"])
            return lambda: [self._keep(bind(op.name, x, axes=axes), _ranks(without(order, axes)))]
        if op.name.startswith("window_") and not _keeps_ties(op.params["window"], order):
            return None
        return (
            (lambda: self._reordered(op, order))
            if op.name in _BY_AXIS or is_pointwise(op)
            else None
        )

    def _reordered(self, op: Op, order: Axes) -> Values:
        place = inverse(order)
        params = {**op.params, **{x: at(op.params[x], order) for x in _BY_AXIS.get(op.name, ())}}
        if "axis" in params:
            params["axis"] = place[params["axis"]]
        if "axes" in params:
            params["axes"] = at(place, params["axes"])
        moved = [self._in_order(x, order) if x.ndim else x for x in op.operands]
        return [self._keep(result, order) for result in bind_all(op.name, moved, **params)]

    def _is_convolved(self, x: Value) -> bool:
        merged = produced_by("reshape", x, self._producer)
        return bool(merged and produced_by("conv", merged.operands[0], self._producer))

    def _is_of_all_pairs(self, op: Op) -> bool:
        sources = map(self._producer, op.operands)
        is_binary = len(op.operands) == 2 and is_pointwise(op)
        return is_binary and all(
            source and _has_short_rows(source, self._target) for source in sources
        )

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
            elif op and (op.name == "slice" or is_pointwise(op)):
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


def _order_after_reshape(order: Axes, before: Shape, after: Shape) -> Axes | None:
    """Axes may be split anyhow, but only those that are neighbours in memory may be merged."""
    long = [axis for axis in order if before[axis] != 1]
    starts = {old[0]: (old, new) for old, new in reshape_groups(before, after) if old}
    grown: list[int] = []
    while long and 0 not in before:
        old, new = starts.get(long[0], ((), ()))
        if not old or tuple(long[: len(old)]) != old:
            return None
        grown, long = [*grown, *new], long[len(old) :]
    return (*without(range(len(after)), grown), *grown) if grown else None
