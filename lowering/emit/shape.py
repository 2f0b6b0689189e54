"""Primitives that move elements about."""

from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.syntax import ints, tensor
from txpr.tape import Op
from txpr.types import ArrayType, Axes, DType, Shape, counter_dtype


@lowering_rule("broadcast_in_dim")
def _broadcast(emitter: Emitter, op: Op, x: Ssa, *, shape: Shape, dims: Axes) -> Ssa:
    return emitter.op("broadcast_in_dim", [x], op.results[0].type, f", dims = {ints(dims)}")


@lowering_rule("reshape")
def _reshape(emitter: Emitter, op: Op, x: Ssa, *, shape: Shape) -> Ssa:
    return emitter.op("reshape", [x], op.results[0].type).with_origin(x.origin)


@lowering_rule("transpose")
def _transpose(emitter: Emitter, op: Op, x: Ssa, *, permutation: Axes) -> Ssa:
    result = emitter.op("transpose", [x], op.results[0].type, f", dims = {ints(permutation)}")
    return result.with_origin(x.origin)


@lowering_rule("rev")
def _reverse(emitter: Emitter, op: Op, x: Ssa, *, axes: Axes) -> Ssa:
    return reverse(emitter, x, axes)


def reverse(emitter: Emitter, x: Ssa, axes: Axes) -> Ssa:
    if not axes:
        return x
    return emitter.op("reverse", [x], x.type, f", dims = {ints(axes)}").with_origin("rev")


@lowering_rule("iota")
def _iota(emitter: Emitter, op: Op, *, shape: Shape, axis: int, dtype: DType) -> Ssa:
    return iota(emitter, op.results[0].type, axis)


def iota(emitter: Emitter, type: ArrayType, axis: int) -> Ssa:
    counted = type.with_dtype(counter_dtype(type.shape[axis]))
    indices = emitter.define(f"stablehlo.iota dim = {axis} : {tensor(counted)}", counted)
    return emitter.convert(indices, type.dtype)


@lowering_rule("concatenate")
def _concatenate(emitter: Emitter, op: Op, *parts: Ssa, axis: int) -> Ssa:
    return emitter.op("concatenate", parts, op.results[0].type, f", dim = {axis}")
