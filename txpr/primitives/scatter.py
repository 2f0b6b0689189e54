"""Writing windows at computed indices."""

import functools
import math
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from txpr.axes import ArrayAxes, AxisList, Outline, Padded, PaddedValues, Padder, require_fixed, tie
from txpr.builder import bind, bind_all
from txpr.compose import all_batched, broadcast, convert, iota, reshape, select, unreduce
from txpr.errors import ShapeError
from txpr.factors import (
    Factors,
    Refuse,
    accept,
    dims_of,
)
from txpr.lists import at, without
from txpr.padding import again, filled, is_real
from txpr.primitive import Linearity, Simple, Values, primitive
from txpr.primitives.checks import check_kind, check_same_dtype
from txpr.primitives.windows import Windows, clamp_starts, indexing_factors, out_of_range
from txpr.sharding import ShardedDims, Sharding
from txpr.tangents import ZERO, Linear, Tangent, instantiate, only_where, through
from txpr.tape import Op
from txpr.types import (
    ANY,
    I32,
    NUMBER,
    ORDERED,
    ArrayType,
    Axes,
    DType,
    Flags,
    NDArray,
    Shape,
    accumulator,
    bounds,
    counter_dtype,
)
from txpr.values import Literal, Value

_KINDS = {"set": ANY, "add": NUMBER, "mul": NUMBER, "min": ORDERED, "max": ORDERED}
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


