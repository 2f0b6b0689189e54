"""The masks of attention, and whether they are known to be causal."""

import functools
from collections.abc import Collection, Iterator
from typing import Literal as Choice
from typing import NamedTuple

import ml_dtypes
import numpy as np

from lowering.tuning.attention.axes import Axis, Labelled, Order, grouped, sizes
from txpr.interpret import evaluate
from txpr.primitive import Producers
from txpr.primitives.elementwise import Elementwise
from txpr.types import DType, NDArray
from txpr.values import Constant, Literal, Value

# The steps that make a mask are followed back this far.
_MAX_DEPTH = 12
# A mask is worked out about this many elements at a time.
_BLOCK = 2**22


def highest_fill(dtype: DType) -> float:
    """The greatest logit that is taken to leave its key out: -1e9 must, in any rounding."""
    return max(-9e8, float(ml_dtypes.finfo(dtype).min))


class Condition(NamedTuple):
    """A key counts where the `mask` is true, or false, or where it is 0 and added to the logit."""

    mask: Labelled
    counts_if: Choice["true", "false", "zero"]


def conditions_of(mask: Labelled, is_negated: bool, producer: Producers) -> Iterator[Condition]:
    """The conditions that together say `mask`, or its negation."""
    mask = mask.origin(producer)
    op = producer(mask.value)
    if op is not None and op.name in ("not", "or" if is_negated else "and"):
        for x in op.operands:
            yield from conditions_of(
                Labelled(x, mask.order), is_negated != (op.name == "not"), producer
            )
    else:
        yield Condition(mask, "false" if is_negated else "true")


class _UnknownError(Exception):
    """A mask depends on the program's inputs, or does more than leave keys out."""


def causal_reach(
    conditions: Collection[Condition], queries: Axis, keys: Axis, producer: Producers
) -> int | None:
    """The `n` for which query `i` always sees just the keys `i - n < j <= i`, if there is one."""
    if queries.size != keys.size:
        return None
    others = {axis for x in conditions for axis in x.mask.order} - {queries, keys}
    order, step = (*sorted(others), queries, keys), max(_BLOCK // keys.size, 1)

    def allowed(rows: slice) -> NDArray:
        masks = (_holds(x, _Block(order, rows, producer)) for x in conditions)
        return functools.reduce(np.logical_and, masks)

    try:
        last_row = allowed(slice(-1, None))
        reach = int(np.broadcast_to(last_row[(0,) * (len(order) - 1)], keys.size).sum())
        for start in range(0, queries.size, step):
            rows = slice(start, start + step)
            i, j = np.arange(queries.size)[rows, None], np.arange(keys.size)
            if (allowed(rows) != ((j <= i) & (j > i - reach))).any():
                return None
    except _UnknownError:
        return None
    return reach or None


class _Block(NamedTuple):
    """Some `rows`, along the last axis but one of `order`."""

    order: Order
    rows: slice
    producer: Producers

    def of(self, x: Labelled, depth: int = 0) -> NDArray:
        """These elements of `x`, with size 1 along the axes on which they do not depend."""
        return self._of_origin(*x.origin(self.producer), depth).astype(x.value.dtype, copy=False)

    def _of_origin(self, x: Value, order: Order, depth: int) -> NDArray:
        if isinstance(x, Literal):
            return self._placed(x.scalar, ())
        if isinstance(x, Constant):
            return self._placed(x.to_numpy(), order)
        op = self.producer(x)
        if op is None or depth > _MAX_DEPTH:
            raise _UnknownError
        if op.name == "iota" and (groups := grouped(order, x.shape)):
            along = op.params["axis"]
            return self._placed(np.arange(x.shape[along]).astype(x.dtype), groups[along])
        if not isinstance(op.primitive, Elementwise):
            raise _UnknownError
        operands = [self.of(Labelled(y, order), depth + 1) for y in op.operands]
        return evaluate(op.primitive, np.broadcast_arrays(*operands), op.params, (), [x.type])[0]

    def _placed(self, array: NDArray, order: Order) -> NDArray:
        moved = np.reshape(array, sizes(order)).transpose(
            [order.index(axis) for axis in self.order if axis in order]
        )
        whole = np.expand_dims(moved, [i for i, axis in enumerate(self.order) if axis not in order])
        return whole[..., self.rows, :] if self.order[-2] in order else whole


def _holds(condition: Condition, block: _Block) -> NDArray:
    mask = block.of(condition.mask)
    if condition.counts_if != "zero":
        return mask if condition.counts_if == "true" else ~mask
    is_zero: NDArray = mask == 0
    if not (is_zero | (mask <= highest_fill(mask.dtype))).all():
        raise _UnknownError
    return is_zero
