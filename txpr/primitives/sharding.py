"""Telling the compiler how a value is to be sharded on a mesh. The value stays what it is."""

from collections.abc import Sequence
from typing import Any

from txpr.axes import ArrayAxes, PaddedValues, Padder
from txpr.builder import bind
from txpr.errors import ShapeError
from txpr.mesh import MeshAxes, OpenDims, Varying, block_counts, block_type, check_mesh, named_axes
from txpr.padding import again, resized
from txpr.primitive import (
    Cotangents,
    Expected,
    Operands,
    Producers,
    Simple,
    Tracking,
    Values,
    Varied,
    primitive,
    sole,
)
from txpr.tangents import Tangent
from txpr.tape import Op
from txpr.types import ArrayType, Flags, NDArray
from txpr.values import Fixed, Value


class Hint(Simple):
    def compute(self, x: NDArray, *others: NDArray, **params: Any) -> Any:
        return x

    def count_flops(self, op: Op) -> int:
        return 0

    def independent_axes(self, op: Op) -> int:
        return op.results[0].ndim


@primitive("sharding_constraint")
class Constraint(Hint):
    """The identity, whose result is to be sharded as `dims` say. So are its derivatives.

    Along `unreduced` and `reduced` axes the value is replicated, and only marked for `shard_map`.
    """

    is_view = True

    def infer(
        self,
        x: ArrayType,
        *,
        mesh: MeshAxes,
        devices: tuple[int, ...],
        dims: OpenDims,
        unreduced: tuple[str, ...] = (),
        reduced: tuple[str, ...] = (),
    ) -> ArrayType:
        check_mesh(self.name, mesh, devices)
        block_type(self.name, x, dims, mesh)
        return x

    def jvp(self, out: Value, x: Value, dx: Value, **params: Any) -> Tangent:
        return bind(self.name, dx, **params)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        cotangent = sole(cotangents)
        params = {**op.params, "unreduced": ()}
        return [cotangent._replace(value=bind(self.name, cotangent.value, **params))]

    def batch(self, size: int, batched: Flags, x: Value, *, dims: OpenDims, **rest: Any) -> Value:
        return bind(self.name, x, dims=(None, *dims), **rest)

    def vary_op(
        self, op: Op, varying: Sequence[Varying], how: Tracking, expected: Expected
    ) -> Varied:
        if not how.mark:
            return super().vary_op(op, varying, how, expected)
        return Varied(op, varying, [named_axes(op.params[how.mark], op.params["mesh"])])

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        x, counts = (
            operands[0].value,
            block_counts(op.params["dims"], op.params["mesh"], len(results[0])),
        )
        shape = tuple(size + -size % count for size, count in zip(x.shape, counts, strict=True))
        return again(op, [resized(x, shape)])


@primitive("shard_like")
class ShardLike(Hint):
    """The first operand, sharded as the second is."""

    def infer(self, x: ArrayType, model: ArrayType) -> ArrayType:
        if x.shape != model.shape:
            raise ShapeError(f"{self.name}: operands must have one shape, got {x} and {model}.")
        return x

    def jvp(self, out: Value, x: Value, model: Value, dx: Tangent, dmodel: Tangent) -> Tangent:
        return dx

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        return [sole(cotangents), None]

    def batch_op(self, op: Op, operands: Any, batched: Flags, size: int) -> tuple[Any, Flags]:
        return [bind(self.name, *operands) if all(batched) else operands[0]], batched[:1]

    def batch(self, *args: Any) -> Value:
        raise AssertionError("the result is batched only if the first operand is")

    def vary_op(
        self, op: Op, varying: Sequence[Varying], how: Tracking, expected: Expected
    ) -> Varied:
        if not how.mark:
            return super().vary_op(op, varying, how, expected)
        return Varied(op, varying, varying[1:])

    def simplify(self, producer: Producers, x: Value, model: Value) -> Value | None:
        return x if isinstance(model, Fixed) else None