@primitive("scatter")
class Scatter(Simple):
    """A window that does not fit is dropped whole. See `Windows` for the axes.

    Where windows overlap they are all combined. Under "set" the last one wins; on an accelerator
    any may, unless the scatter is differentiated. `unique` promises that none overlap.
    """

    linearity = Linearity.JOINT

    def infer(
        self,
        x: ArrayType,
        indices: ArrayType,
        updates: ArrayType,
        *,
        update: typing.Literal["set", "add", "mul", "min", "max"],
        unique: bool = False,
        window_dims: Axes = (),
        collapsed: Axes = (),
        index_map: Axes = (),
        operand_batch: Axes = (),
        index_batch: Axes = (),
    ) -> ArrayType:
        check_same_dtype(self.name, x, updates)
        check_kind(f"scatter {update}", x, _KINDS[update])
        windows = Windows(window_dims, collapsed, index_map, operand_batch, index_batch)
        windows.check(self.name, x, indices)
        has_rank = updates.ndim == indices.ndim - 1 + len(window_dims)
        sizes = windows.sizes(x.shape, updates.shape) if has_rank else ()
        if not has_rank or updates.shape != windows.shape(indices.shape, sizes):
            raise ShapeError(
                f"scatter: the updates {updates} must have the axes of the indices {indices} "
                f"but the last, and a window's axes at {list(window_dims)}."
            )
        windows.check_sizes(self.name, x, sizes)
        return x

    def factors(self, op: Op) -> Factors:
        return indexing_factors(op)

    def result_dims(self, op: Op, refuse: Refuse) -> Sequence[ShardedDims]:
        """The array that is updated keeps its sharding, so there is nothing to refuse."""
        (found,) = super().result_dims(op, accept)
        return [Sharding().with_dims(dims_of(op.operands[0])).joined(Sharding(found)).dims]

    def linear_operands(self, op: Op) -> Sequence[Sequence[int]]:
        return [[0, 2]] if op.params["update"] in ("set", "add") else []

    def compute(
        self,
        x: NDArray,
        indices: NDArray,
        updates: NDArray,
        *,
        update: str,
        unique: bool,
        **axes: Axes,
    ) -> Any:
        windows = Windows(**axes)
        sizes = windows.sizes(x.shape, updates.shape)
        starts = clamp_starts(indices, windows.last_starts(x.shape, sizes))
        fits = np.all(starts == indices, axis=-1)
        updates = np.moveaxis(updates, windows.window_dims, range(fits.ndim, updates.ndim))
        targets = np.zeros(updates.shape, np.intp)
        for axis, coordinate in enumerate(windows.coordinates(starts, sizes)):
            targets += coordinate * math.prod(x.shape[axis + 1 :])
        # Flat and in the order of the indices, in which NumPy lets the last write win.
        targets, updates = targets[fits].ravel(), updates[fits].ravel()
        result = x.flatten()
        if update == "set":
            result[targets] = updates
        else:
            result = result.astype(accumulator(x.dtype), copy=False)
            _UFUNCS[update].at(result, targets, updates.astype(result.dtype, copy=False))
        return result.reshape(x.shape)

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        x, indices, updates = primals
        targets = Targets.of(op, indices)
        if op.params["update"] != "set" or not targets.may_overlap:
            return super().jvp_op(op, primals, tangents)
        # Two scatters may choose different winners, so the result and its tangent share one choice.
        write = targets.overwriting()
        dx, dupdates = instantiate(tangents[0], x.type), instantiate(tangents[2], updates.type)
        return (write(x, updates),), (write(dx, dupdates),)

    def jvp(
        self,
        out: Value,
        x: Value,
        indices: Value,
        updates: Value,
        dx: Tangent,
        _: Tangent,
        dupdates: Tangent,
        *,
        update: str,
        unique: bool,
        **axes: Axes,
    ) -> Tangent:
        targets = Targets(x.type, indices, updates.type, Windows(**axes), unique)
        if update == "mul":
            return _product_tangent(targets, x, updates, dx, dupdates)
        if update in ("min", "max"):
            return _extremum_tangent(targets, out, x, updates, dx, dupdates)
        return targets.write(update, instantiate(dx, x.type), instantiate(dupdates, updates.type))

    def transpose(
        self,
        cotangent: Value,
        x: Value | Linear,
        indices: Value | Linear,
        updates: Value | Linear,
        *,
        update: str,
        unique: bool,
        **axes: Axes,
    ) -> list[Value | None]:
        if isinstance(indices, Linear) or update not in ("set", "add"):
            raise self.not_linear()
        targets = Targets(x.type, indices, updates.type, Windows(**axes), unique)
        to_x, to_updates = cotangent, None
        if isinstance(updates, Linear):  # before the write, which can then be in place
            is_contested = update == "set" and targets.may_overlap
            shows = targets.winners() if is_contested else targets.kept()
            to_updates = select(shows, targets.read(cotangent), 0)
        if update == "set" and isinstance(x, Linear):
            to_x = targets.write("set", cotangent, Literal(updates.type, 0))
        return [to_x, None, to_updates]

    def batch(
        self,
        size: int,
        batched: Flags,
        x: Value,
        indices: Value,
        updates: Value,
        *,
        update: str,
        unique: bool,
        **axes: Axes,
    ) -> Value:
        x, updates = all_batched((x, updates), batched[::2], size)
        windows = Windows(**axes).with_batch(True, batched[1])
        return Targets(x.type, indices, updates.type, windows, unique).write(update, x, updates)

    def count_flops(self, op: Op) -> int:
        return 0 if op.params["update"] == "set" else op.operands[2].type.size

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        (x, indices, updates), windows = operands, Windows.of(op)
        tie(at(x, windows.operand_batch), at(indices, windows.index_batch))
        tie(indices[:-1], at(updates, windows.index_dims(len(updates))))
        outline.avoid(indices[-1:])
        for dim, axis in zip(windows.window_dims, windows.spanned(len(x)), strict=True):
            tie([updates[dim]], [outline.part(updates[dim].size, x[axis])])
        return [x]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        (x, indices, (updates, update_axes)), windows = operands, Windows.of(op)
        window = windows.window_axes(x.axes, update_axes)
        whole, starts = windows.with_room(x, window), _kept_starts(op, x.axes, window, indices)
        # The padding of a window that spans only part of an axis would land on real elements.
        pairs = zip(windows.window_dims, windows.spanned(whole.ndim), strict=True)
        partial = {dim: axis for dim, axis in pairs if window[axis] is not x.axes[axis]}
        if (mask := is_real(update_axes, partial)) is None:
            return again(op, [whole, starts, updates])
        if (update := op.params["update"]) != "set":
            neutral = _neutral(update, updates.dtype)
            return again(op, [whole, starts, select(mask, updates, neutral)], unique=False)
        if any(axis.size > 1 for axis in without(indices.axes[:-1], windows.index_batch)):
            # It writes back what was there, which is wrong if another window has replaced that.
            require_fixed(
                op, [window[axis] for axis in partial.values() if axis in windows.index_map]
            )
        before = Targets(whole.type, starts, updates.type, windows, False).read(whole)
        return again(op, [whole, starts, select(mask, updates, before)])


