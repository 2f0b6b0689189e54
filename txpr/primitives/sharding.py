"""Saying how a value is to be sharded on a mesh. The value stays what it is."""

from collections.abc import Sequence
from typing import Any

from txpr.axes import ArrayAxes, Outline
from txpr.builder import bind
from txpr.errors import ShapeError
from txpr.factors import Factors, Refuse, along
from txpr.mesh import (
    MeshAxes,
    OpenDims,
    block_counts,
    block_type,
    check_axes,
    check_mesh,
    check_names,
    named_axes,
    sized,
)
from txpr.primitive import (
    Cotangents,
    Linearity,
    Operands,
    Producers,
    Simple,
    Values,
    primitive,
    sole,
)
from txpr.sharding import Sharding
from txpr.tangents import ZERO, Cotangent, Linear, Tangent
from txpr.tape import Op
from txpr.types import ArrayType, Flags, NDArray
from txpr.values import Fixed, Value


class Hint(Simple):
    def compute(self, x: NDArray, *others: NDArray, **params: Any) -> Any:
        return x

    def factors(self, op: Op) -> Factors:
        return along(op, ())

    def linear_operands(self, op: Op) -> Sequence[Sequence[int]]:
        return [[0]]

    def shard_op(self, op: Op, refuse: Refuse) -> Sequence[Sharding]:
        return [op.operands[0].type.sharding]

    def count_flops(self, op: Op) -> int:
        return 0

    def independent_axes(self, op: Op) -> int:
        return op.results[0].ndim


@primitive("sharding_constraint")
class Constraint(Hint):
    """Tells the compiler to shard a value as `dims` say, and its derivatives. The type stays.

    If it `is_open`, the compiler may shard each dimension further. `unreduced` and `reduced` stand
    in tapes of version 1, where such values are replicated, and change nothing.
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
        is_open: bool = False,
    ) -> ArrayType:
        check_mesh(self.name, mesh, devices)
        block_type(self.name, x, dims, mesh)
        return x

    def jvp(self, out: Value, x: Value, dx: Value, **params: Any) -> Tangent:
        return bind(self.name, dx, **params)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        cotangent = sole(cotangents)
        return [cotangent._replace(value=bind(self.name, cotangent.value, **op.params))]

    def batch(self, size: int, batched: Flags, x: Value, *, dims: OpenDims, **rest: Any) -> Value:
        return bind(self.name, x, dims=(None, *dims), **rest)

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        (axes,) = operands
        outline.cut(axes, block_counts(op.params["dims"], op.params["mesh"], len(axes)))
        return operands


@primitive("reshard")
class Reshard(Constraint):
    """Gives a value the type in which the `explicit` axes among `dims` shard it, with these marks.

    A dimension that is None there stays as it is. With `devices`, it also tells the compiler that
    the value is to lie just so on that mesh, or at least so if it `is_open`.
    """

    states_sharding = carries_masks = True
    linearity = Linearity.SEPARATE

    def infer(  # type: ignore[override]
        self,
        x: ArrayType,
        *,
        dims: OpenDims,
        mesh: MeshAxes,
        explicit: tuple[str, ...],
        unreduced: tuple[str, ...] = (),
        reduced: tuple[str, ...] = (),
        devices: tuple[int, ...] = (),
        is_open: bool = False,
    ) -> ArrayType:
        check_axes(self.name, mesh)
        if devices:
            check_mesh(self.name, mesh, devices)
        check_names(self.name, (*dims, unreduced, reduced), mesh)
        block_type(self.name, x, dims, mesh)
        return x

    def shard_op(self, op: Op, refuse: Refuse) -> Sequence[Sharding]:
        (x,), dims, mesh = op.operands, op.params["dims"], op.params["mesh"]
        marks = (named_axes(op.params[mark], mesh) for mark in ("unreduced", "reduced"))
        explicit = tuple(axis for axis in mesh if axis[0] in op.params["explicit"])
        stated = Sharding((), frozenset(), *marks).with_dims(sized(dims, explicit))
        pairs = zip(x.type.dims, dims, strict=False)
        kept = Sharding().with_dims(own if names is None else () for own, names in pairs)
        return [x.type.sharding.manual.joined(stated).joined(kept)]

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        return cotangents  # the pass gives it the type that goes with the operand's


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

    def simplify(self, producer: Producers, x: Value, model: Value) -> Value | None:
        return x if isinstance(model, Fixed) else None


@primitive("transfer")
class Transfer(Hint):
    """The first operand, on the devices of the second.

    It moves something only in a tape that runs one operation at a time, as a program has one list
    of devices. That of a tangent has a third operand, which lies where the cotangent must go.
    """

    def infer(self, x: ArrayType, target: ArrayType, *source: ArrayType) -> ArrayType:
        return x

    def factors(self, op: Op) -> Factors:
        own = tuple(range(op.results[0].ndim))
        return Factors([own, *((None,) * x.ndim for x in op.operands[1:])], [own])

    def shard_op(self, op: Op, refuse: Refuse) -> Sequence[Sharding]:
        x, target, *_ = op.operands
        return [Sharding(target.type.sharding.dims if x.shape == target.shape else ())]

    def jvp(self, out: Value, x: Value, target: Value, *rest: Any) -> Tangent:
        # After the operands come their tangents.
        source, dx = (x, rest[0]) if len(rest) == 2 else rest[:2]
        return dx if dx is ZERO else bind(self.name, dx, target, source)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        cotangent, places = sole(cotangents), [x for x in operands if not isinstance(x, Linear)]
        if len(places) == 2:
            cotangent = Cotangent(bind(self.name, cotangent.settled(), *reversed(places)))
        return [cotangent, *[None] * len(places)]

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        return [bind(self.name, *operands)], batched[:1]

    def batch(self, *args: Any) -> Value:
        raise AssertionError("the result is batched only if the first operand is")
