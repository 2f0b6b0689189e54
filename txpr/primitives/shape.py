"""Changing the shape of an array, and the order of its elements."""

import math
from typing import Any

import numpy as np

from txpr.builder import bind
from txpr.compose import broadcast, reshape, total, transpose
from txpr.errors import ShapeError
from txpr.lists import at, inverse, shifted, without
from txpr.primitive import Expense, Producers, Simple, primitive
from txpr.primitives.checks import check_axes, check_kind, check_one_per_axis
from txpr.primitives.movement import Movement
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


@primitive("transpose")
class Transpose(Movement):
    is_view = True

    def infer(self, x: ArrayType, *, permutation: Axes) -> ArrayType:
        check_one_per_axis(self.name, "the permutation", permutation, x)
        check_axes(self.name, "the permutation", permutation, x.ndim)
        return x.with_shape(at(x.shape, permutation))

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


@primitive("rev")
class Reverse(Movement):
    def infer(self, x: ArrayType, *, axes: Axes) -> ArrayType:
        check_axes(self.name, "axes", axes, x.ndim)
        return x

    def compute(self, x: NDArray, *, axes: Axes) -> Any:
        return np.flip(x, axes)

    def transpose(self, cotangent: Value, x: Linear, *, axes: Axes) -> list[Value]:
        return [bind(self.name, cotangent, axes=axes)]

    def batch(self, size: int, batched: Flags, x: Value, *, axes: Axes) -> Value:
        return bind(self.name, x, axes=shifted(axes))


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

    def compute(self, *, shape: Shape, axis: int, dtype: DType) -> Any:
        line = np.arange(shape[axis]).astype(dtype)
        return np.broadcast_to(line.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)

    def jvp(self, *args: Any, **params: Any) -> Tangent:
        raise AssertionError("iota has no operand to perturb")

    def batch(self, *args: Any, **params: Any) -> Value:
        raise AssertionError("iota has no operand to batch")

    def count_flops(self, op: Op) -> int:
        return 0
