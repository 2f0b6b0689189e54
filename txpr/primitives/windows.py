"""How gather and scatter address an array: each reads or writes windows at computed starts.

`indices` holds one index vector, along its last axis, for each window. The array of all windows
has the other axes of `indices`, with a window's own axes at `window_dims`.
"""

from typing import NamedTuple, Self

import numpy as np

from txpr.axes import Axis, AxisList, Padded
from txpr.builder import bind
from txpr.compose import broadcast, concatenate, total
from txpr.errors import ShapeError
from txpr.factors import Factors
from txpr.lists import at, shifted, without
from txpr.padding import at_least, last_start, room_for
from txpr.primitives.checks import check_axes, check_indices, check_one_per_axis
from txpr.tape import Op
from txpr.types import I32, I64, NUMBER, ArrayType, Axes, NDArray, Shape, bounds
from txpr.values import Literal, Value


class Windows(NamedTuple):
    """StableHLO's dimension numbers, under names that suit both gather and scatter."""

    # Where a window's axes stand in the array of windows.
    window_dims: Axes
    # Axes of the operand along which a window has size 1, and no axis.
    collapsed: Axes
    # The axis of the operand on which each entry of an index vector gives the start.
    index_map: Axes
    # Axes of the operand and of the indices that run together, as under `vmap`.
    operand_batch: Axes = ()
    index_batch: Axes = ()

    @classmethod
    def of(cls, op: Op) -> Self:
        """The addressing of a gather or a scatter."""
        return cls(*(op.params[name] for name in cls._fields))

    def spanned(self, rank: int) -> Axes:
        """The axes of the operand that are axes of a window."""
        return without(range(rank), self.collapsed + self.operand_batch)

    def check(self, name: str, x: ArrayType, indices: ArrayType) -> None:
        check_indices(name, indices)
        if indices.shape[-1:] != (len(self.index_map),):
            raise ShapeError(
                f"{name}: the last axis of the indices {indices} must have one entry for each of "
                f"the indexed axes {list(self.index_map)}."
            )
        check_axes(name, "collapsed and batch axes", self.collapsed + self.operand_batch, x.ndim)
        check_axes(name, "indexed and batch axes", self.index_map + self.operand_batch, x.ndim)
        check_axes(name, "batch axes of the indices", self.index_batch, indices.ndim - 1)
        spanned = len(self.spanned(x.ndim))
        check_axes(name, "window axes", self.window_dims, indices.ndim - 1 + spanned)
        if len(self.window_dims) != spanned:
            raise ShapeError(
                f"{name}: a window of {x} has {spanned} axes that are neither collapsed nor batch "
                f"axes, but {len(self.window_dims)} window axes are named."
            )
        for axes in (self.window_dims, self.collapsed, self.operand_batch):
            if list(axes) != sorted(axes):
                raise ShapeError(f"{name}: the axes {list(axes)} must be in increasing order.")
        if at(x.shape, self.operand_batch) != at(indices.shape, self.index_batch):
            raise ShapeError(f"{name}: the batch axes of {x} and {indices} must have equal sizes.")

    def check_sizes(self, name: str, x: ArrayType, sizes: Shape) -> None:
        check_one_per_axis(name, "the window", sizes, x)
        fits = all(0 <= size <= whole for size, whole in zip(sizes, x.shape, strict=True))
        thin = at(sizes, self.collapsed + self.operand_batch)
        batch = [min(size, 1) for size in at(x.shape, self.operand_batch)]
        if not fits or thin != (*[1] * len(self.collapsed), *batch):
            raise ShapeError(
                f"{name}: cannot take windows of shape {sizes} from {x}.\n"
                "A window must fit in the array, with size 1 on collapsed and batch axes."
            )

    def shape(self, index_shape: Shape, sizes: Shape) -> Shape:
        """The shape of the array of windows."""
        shape = list(index_shape[:-1])
        for dim, axis in zip(self.window_dims, self.spanned(len(sizes)), strict=True):
            shape.insert(dim, sizes[axis])
        return tuple(shape)

    def sizes(self, operand_shape: Shape, windows_shape: Shape) -> Shape:
        """The size of a window on each axis of the operand."""
        sizes = {axis: min(operand_shape[axis], 1) for axis in self.operand_batch}
        spanned = self.spanned(len(operand_shape))
        sizes.update(zip(spanned, at(windows_shape, self.window_dims), strict=True))
        return tuple(sizes.get(axis, 1) for axis in range(len(operand_shape)))

    def index_dims(self, rank: int) -> Axes:
        """Where the axes of the indices stand in an array of windows of this rank."""
        return without(range(rank), self.window_dims)

    def last_starts(self, operand_shape: Shape, sizes: Shape) -> list[int]:
        """The greatest start, for each entry of an index vector, at which a window fits."""
        return [operand_shape[axis] - sizes[axis] for axis in self.index_map]

    def coordinates(self, starts: NDArray, sizes: Shape) -> list[NDArray]:
        """For each axis of the operand, the coordinate of every element of every window.

        The arrays broadcast to the axes of the indices followed by those of a window.
        """
        spanned = self.spanned(len(sizes))
        grid = np.indices(starts.shape[:-1] + at(sizes, spanned), sparse=True)
        coordinates = [np.zeros((1,) * len(grid), np.intp)] * len(sizes)
        for axis, line in zip(spanned, grid[starts.ndim - 1 :], strict=True):
            coordinates[axis] = line
        for axis, dim in zip(self.operand_batch, self.index_batch, strict=True):
            coordinates[axis] = grid[dim]
        for entry, axis in enumerate(self.index_map):
            start = starts[..., entry].reshape(starts.shape[:-1] + (1,) * len(spanned))
            coordinates[axis] = coordinates[axis] + start
        return coordinates

    def with_batch(self, operand: bool, indices: bool) -> Self:
        """The addressing once the operand, the indices or both have a new first axis."""
        window_dims = shifted(self.window_dims)
        operand_batch = shifted(self.operand_batch, operand)
        index_batch = shifted(self.index_batch, indices)
        if operand and indices:
            operand_batch, index_batch = (0, *operand_batch), (0, *index_batch)
        elif operand:
            window_dims = (0, *window_dims)
        collapsed, index_map = shifted(self.collapsed, operand), shifted(self.index_map, operand)
        return type(self)(window_dims, collapsed, index_map, operand_batch, index_batch)

    def window_axes(self, x: AxisList, windows: AxisList) -> AxisList:
        """For padding: a window's axis on each axis of `x`, given those of the array of windows."""
        spanned = dict(zip(self.spanned(len(x)), at(windows, self.window_dims), strict=True))
        return tuple(spanned.get(i) or Axis(min(axis.size, 1)) for i, axis in enumerate(x))

    def true_last_starts(self, x: AxisList, window: AxisList, indices: Value) -> Value:
        """For padding: `last_starts` by the true sizes, as an array like `indices`."""
        entry = indices.type.with_shape([1])
        limits = [last_start(x[axis], window[axis], entry) for axis in self.index_map]
        return broadcast(concatenate(limits, 0), indices.shape, [indices.ndim - 1])

    def with_room(self, x: Padded, window: AxisList) -> Value:
        """For padding: `x`, large enough for a padded window wherever the true one fits."""
        return at_least(
            x.value,
            (
                room_for(whole, own) if axis in self.index_map else own.capacity
                for axis, (whole, own) in enumerate(zip(x.axes, window, strict=True))
            ),
        )


