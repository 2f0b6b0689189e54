"""Changing the shape of an array, and the order of its elements."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from txpr.axes import ArrayAxes, Axis, AxisList, Outline, PaddedValues, Padder, capacities, new_axes
from txpr.builder import bind
from txpr.compose import broadcast, reshape, total, transpose
from txpr.errors import ShapeError
from txpr.factors import (
    Factors,
    Refuse,
    along,
    reshaped_dims,
)
from txpr.lists import at, inverse, shifted, without
from txpr.padding import again, divided, flipped, merged, resized
from txpr.primitive import Expense, Producers, Simple, Values, primitive
from txpr.primitives.checks import check_axes, check_kind, check_one_per_axis
from txpr.primitives.movement import Movement
from txpr.sharding import ShardedDims
from txpr.tangents import Linear, Tangent
from txpr.tape import Op
from txpr.types import NUMBER, ArrayType, Axes, DType, Flags, NDArray, Shape
from txpr.values import Value


@primitive("broadcast_in_dim")
class Broadcast(Movement):
    """Axis `i` of the operand becomes axis `dims[i]` of the result, and may grow from size 1."""

    repeats = True
    is_expansion = True
    is_view = True

    def infer(self, x: ArrayType, *, shape: Shape, dims: Axes) -> ArrayType:
        check_one_per_axis(self.name, "dims", dims, x)
        check_axes(self.name, "dims", dims, len(shape))
        if any(size not in (1, shape[dim]) for size, dim in zip(x.shape, dims, strict=True)):
            raise ShapeError(
                f"{self.name}: cannot put the axes of {x} at {list(dims)} of shape {shape}.\n"
                "Each must have size 1 or the size of the axis that it becomes."
            )
        return x.with_shape(shape)

    def factors(self, op: Op) -> Factors:
        shape, pairs = op.params["shape"], zip(op.params["dims"], op.operands[0].shape, strict=True)
        kept = tuple(axis if size == shape[axis] else None for axis, size in pairs)
        return Factors([kept], [tuple(range(len(shape)))])

    def compute(self, x: NDArray, *, shape: Shape, dims: Axes) -> Any:
        if x.flags.c_contiguous and x.size:  # as below, at a quarter of the cost
            strides = [0] * len(shape)
            for axis, dim in enumerate(dims):
                strides[dim] = x.strides[axis] * (x.shape[axis] > 1)
            return np.ndarray(shape, x.dtype, x, 0, strides)
        sizes = dict(zip(dims, x.shape, strict=True))
        aligned = x.transpose(inverse(dims)).reshape([sizes.get(i, 1) for i in range(len(shape))])
        return np.broadcast_to(aligned, shape)

    def transpose(self, cotangent: Value, x: Linear, *, shape: Shape, dims: Axes) -> list[Value]:
        kept = [dim for size, dim in zip(x.type.shape, dims, strict=True) if size == shape[dim]]
        summed = total(cotangent, without(range(len(shape)), kept))
        return [reshape(transpose(summed, inverse(inverse(kept))), x.type.shape)]

    def batch(self, size: int, batched: Flags, x: Value, *, shape: Shape, dims: Axes) -> Value:
        return broadcast(x, (size, *shape), (0, *shifted(dims)))

    def simplify(self, producer: Producers, x: Value, *, shape: Shape, dims: Axes) -> Value | None:
        inner = producer(x)
        if inner and inner.primitive is self:
            return broadcast(inner.operands[0], shape, at(dims, inner.params["dims"]))
        return x if x.shape == shape and dims == tuple(range(x.ndim)) else None

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        given = dict(zip(op.params["dims"], operands[0], strict=True))
        return [
            tuple(
                given[dim] if dim in given and given[dim].size == size else Axis(size)
                for dim, size in enumerate(op.params["shape"])
            )
        ]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        ((x, axes),), (out,), dims = operands, results, op.params["dims"]
        shape = tuple(a.capacity if a is b else 1 for a, b in zip(axes, at(out, dims), strict=True))
        return again(op, [resized(x, shape)], shape=capacities(out))


@primitive("reshape")
class Reshape(Movement):
    is_view = True

    def infer(self, x: ArrayType, *, shape: Shape) -> ArrayType:
        if math.prod(shape) != x.size:
            raise ShapeError(
                f"reshape: cannot reshape {x}, which has {x.size} elements, to {shape}.\n"
                "Choose sizes whose product is the number of elements."
            )
        return x.with_shape(shape)

    def factors(self, op: Op) -> Factors:
        """Of axes that are merged or split, the first has the factor: its blocks lie together."""
        # For each axis that is longer than 1, the number of elements along all before it.
        before, after = (
            [math.prod(x.shape[:i]) if size > 1 else None for i, size in enumerate(x.shape)]
            for x in (*op.operands, *op.results)
        )
        return Factors(
            [tuple(start if start in after else None for start in before)],
            [tuple(start if start in before else None for start in after)],
        )

    def result_dims(self, op: Op, refuse: Refuse) -> Sequence[ShardedDims]:
        return [reshaped_dims(op, refuse)]

    def compute(self, x: NDArray, *, shape: Shape) -> Any:
        return x.reshape(shape)

    def transpose(self, cotangent: Value, x: Linear, *, shape: Shape) -> list[Value]:
        return [reshape(cotangent, x.type.shape)]

    def batch(self, size: int, batched: Flags, x: Value, *, shape: Shape) -> Value:
        return reshape(x, (size, *shape))

    def simplify(self, producer: Producers, x: Value, *, shape: Shape) -> Value | None:
        inner = producer(x)
        if inner and inner.primitive is self:
            return reshape(inner.operands[0], shape)
        return x if x.shape == shape else None

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        (old,), new = operands, list(new_axes(op.params["shape"]))
        for before, after in _groups(op.operands[0].shape, op.params["shape"]):
            if len(before) == len(after) == 1:
                new[after[0]] = old[before[0]]
            else:
                outline.same_product(at(old, before), at(new, after))
        return [tuple(new)]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        ((x, old),), (new,) = operands, results
        x = resized(x, tuple(1 if axis.size == 1 else axis.capacity for axis in old))
        for before, after in reversed(_groups(op.operands[0].shape, op.params["shape"])):
            # With the axes of size 1 between them, which no longer have padding.
            axes = [Axis(1) if a.size == 1 else a for a in old[before[0] : before[-1] + 1]]
            if axes != (wanted := list(at(new, after))) and any(a.varies for a in axes + wanted):
                x = divided(merged(x, before[0], axes), before[0], wanted)
        return [reshape(x, (1 if axis.size == 1 else axis.capacity for axis in new))]

    def moved_axes(self, op: Op, operands: ArrayAxes, results: ArrayAxes) -> dict[int, int]:
        old, new = _places(operands[0]), _places(results[0])
        return dict(zip(new, old, strict=True)) if [*old.values()] == [*new.values()] else {}


def _places(axes: AxisList) -> dict[int, tuple[Axis, int]]:
    """Each padded axis by its position, with the number of elements along all before it."""
    counts = itertools.accumulate([axis.size for axis in axes], operator.mul, initial=1)
    return {i: pair for i, pair in enumerate(zip(axes, counts, strict=False)) if pair[0].varies}


@primitive("transpose")
class Transpose(Movement):
    is_view = True

    def infer(self, x: ArrayType, *, permutation: Axes) -> ArrayType:
        check_one_per_axis(self.name, "the permutation", permutation, x)
        check_axes(self.name, "the permutation", permutation, x.ndim)
        return x.with_shape(at(x.shape, permutation))

    def factors(self, op: Op) -> Factors:
        return Factors([tuple(range(op.operands[0].ndim))], [op.params["permutation"]])

    def compute(self, x: NDArray, *, permutation: Axes) -> Any:
        return x.transpose(permutation)

    def transpose(self, cotangent: Value, x: Linear, *, permutation: Axes) -> list[Value]:
        return [transpose(cotangent, inverse(permutation))]

    def batch(self, size: int, batched: Flags, x: Value, *, permutation: Axes) -> Value:
        return transpose(x, (0, *shifted(permutation)))

    def simplify(self, producer: Producers, x: Value, *, permutation: Axes) -> Value | None:
        inner = producer(x)
        if inner and inner.primitive is self:
            return transpose(inner.operands[0], at(inner.params["permutation"], permutation))
        return x if permutation == tuple(range(x.ndim)) else None

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [at(operands[0], op.params["permutation"])]

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        return None

    def moved_axes(self, op: Op, operands: ArrayAxes, results: ArrayAxes) -> dict[int, int]:
        return dict(enumerate(op.params["permutation"]))


@primitive("rev")
class Reverse(Movement):
    def infer(self, x: ArrayType, *, axes: Axes) -> ArrayType:
        check_axes(self.name, "axes", axes, x.ndim)
        return x

    def factors(self, op: Op) -> Factors:
        return along(op, op.params["axes"])

    def compute(self, x: NDArray, *, axes: Axes) -> Any:
        return np.flip(x, axes)

    def transpose(self, cotangent: Value, x: Linear, *, axes: Axes) -> list[Value]:
        return [bind(self.name, cotangent, axes=axes)]

    def batch(self, size: int, batched: Flags, x: Value, *, axes: Axes) -> Value:
        return bind(self.name, x, axes=shifted(axes))

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return operands

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        return [flipped(operands[0], op.params["axes"])]


@primitive("iota")
class Iota(Simple):
    """Each element is its own index along `axis`."""

    is_expansion = True
    expense = Expense.CHEAP

    def infer(self, *, shape: Shape, axis: int, dtype: DType) -> ArrayType:
        result = ArrayType(shape, dtype)
        check_axes(self.name, "axis", (axis,), len(shape))
        check_kind(self.name, result, NUMBER, "the dtype")
        return result

    def factors(self, op: Op) -> Factors:
        return along(op, ())

    def compute(self, *, shape: Shape, axis: int, dtype: DType) -> Any:
        line = np.arange(shape[axis]).astype(dtype)
        return np.broadcast_to(line.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)

    def jvp(self, *args: Any, **params: Any) -> Tangent:
        raise AssertionError("iota has no operand to perturb")

    def batch(self, *args: Any, **params: Any) -> Value:
        raise AssertionError("iota has no operand to batch")

    def count_flops(self, op: Op) -> int:
        return 0

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [new_axes(op.params["shape"])]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        return again(op, [], shape=capacities(results[0]))


def _groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Pairs of the shortest runs of axes that hold the same elements. They leave out size 1."""
    if 0 in old:
        return []
    ends = set(itertools.accumulate(old, operator.mul)) & set(
        itertools.accumulate(new, operator.mul)
    )

    def runs(shape: Shape) -> list[list[int]]:
        found: list[list[int]] = [[]]
        for axis, count in enumerate(itertools.accumulate(shape, operator.mul)):
            if shape[axis] > 1:
                found[-1].append(axis)
                if count in ends:
                    found.append([])
        return found[:-1]

    return list(zip(runs(old), runs(new), strict=True))
