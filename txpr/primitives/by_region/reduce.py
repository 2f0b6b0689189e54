"""Reductions over axes and over windows."""

import abc
import math
from typing import Any

import numpy as np

from txpr.builder import bind, bind_all
from txpr.compose import all_batched, broadcast, reshape, select
from txpr.cost import total_flops
from txpr.errors import ShapeError
from txpr.lists import shifted, split_list, without
from txpr.primitive import PRIMITIVES, Types, Values, primitive
from txpr.primitives.by_region.model import Modelled, check_alike, check_region, scalars
from txpr.primitives.checks import check_axes
from txpr.primitives.slicing import Padding
from txpr.primitives.sliding import check_positive, fold_padded_windows, on_elements, window_counts
from txpr.tape import Op, Tape
from txpr.types import BOOL, Axes, Flags, Shape, describe, dilated
from txpr.values import Literal, Value

# Up to this many elements XLA's CPU combines one after another, and above it in a tree.
_IN_TURN = 32


class Folding(Modelled):
    """The operands are arrays of one shape, then a scalar for each that is used once, first."""

    @abc.abstractmethod
    def with_batch(self, **params: Any) -> dict[str, Any]:
        """The parameters for arrays with a new first axis."""

    def arrays(self, types: Types, region: Tape) -> Types:
        arrays, starts = split_list(types, len(types) // 2)
        check_alike(self.name, arrays)
        if list(starts) != scalars(arrays):
            raise ShapeError(f"{self.name}: {describe(starts)} do not start {describe(arrays)}.")
        check_region(self.name, region, starts * 2, starts)
        return arrays

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        count, params = len(op.results), self.with_batch(**op.params)
        operands = [*all_batched(operands[:count], batched[:count], size), *operands[count:]]
        if any(batched[count:]):  # XLA starts every result from one scalar
            return self.model(op.body, *operands, **params), (True,) * count
        return bind_all(self.name, operands, op.regions, **params), (True,) * count


@primitive("reduce_window_by")
class ReduceWindowBy(Folding):
    """Padding, and the holes that it makes between elements, add nothing to a window."""

    def infer_types(
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        padding: Padding,
        window: Shape,
        strides: Shape,
        dilation: Shape,
    ) -> Types:
        arrays = self.arrays(types, regions[0])
        check_positive(self.name, arrays[0].ndim, window=window, strides=strides, dilation=dilation)
        (padded,) = PRIMITIVES["pad"].infer_types(types[:: len(arrays)], (), padding=padding)
        counts = window_counts(padded.shape, window, strides, dilation)
        return [x.with_shape(counts) for x in arrays]

    def model(self, region: Tape, *operands: Value, padding: Padding, **geometry: Shape) -> Values:
        arrays, starts = split_list(operands, len(operands) // 2)
        return _fold(region, arrays, starts, padding, **geometry)

    def with_batch(self, **params: Any) -> dict[str, Any]:
        return {name: ((0, 0, 0) if name == "padding" else 1, *x) for name, x in params.items()}

    def count_flops(self, op: Op) -> int:
        return op.results[0].type.size * math.prod(op.params["window"]) * total_flops(op.body)


@primitive("reduce_by")
class ReduceBy(Folding):
    def infer_types(self, types: Types, regions: tuple[Tape], *, axes: Axes) -> Types:
        arrays = self.arrays(types, regions[0])
        check_axes(self.name, "axes", axes, arrays[0].ndim)
        return [x.with_shape(without(x.shape, axes)) for x in arrays]

    def model(self, region: Tape, *operands: Value, axes: Axes) -> Values:
        arrays, starts = split_list(operands, len(operands) // 2)
        shape, ones = arrays[0].shape, (1,) * arrays[0].ndim
        if 0 in shape:
            return [broadcast(x, without(shape, axes), range(x.ndim)) for x in starts]
        window = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
        folded = _fold(region, arrays, starts, ((0, 0, 0),) * len(shape), window, ones, ones)
        return [reshape(x, without(shape, axes)) for x in folded]

    def with_batch(self, **params: Any) -> dict[str, Any]:
        return {"axes": shifted(params["axes"])}


def _fold(
    region: Tape,
    arrays: Values,
    starts: Values,
    padding: Padding,
    window: Shape,
    strides: Shape,
    dilation: Shape,
) -> Values:
    """Reduce each window by `region`. A start is a scalar, or an array over the first axes."""

    def combine(earlier: Values, later: Values) -> Values:
        return on_elements(region, (), [*earlier, *later])

    if math.prod(window) > _IN_TURN:
        return fold_padded_windows(combine, arrays, starts, padding, window, strides, dilation)
    there = Literal(arrays[0].type.with_dtype(BOOL), True)
    padded = [
        bind("pad", x, Literal(x.type.with_shape(()), x is not there), padding=padding)
        for x in (*arrays, there)
    ]
    counts = window_counts(padded[0].shape, window, strides, dilation)
    totals: Values = [broadcast(x, counts, range(x.ndim)) for x in starts]
    for offset in np.ndindex(window) if all(counts) else ():
        first = tuple(int(i) * apart for i, apart in zip(offset, dilation, strict=True))
        stops = tuple(map(sum, zip(first, map(dilated, counts, strides), strict=True)))
        *later, is_there = (
            bind("slice", x, starts=first, stops=stops, strides=strides) for x in padded
        )
        pairs = zip(combine(totals, later), totals, strict=True)
        totals = [select(is_there, new, old) for new, old in pairs]
    return totals