def clamp_starts(indices: NDArray, last_starts: list[int]) -> NDArray:
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, bounds(I64)[1])
    return np.clip(indices.astype(np.intp), 0, np.array(last_starts, np.intp))


def _limits(indices: Value, last_starts: list[int]) -> Value:
    """`last_starts` in the type of `indices`. A limit that it cannot hold is never reached."""
    limits = [min(start, bounds(indices.dtype)[1]) for start in last_starts]
    if len(set(limits)) <= 1:
        return Literal(indices.type, max(limits, default=0))
    vector = concatenate([Literal(indices.type.with_shape([1]), limit) for limit in limits], 0)
    return broadcast(vector, indices.shape, [indices.ndim - 1])


def clamped(indices: Value, last_starts: list[int]) -> Value:
    """The starts at which a gather reads."""
    return bind(
        "min", bind("max", indices, Literal(indices.type, 0)), _limits(indices, last_starts)
    )


def out_of_range(indices: Value, last_starts: list[int]) -> Value:
    """For each index vector, whether a scatter drops its window."""
    outside = (indices < 0) | (indices > _limits(indices, last_starts))
    return total(outside, [indices.ndim - 1])


def indexing_factors(op: Op) -> Factors:
    """For a gather or a scatter. If the indexed axis is sharded, a device sees to its rows."""
    windows, (x, indices, *updates) = Windows.of(op), op.operands
    sizes = windows.sizes(x.shape, updates[0].shape) if updates else op.params["sizes"]
    can_add = x.type.kind in NUMBER and op.params.get("update", "add") == "add"
    rows = windows.collapsed if indices.dtype == I32 and (updates or can_add) else ()

    def can_shard(axis: int) -> bool:
        if axis in windows.index_map:
            return axis in rows
        return axis in windows.operand_batch or sizes[axis] == x.shape[axis]

    table = tuple(i if can_shard(i) else None for i in range(x.ndim))
    batch = dict(zip(windows.index_batch, windows.operand_batch, strict=True))
    are_independent = can_add or not updates
    lookups = [
        batch.get(i, x.ndim + i if are_independent else None) for i in range(indices.ndim - 1)
    ]
    all_windows = list(lookups)
    for place, axis in zip(windows.window_dims, windows.spanned(x.ndim), strict=True):
        all_windows.insert(place, table[axis])
    if updates:
        return Factors([table, (*lookups, None), tuple(all_windows)], [table])
    return Factors([table, (*lookups, None)], [tuple(all_windows)])