class Targets(NamedTuple):
    """The elements that one scatter writes, for reading and writing other arrays there."""

    operand: ArrayType
    indices: Value
    updates: ArrayType
    windows: Windows
    unique: bool

    @classmethod
    def of(cls, op: Op, indices: Value) -> Self:
        """The targets of the scatter `op`, if it is given these `indices`."""
        windows = Windows.of(op)
        return cls(op.operands[0].type, indices, op.operands[2].type, windows, op.params["unique"])

    @property
    def sizes(self) -> Shape:
        """The size of a window on each axis of the operand."""
        return self.windows.sizes(self.operand.shape, self.updates.shape)

    @property
    def last_starts(self) -> list[int]:
        return self.windows.last_starts(self.operand.shape, self.sizes)

    @property
    def may_overlap(self) -> bool:
        """Whether two updates may land on one element."""
        count = math.prod(without(self.indices.shape[:-1], self.windows.index_batch))
        return not self.unique and count > 1 and self.updates.size > 0

    @property
    def is_aligned(self) -> bool:
        """Whether windows have starts, and overlap only if those are equal, as rows do."""
        indexed, shape = self.windows.index_map, self.operand.shape
        return bool(indexed) and all(self.sizes[axis] in (1, shape[axis]) for axis in indexed)

    def write(self, update: str, x: Value, updates: Value) -> Value:
        axes = self.windows._asdict()
        return bind("scatter", x, self.indices, updates, update=update, unique=self.unique, **axes)

    def collect(self, updates: Value) -> Value:
        """For each element of the operand, the sum of the `updates` that land on it."""
        return self.write("add", Literal(self.operand.with_dtype(updates.dtype), 0), updates)

    def read(self, x: Value) -> Value:
        return bind("gather", x, self.indices, sizes=self.sizes, **self.windows._asdict())

    def _for_each_update(self, per_window: Value) -> Value:
        return broadcast(per_window, self.updates.shape, self.windows.index_dims(self.updates.ndim))

    def kept(self) -> Value:
        """Which updates are not dropped."""
        return self._for_each_update(~out_of_range(self.indices, self.last_starts))

    def landings(self) -> Value:
        """For each update, the row-major position of its element, or -1 if it is dropped."""
        size = self.operand.size
        numbers = reshape(iota((size,), 0, counter_dtype(size)), self.operand.shape)
        return select(self.kept(), self.read(numbers), -1)

    def ranks(self) -> Value:
        """The position of each window in the order of writing."""
        shape = self.indices.shape[:-1]
        return reshape(iota((math.prod(shape),), 0, counter_dtype(math.prod(shape))), shape)

    def last_ranks(self) -> Value:
        """For each aligned window that fits, the rank of the last one with the same start."""
        windows, ranks = self.windows, self.ranks()
        axes = sorted(windows.index_map + windows.operand_batch)
        indexed, batch = (
            tuple(map(axes.index, x)) for x in (windows.index_map, windows.operand_batch)
        )
        # A table with an element for each start.
        shape = [self.operand.shape[axis] for axis in axes]
        for axis, last in zip(indexed, self.last_starts, strict=True):
            shape[axis] = last + 1
        table = ranks.type.with_shape(shape)
        points = Windows((), tuple(sorted(indexed)), indexed, batch, windows.index_batch)
        starts = Targets(table, self.indices, ranks.type, points, unique=False)
        return starts.read(starts.write("max", Literal(table, -1), ranks))

    def only(self, is_chosen: Value) -> Self:
        """The same targets, but that each window is dropped unless it `is_chosen` and fits.

        No two of those that are chosen may overlap.
        """
        is_chosen &= ~out_of_range(self.indices, self.last_starts)
        starts = convert(self.indices, counter_dtype(max(self.operand.shape)))
        is_chosen = unreduce(is_chosen, starts.shape, (starts.ndim - 1,))
        return self._replace(indices=select(is_chosen, starts, -1), unique=True)

    def overwriting(self) -> Callable[[Value, Value], Value]:
        """A function that writes `updates` over `x`, where the last wins on every platform."""
        if self.is_aligned:
            winners = self.only(self.last_ranks().equals(self.ranks()))
            return functools.partial(winners.write, "set")
        flat, landings = self.operand.with_shape([self.operand.size]), self.landings()
        indices = reshape(select(self.winners(), landings, -1), (*landings.shape, 1))
        elements = Targets(flat, indices, self.updates, Windows((), (0,), (0,)), unique=True)
        return lambda x, new: reshape(elements.write("set", reshape(x, flat.shape), new), x.shape)

    def winners(self) -> Value:
        """Which updates are the last to be written to their element."""
        ranks = self._for_each_update(self.ranks())
        last = self.write("max", Literal(self.operand.with_dtype(ranks.dtype), -1), ranks)
        return self.read(last).equals(ranks)


