"""Reading windows at computed indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, capacities, require_fixed, tie
from txpr.builder import bind
from txpr.factors import (
    Factors,
    Refuse,
    check_whole,
)
from txpr.lists import at
from txpr.padding import again
from txpr.primitive import Expense, Linearity, Simple, Values, primitive
from txpr.primitives.windows import Windows, clamp_starts, clamped, indexing_factors
from txpr.sharding import ShardedDims
from txpr.tangents import Linear, Tangent
from txpr.tape import Op
from txpr.types import ArrayType, Axes, Flags, NDArray, Shape
from txpr.values import Literal, Value


@primitive("gather")
class Gather(Simple):
    """Read a window at each index vector, clamped so that it fits. See `Windows` for the axes."""

    expense = Expense.MODERATE
    is_selection = True
    linearity = Linearity.SEPARATE

    def infer(
        self,
        x: ArrayType,
        indices: ArrayType,
        *,
        sizes: Shape,
        window_dims: Axes = (),
        collapsed: Axes = (),
        index_map: Axes = (),
        operand_batch: Axes = (),
        index_batch: Axes = (),
    ) -> ArrayType:
        windows = Windows(window_dims, collapsed, index_map, operand_batch, index_batch)
        windows.check(self.name, x, indices)
        windows.check_sizes(self.name, x, sizes)
        return x.with_shape(windows.shape(indices.shape, sizes))

    def factors(self, op: Op) -> Factors:
        return indexing_factors(op)

    def result_dims(self, op: Op, refuse: Refuse) -> Sequence[ShardedDims]:
        x, sizes = op.operands[0], op.params["sizes"]
        check_whole(op, x, [i for i in op.params["index_map"] if sizes[i] < x.shape[i]], refuse)
        return super().result_dims(op, refuse)

    def compute(self, x: NDArray, indices: NDArray, *, sizes: Shape, **axes: Axes) -> Any:
        windows = Windows(**axes)
        starts = clamp_starts(indices, windows.last_starts(x.shape, sizes))
        window = tuple(sizes[axis] for axis in windows.spanned(x.ndim))
        read = x[tuple(windows.coordinates(starts, sizes))]
        read = np.broadcast_to(read, indices.shape[:-1] + window)
        return np.moveaxis(read, range(indices.ndim - 1, read.ndim), windows.window_dims)

    def jvp(
        self, out: Value, x: Value, indices: Value, dx: Value, _: Tangent, **params: Any
    ) -> Tangent:
        return bind(self.name, dx, indices, **params)

    def transpose(
        self, cotangent: Value, x: Linear, indices: Value | Linear, *, sizes: Shape, **axes: Axes
    ) -> list[Value | None]:
        if isinstance(indices, Linear):
            raise self.not_linear()
        # A scatter would drop what the gather clamped, so send it to the elements that were read.
        starts = clamped(indices, Windows(**axes).last_starts(x.type.shape, sizes))
        return [bind("scatter", Literal(x.type, 0), starts, cotangent, update="add", **axes), None]

    def batch(
        self, size: int, batched: Flags, x: Value, indices: Value, *, sizes: Shape, **axes: Axes
    ) -> Value:
        if batched[0]:
            sizes = (min(size, 1) if batched[1] else size, *sizes)
        windows = Windows(**axes).with_batch(*batched)
        return bind(self.name, x, indices, sizes=sizes, **windows._asdict())

    def count_flops(self, op: Op) -> int:
        return 0

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        (x, indices), windows = operands, Windows.of(op)
        tie(at(x, windows.operand_batch), at(indices, windows.index_batch))
        outline.avoid(indices[-1:])
        result = list(indices[:-1])
        for dim, axis in zip(windows.window_dims, windows.spanned(len(x)), strict=True):
            result.insert(dim, outline.part(op.params["sizes"][axis], x[axis]))
        return [tuple(result)]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        (x, (indices, index_axes)), windows = operands, Windows.of(op)
        require_fixed(op, index_axes[-1:])
        window = windows.window_axes(x.axes, results[0])
        if any(x.axes[axis].varies or window[axis].varies for axis in windows.index_map):
            indices = bind("min", indices, windows.true_last_starts(x.axes, window, indices))
        return again(op, [windows.with_room(x, window), indices], sizes=capacities(window))
