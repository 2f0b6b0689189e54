"""Slicing and joining at fixed positions. Pad is the transpose of slice, concatenate of split."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from txpr.axes import ArrayAxes, Axis, Outline, PaddedValues, Padder, capacities, tie
from txpr.builder import bind, bind_all
from txpr.compose import all_batched, broadcast, concatenate, select, total
from txpr.errors import ShapeError
from txpr.factors import (
    Factors,
    along,
    differing,
)
from txpr.lists import without
from txpr.padding import (
    START,
    Offset,
    filled,
    placed_at,
    progression,
    replaced,
    resized,
    spread_out,
    take,
    total_length,
    window_at,
)
from txpr.primitive import (
    Cotangents,
    Expense,
    Linearity,
    Operands,
    Primitive,
    Producers,
    Types,
    Values,
    primitive,
)
from txpr.primitives.checks import check_axes, check_one_per_axis, check_same_dtype
from txpr.primitives.movement import Movement
from txpr.tangents import Cotangent, Linear, Tangent, instantiate
from txpr.tape import Op
from txpr.types import BOOL, ArrayType, Flags, NDArray, Shape, dilated
from txpr.values import Literal, Value

# For each axis: how many elements go before the first, after the last, and between neighbours.
Padding: TypeAlias = tuple[tuple[int, int, int], ...]

# Up to this stride, a slice is taken to have the same for all sizes.
_USUAL_STEP = 2
# The padding "SAME" adds no more than this before an array, for the usual windows.
_USUAL_EDGE = 3


def _resized(x: ArrayType, axis: int, size: int) -> ArrayType:
    return x.with_shape(replaced(x.shape, axis, size))


@primitive("slice")
class Slice(Movement):
    def infer(self, x: ArrayType, *, starts: Shape, stops: Shape, strides: Shape) -> ArrayType:
        for role, entries in (("starts", starts), ("stops", stops), ("strides", strides)):
            check_one_per_axis(self.name, role, entries, x)
        spans = list(zip(starts, stops, strides, x.shape, strict=True))
        if not all(0 <= start <= stop <= size and step > 0 for start, stop, step, size in spans):
            raise ShapeError(
                f"slice: cannot slice {x} from {starts} to {stops} in steps of {strides}.\n"
                "Each axis needs 0 <= start <= stop <= size, and a positive step."
            )
        return x.with_shape(len(range(*span[:3])) for span in spans)

    def factors(self, op: Op) -> Factors:
        return along(op, differing(op.operands[0].shape, op.results[0].shape))

    def compute(self, x: NDArray, *, starts: Shape, stops: Shape, strides: Shape) -> Any:
        return x[tuple(map(slice, starts, stops, strides))]

    def transpose(
        self, cotangent: Value, x: Linear, *, starts: Shape, stops: Shape, strides: Shape
    ) -> list[Value]:
        padding = tuple(
            (start, size - start - dilated(taken, step), step - 1)
            for start, step, size, taken in zip(
                starts, strides, x.type.shape, cotangent.shape, strict=True
            )
        )
        return [bind("pad", cotangent, Literal(cotangent.type.with_shape(()), 0), padding=padding)]

    def batch(
        self, size: int, batched: Flags, x: Value, *, starts: Shape, stops: Shape, strides: Shape
    ) -> Value:
        return bind(self.name, x, starts=(0, *starts), stops=(size, *stops), strides=(1, *strides))

    def simplify(
        self, producer: Producers, x: Value, *, starts: Shape, stops: Shape, strides: Shape
    ) -> Value | None:
        return x if stops == x.shape and not any(starts) and set(strides) <= {1} else None

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        triples = zip(operands[0], op.results[0].shape, op.params["strides"], strict=True)
        return [
            tuple(
                outline.unchanged(axis) if size == axis.size else outline.part(size, axis, stride)
                for axis, size, stride in triples
            )
        ]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        ((x, wholes),), (parts,) = operands, results
        starts, strides = [START] * x.ndim, list(op.params["strides"])
        for axis, (whole, part) in enumerate(zip(wholes, parts, strict=True)):
            if part is whole:
                continue
            # A window that keeps its size and lies near the end is likely to move with the end.
            start, stop = op.params["starts"][axis], op.params["stops"][axis]
            moves = whole.varies and not part.varies and whole.size - stop < start
            starts[axis] = padder.number(start, moves)
            if (step := _varying_step(strides[axis], whole, padder)) is not None:
                x = take(x, progression(starts[axis], step, part.capacity), axis)
                starts[axis], strides[axis] = START, 1
        return [window_at(x, starts, parts, tuple(strides))]


def _varying_step(step: int, along: Axis, padder: Padder) -> Value | None:
    """An input for a `step` that follows the size, as that along a flattened diagonal does."""
    if step <= _USUAL_STEP or not along.varies:
        return None
    value = padder.number(step, False)
    return None if isinstance(value, Literal) else value


@primitive("pad")
class Pad(Movement):
    """Negative padding at an edge crops."""

    repeats = True
    linearity = Linearity.JOINT

    def infer(self, x: ArrayType, filler: ArrayType, *, padding: Padding) -> ArrayType:
        check_same_dtype(self.name, x, filler)
        check_one_per_axis(self.name, "the padding", padding, x)
        if filler.ndim:
            raise ShapeError(f"pad: the padding value must be a scalar, got {filler}.")
        shape = [
            before + dilated(size, interior + 1) + after
            for size, (before, after, interior) in zip(x.shape, padding, strict=True)
        ]
        if any(size < 0 for size in shape) or any(interior < 0 for *_, interior in padding):
            raise ShapeError(
                f"pad: cannot pad {x} by {padding}.\n"
                "Crop no more than there is, and keep interior padding at 0 or more."
            )
        return x.with_shape(shape)

    def factors(self, op: Op) -> Factors:
        return along(op, [i for i, widths in enumerate(op.params["padding"]) if any(widths)])

    def compute(self, x: NDArray, filler: NDArray, *, padding: Padding) -> Any:
        shape, sources, targets = [], [], []
        for size, (before, after, interior) in zip(x.shape, padding, strict=True):
            step = interior + 1
            shape.append(before + dilated(size, interior + 1) + after)
            first, stop = max(-(before // step), 0), min(-((before - shape[-1]) // step), size)
            count = max(stop - first, 0)
            sources.append(slice(first, first + count))
            targets.append(slice(before + first * step, before + (first + count) * step, step))
        result = np.full(shape, filler, x.dtype)
        result[tuple(targets)] = x[tuple(sources)]
        return result

    def transpose(
        self, cotangent: Value, x: Value | Linear, filler: Value | Linear, *, padding: Padding
    ) -> list[Value | None]:
        zero = Literal(cotangent.type.with_shape(()), 0)
        edges_undone = tuple((-before, -after, 0) for before, after, _ in padding)
        inner = bind(self.name, cotangent, zero, padding=edges_undone)
        strides = tuple(interior + 1 for *_, interior in padding)
        to_x = bind("slice", inner, starts=(0,) * inner.ndim, stops=inner.shape, strides=strides)
        if not isinstance(filler, Linear):
            return [to_x, None]
        is_filler = _filled_places(x.type.shape, padding)
        return [to_x, total(select(is_filler, cotangent, 0), range(cotangent.ndim))]

    def batch(
        self, size: int, batched: Flags, x: Value, filler: Value, *, padding: Padding
    ) -> Value:
        padding = ((0, 0, 0), *padding)
        if not batched[1]:
            return bind(self.name, x, filler, padding=padding)
        x, filler = all_batched((x, filler), batched, size)
        padded = bind(self.name, x, Literal(x.type.with_shape(()), 0), padding=padding)
        return select(
            _filled_places(x.shape, padding), broadcast(filler, padded.shape, [0]), padded
        )

    def simplify(
        self, producer: Producers, x: Value, filler: Value, *, padding: Padding
    ) -> Value | None:
        return None if any(map(any, padding)) else x

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        triples = zip(operands[0], op.results[0].shape, op.params["padding"], strict=True)
        return [
            tuple(
                outline.unchanged(axis)
                if size == axis.size
                else outline.following(size, [axis], interior + 1)
                for axis, size, (*_, interior) in triples
            )
        ]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        (x, (filler, _)), (out,), padding = operands, results, op.params["padding"]
        along = [i for i, own in enumerate(padding) if any(own) or out[i] is not x.axes[i]]
        offsets = [Offset()] * len(out)
        for axis in along:
            before, after, _ = padding[axis]
            offsets[axis] = _offset(x.axes[axis], out[axis], before, after, padder)
        value = filled(x, filler, along)
        steps = [interior + 1 for *_, interior in padding]
        for axis, new in enumerate(out):
            if (step := _varying_step(steps[axis], new, padder)) is not None:
                value = spread_out(value, filler, offsets[axis].start, step, new.capacity, axis)
                offsets[axis], steps[axis] = Offset(), 1
        return [placed_at(value, filler, offsets, tuple(steps), capacities(out))]


def _filled_places(shape: Shape, padding: Padding) -> Value:
    kept, filled = Literal(ArrayType(shape, BOOL), False), Literal(ArrayType((), BOOL), True)
    return bind("pad", kept, filled, padding=padding)


def _offset(old: Axis, new: Axis, before: int, after: int, padder: Padder) -> Offset:
    """Where a `pad` puts its operand. That is an input if it is likely to depend on a size."""
    if not old.varies:
        return Offset(padder.number(before, new.varies and after < before))
    if not (old.is_strided or new.is_strided) or abs(before) > _USUAL_EDGE:
        return Offset(padder.number(before, False))
    is_centred = after != 0 and 0 <= abs(after) - abs(before) <= 1  # as "SAME" has it
    return Offset(padder.number(before, is_centred), _USUAL_EDGE)


@primitive("concatenate")
class Concatenate(Movement):
    linearity = Linearity.JOINT

    def infer(self, first: ArrayType, *rest: ArrayType, axis: int) -> ArrayType:
        check_axes(self.name, "axis", (axis,), first.ndim)
        for other in rest:
            check_same_dtype(self.name, first, other)
            has_rank = other.ndim == first.ndim
            if not has_rank or without(other.shape, [axis]) != without(first.shape, [axis]):
                raise ShapeError(
                    f"concatenate: cannot join {first} and {other} along axis {axis}.\n"
                    "The arrays must have one rank, and the same size on every other axis."
                )
        return _resized(first, axis, sum(x.shape[axis] for x in (first, *rest)))

    def factors(self, op: Op) -> Factors:
        return along(op, [op.params["axis"]])

    def compute(self, *parts: NDArray, axis: int) -> Any:
        return np.concatenate(parts, axis)

    def transpose(self, cotangent: Value, *parts: Value | Linear, axis: int) -> Values:
        sizes = tuple(part.type.shape[axis] for part in parts)
        return bind_all("split", [cotangent], sizes=sizes, axis=axis)

    def batch(self, size: int, batched: Flags, *parts: Value, axis: int) -> Value:
        return concatenate(all_batched(parts, batched, size), axis + 1)

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        axis = op.params["axis"]
        others = tie(*(without(axes, [axis]) for axes in operands))
        joined = outline.following(op.results[0].shape[axis], [axes[axis] for axes in operands])
        return [(*others[:axis], joined, *others[axis:])]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        axis = op.params["axis"]
        parts, joined = [x.value for x in operands], [x.axes[axis] for x in operands]
        first = next((i for i, own in enumerate(joined) if own.varies), len(parts))
        shape = replaced(parts[0].shape, axis, sum(capacities(joined)))
        result = resized(concatenate(parts[: first + 1], axis), shape)
        # Each later part is written over the padding of the one before it.
        for i in range(first + 1, len(parts)):
            starts = [total_length(joined[:i]) if k == axis else START for k in range(len(shape))]
            result = bind("dynamic_update_slice", result, parts[i], *starts)
        return [result]


@primitive("split")
class Split(Primitive):
    """Consecutive slices, whose cotangents are joined once instead of each being padded."""

    expense = Expense.FREE
    is_movement = True
    linearity = Linearity.SEPARATE

    def infer_types(self, types: Types, regions: tuple[()], *, sizes: Shape, axis: int) -> Types:
        if len(types) != 1:
            raise ShapeError(f"split: takes one operand, got {len(types)}.")
        (x,) = types
        check_axes(self.name, "axis", (axis,), x.ndim)
        if not sizes or sum(sizes) != x.shape[axis]:
            raise ShapeError(f"split: sizes {sizes} do not add up to axis {axis} of {x}.")
        return [_resized(x, axis, size) for size in sizes]

    def factors(self, op: Op) -> Factors:
        return along(op, [op.params["axis"]])

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], *, sizes: Shape, axis: int
    ) -> Sequence[NDArray]:
        return np.split(arrays[0], list(itertools.accumulate(sizes[:-1])), axis)

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        tangent = instantiate(tangents[0], primals[0].type)
        return bind_all(self.name, primals, **op.params), bind_all(
            self.name, [tangent], **op.params
        )

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        values, masks = [], []
        for result, part in zip(op.results, cotangents, strict=True):
            values.append(Literal(result.type, 0) if part is None else part.value)
            uniform = Literal(result.type.with_dtype(BOOL), part is not None)
            masks.append(uniform if part is None or part.mask is None else part.mask)
        is_masked = any(part is not None and part.mask is not None for part in cotangents)
        axis = op.params["axis"]
        return [
            Cotangent(concatenate(values, axis), concatenate(masks, axis) if is_masked else None)
        ]

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        parts = bind_all(self.name, operands, sizes=op.params["sizes"], axis=op.params["axis"] + 1)
        return parts, (True,) * len(parts)

    def count_flops(self, op: Op) -> int:
        return 0

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        (axes,), axis = operands, op.params["axis"]
        parts = [outline.part(size, axes[axis]) for size in op.params["sizes"]]
        return [(*axes[:axis], part, *axes[axis + 1 :]) for part in parts]

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        ((x, axes),), axis = operands, op.params["axis"]
        parts = [own[axis] for own in results]
        if not any(part.varies for part in (axes[axis], *parts)):
            return None
        starts = [
            [total_length(parts[:i]) if k == axis else START for k in range(x.ndim)]
            for i in range(len(parts))
        ]
        return [window_at(x, *pair, (1,) * x.ndim) for pair in zip(starts, results, strict=True)]
