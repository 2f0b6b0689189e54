"""Reading and writing one window at a computed start. Starts are clamped so that it fits."""

from typing import Any

from txpr.axes import ArrayAxes, AxisList, Outline, Padded, PaddedValues, Padder, capacities, tie
from txpr.builder import bind
from txpr.compose import all_batched, concatenate, reshape, select
from txpr.errors import ShapeError
from txpr.factors import (
    Factors,
    along,
    differing,
)
from txpr.padding import again, at_least, is_real, last_start, room_for
from txpr.primitive import Expense, Linearity, Operands, Simple, Types, Values, primitive
from txpr.primitives.checks import check_indices, check_one_per_axis, check_same_dtype
from txpr.primitives.windows import Windows, clamped
from txpr.tangents import Linear, Tangent, instantiate
from txpr.tape import Op
from txpr.types import ArrayType, Flags, NDArray, Shape
from txpr.values import Literal, Value


class DynamicWindow(Simple):
    """The last operands are the starts: one integer scalar for each axis."""

    def check(self, x: ArrayType, starts: Types, sizes: Shape) -> None:
        check_one_per_axis(self.name, "the starts", starts, x)
        Windows((), (), ()).check_sizes(self.name, x, sizes)
        for start in starts:
            check_indices(self.name, start)
            check_same_dtype(self.name, starts[0], start)
            if start.ndim:
                raise ShapeError(f"{self.name}: each start must be a scalar, got {start}.")

    def known(self, starts: Operands) -> list[Value]:
        values = [start for start in starts if isinstance(start, Value)]
        if len(values) < len(starts):
            raise self.not_linear()
        return values

    def count_flops(self, op: Op) -> int:
        return 0

    def padded_operands(self, x: Padded, window: AxisList, starts: PaddedValues) -> list[Value]:
        """`x` with room for the padded `window`, and the starts, clamped by the true sizes."""
        firsts = [
            bind("min", start, last_start(whole, own, start.type))
            if own is not whole and (whole.varies or own.varies)
            else start
            for whole, own, (start, _) in zip(x.axes, window, starts, strict=True)
        ]
        return [at_least(x.value, map(room_for, x.axes, window)), *firsts]


def _window(shape: Shape, starts: tuple[NDArray, ...], sizes: Shape) -> tuple[slice, ...]:
    firsts = [min(max(int(s), 0), n - k) for s, n, k in zip(starts, shape, sizes, strict=True)]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


def _with_batch_start(starts: Values) -> list[Value]:
    return [Literal(starts[0].type, 0), *starts]


def _index_vectors(starts: Values, batched: Flags, size: int) -> Value:
    return concatenate([reshape(x, (size, 1)) for x in all_batched(starts, batched, size)], 1)


def _whole_window(rank: int) -> Windows:
    return Windows(tuple(range(rank)), (), tuple(range(rank)))


@primitive("dynamic_slice")
class DynamicSlice(DynamicWindow):
    expense = Expense.FREE
    is_selection = True
    linearity = Linearity.SEPARATE

    def infer(self, x: ArrayType, *starts: ArrayType, sizes: Shape) -> ArrayType:
        self.check(x, starts, sizes)
        return x.with_shape(sizes)

    def factors(self, op: Op) -> Factors:
        return along(op, differing(op.operands[0].shape, op.results[0].shape))

    def compute(self, x: NDArray, *starts: NDArray, sizes: Shape) -> Any:
        return x[_window(x.shape, starts, sizes)]

    def jvp(self, out: Value, x: Value, *rest: Any, sizes: Shape) -> Tangent:
        starts, dx = rest[: x.ndim], rest[x.ndim]
        return bind(self.name, dx, *starts, sizes=sizes)

    def transpose(
        self, cotangent: Value, x: Linear, *starts: Value | Linear, sizes: Shape
    ) -> list[Value | None]:
        to_x = bind("dynamic_update_slice", Literal(x.type, 0), cotangent, *self.known(starts))
        return [to_x, *[None] * len(starts)]

    def batch(self, size: int, batched: Flags, x: Value, *starts: Value, sizes: Shape) -> Value:
        if not starts:
            return x
        if not any(batched[1:]):
            return bind(self.name, x, *_with_batch_start(starts), sizes=(size, *sizes))
        indices = _index_vectors(starts, batched[1:], size)
        windows = _whole_window(len(sizes)).with_batch(batched[0], True)
        sizes = (min(size, 1), *sizes) if batched[0] else sizes
        return bind("gather", x, indices, sizes=sizes, **windows._asdict())

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [tuple(map(outline.part, op.params["sizes"], operands[0]))]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        (x, *starts), (window,) = operands, results
        return again(op, self.padded_operands(x, window, starts), sizes=capacities(window))


@primitive("dynamic_update_slice")
class DynamicUpdateSlice(DynamicWindow):
    linearity = Linearity.JOINT

    def infer(self, x: ArrayType, update: ArrayType, *starts: ArrayType) -> ArrayType:
        check_same_dtype(self.name, x, update)
        self.check(x, starts, update.shape)
        return x

    def factors(self, op: Op) -> Factors:
        return along(op, differing(op.operands[0].shape, op.operands[1].shape))

    def compute(self, x: NDArray, update: NDArray, *starts: NDArray) -> Any:
        result = x.copy()
        result[_window(x.shape, starts, update.shape)] = update
        return result

    def jvp(self, out: Value, x: Value, update: Value, *rest: Any) -> Tangent:
        starts, dx, dupdate = rest[: x.ndim], rest[x.ndim], rest[x.ndim + 1]
        return bind(self.name, instantiate(dx, x.type), instantiate(dupdate, update.type), *starts)

    def transpose(
        self, cotangent: Value, x: Value | Linear, update: Value | Linear, *starts: Value | Linear
    ) -> list[Value | None]:
        known = self.known(starts)
        to_update = bind("dynamic_slice", cotangent, *known, sizes=update.type.shape)
        to_x = bind(self.name, cotangent, Literal(update.type, 0), *known)
        return [to_x, to_update, *[None] * len(starts)]

    def batch(self, size: int, batched: Flags, x: Value, update: Value, *starts: Value) -> Value:
        x, update = all_batched((x, update), batched[:2], size)
        if not starts:
            return update
        if not any(batched[2:]):
            return bind(self.name, x, update, *_with_batch_start(starts))
        windows = _whole_window(len(starts)).with_batch(True, True)
        last_starts = windows.last_starts(x.shape, update.shape)
        indices = clamped(_index_vectors(starts, batched[2:], size), last_starts)
        return bind("scatter", x, indices, update, update="set", unique=True, **windows._asdict())

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        x, update = operands[:2]
        tie(update, list(map(outline.part, op.operands[1].shape, x)))
        return [x]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        x, (update, window), *starts = operands
        whole, *firsts = self.padded_operands(x, window, starts)
        partial = [axis for axis, own in enumerate(window) if own is not x.axes[axis]]
        if (mask := is_real(window, partial)) is not None:  # its padding would cover real elements
            update = select(mask, update, bind("dynamic_slice", whole, *firsts, sizes=update.shape))
        return again(op, [whole, update, *firsts])