def _extremum_tangent(
    targets: Targets, out: Value, x: Value, updates: Value, dx: Tangent, dupdates: Tangent
) -> Tangent:
    """The mean tangent of all that tie for the result, the operand included."""
    wide = accumulator(x.dtype)
    x_wins = x.equals(out) | x.differs(x)
    update_wins = updates.equals(targets.read(out)) | updates.differs(updates)
    ties = targets.write("add", convert(x_wins, wide), convert(update_wins, wide))
    tangent = only_where(x_wins, dx) + through(targets.collect, only_where(update_wins, dupdates))
    return through(lambda d: convert(convert(d, wide) / ties, x.dtype), tangent)


def _product_tangent(
    targets: Targets, x: Value, updates: Value, dx: Tangent, dupdates: Tangent
) -> Tangent:
    """The product rule. It divides by nothing, and so is exact at zeros, to any order."""
    wide = accumulator(x.dtype)

    def by_updates(d: Value) -> Value:
        others = convert(targets.read(x), wide)
        if not targets.unique and updates.type.size:
            others *= _product_of_others(targets, convert(updates, wide))
        return convert(
            targets.collect(convert(d, wide) * select(targets.kept(), others, 0)), x.dtype
        )

    by_x = through(lambda d: d * targets.write("mul", Literal(x.type, 1), updates), dx)
    return by_x + (through(by_updates, dupdates) if x.type.size else ZERO)


def _product_of_others(targets: Targets, updates: Value) -> Value:
    """For each update, the product of the others that land on the same element."""
    count = updates.type.size
    landings = reshape(targets.landings(), [count])
    ranks = iota((count,), 0, counter_dtype(count))
    landings, order = bind_all("sort", [landings, ranks], axis=0, keys=1)
    axes = Windows((), (0,), (0,), (), ())._asdict()
    order = reshape(order, (count, 1))
    factors = bind("gather", reshape(updates, [count]), order, sizes=(1,), **axes)

    def neighbours(x: Value, distance: int) -> Value:
        """The element that lies `distance` before each, or 1 if that has another target."""
        padding = ((distance, -distance, 0),)
        shifted, theirs = (
            bind("pad", v, Literal(v.type.with_shape(()), 1), padding=padding)
            for v in (x, landings)
        )
        return select(theirs.equals(landings), shifted, 1)

    def on_one_side(step: int) -> Value:
        """Each round doubles how many of its neighbours an element has multiplied."""
        product = neighbours(factors, step)
        for bit in range((count - 1).bit_length()):
            product *= neighbours(product, step << bit)
        return product

    others = on_one_side(1) * on_one_side(-1)
    unsorted = bind("scatter", others, order, others, update="set", unique=True, **axes)
    return reshape(unsorted, updates.shape)


def _neutral(update: str, dtype: DType) -> Any:
    """The update that changes nothing."""
    if update in ("min", "max"):
        least, greatest = bounds(dtype)
        return least if update == "max" else greatest
    return -0.0 if update == "add" else 1


def _kept_starts(op: Op, x: AxisList, window: AxisList, indices: Padded) -> Value:
    """Padded `indices`, out of range in their padding and where a true window does not fit."""
    windows, (starts, axes) = Windows.of(op), indices
    require_fixed(op, axes[-1:] if windows.index_map else without(axes, windows.index_batch))
    if starts.dtype.itemsize < I32.itemsize:  # which might reach every element
        starts = convert(starts, I32)
    nowhere = bounds(starts.dtype)[1]
    # A window of one element may stay, as it then lands in the padding of `x`.
    if any(
        window[axis].varies or (x[axis].varies and window[axis].size > 1)
        for axis in windows.index_map
    ):
        starts = select(starts <= windows.true_last_starts(x, window, starts), starts, nowhere)
    return filled(Padded(starts, axes), nowhere, without(range(len(axes)), windows.index_batch))
