"""Primitives that move elements about."""

import itertools

from lowering.emit.emitter import Emitter, Ssa, spelling
from lowering.emit.syntax import ints, tensor
from txpr.builder import bind
from txpr.mesh import size_of
from txpr.primitives.slicing import Padding
from txpr.tape import Op
from txpr.types import BOOL, ArrayType, Axes, DType, Shape, counter_dtype
from txpr.values import Literal


@spelling("broadcast_in_dim")
def _broadcast(emitter: Emitter, op: Op, x: Ssa, *, shape: Shape, dims: Axes) -> Ssa:
    return emitter.op("broadcast_in_dim", [x], op.results[0].type, f", dims = {ints(dims)}")


@spelling("reshape")
def _reshape(emitter: Emitter, op: Op, x: Ssa, *, shape: Shape) -> Ssa:
    return emitter.op("reshape", [x], op.results[0].type)


@spelling("transpose")
def _transpose(emitter: Emitter, op: Op, x: Ssa, *, permutation: Axes) -> Ssa:
    return emitter.op("transpose", [x], op.results[0].type, f", dims = {ints(permutation)}")


@spelling("rev")
def _reverse(emitter: Emitter, op: Op, x: Ssa, *, axes: Axes) -> Ssa:
    return emitter.op("reverse", [x], x.type, f", dims = {ints(axes)}") if axes else x


@spelling("iota")
def _iota(emitter: Emitter, op: Op, *, shape: Shape, axis: int, dtype: DType) -> Ssa:
    return iota(emitter, op.results[0].type, axis)


def iota(emitter: Emitter, type: ArrayType, axis: int) -> Ssa:
    counted = type.with_dtype(counter_dtype(type.shape[axis]))
    indices = emitter.define(f"stablehlo.iota dim = {axis} : {tensor(counted)}", counted)
    return emitter.convert(indices, type.dtype)


@spelling("slice")
def _slice(emitter: Emitter, op: Op, x: Ssa, *, starts: Shape, stops: Shape, strides: Shape) -> Ssa:
    x = _apart_from_prefix(emitter, x, starts, stops)
    return _sliced(emitter, x, starts, stops, strides, op.results[0].type)


def _apart_from_prefix(emitter: Emitter, x: Ssa, starts: Shape, stops: Shape) -> Ssa:
    """XLA takes a prefix for the whole if their blocks are of one length, unless it is a copy's."""
    devices = size_of(emitter.unit.mesh)
    counts = [count for count in range(2, devices + 1) if devices % count == 0]
    edges = zip(starts, stops, x.type.shape, strict=True)
    prefixes = [(stop, size) for start, stop, size in edges if start == 0 < stop < size]
    is_alike = any(-stop // n == -size // n for stop, size in prefixes for n in counts)
    return emitter.expand(lambda x: [bind("barrier", x)], x)[0] if is_alike else x


def _sliced(
    emitter: Emitter, x: Ssa, starts: Shape, stops: Shape, strides: Shape, result: ArrayType
) -> Ssa:
    spans = ", ".join(map("{}:{}:{}".format, starts, stops, strides))
    return emitter.op("slice", [x], result, f" [{spans}]")


@spelling("split")
def _split(emitter: Emitter, op: Op, x: Ssa, *, sizes: Shape, axis: int) -> list[Ssa]:
    starts, stops, parts = [0] * x.type.ndim, list(x.type.shape), []
    # One copy for all parts, or XLA would not see that a roll needs only its neighbours' edges.
    x = _apart_from_prefix(emitter, x, tuple(starts), op.results[0].shape)
    for result, stop in zip(op.results, itertools.accumulate(sizes), strict=True):
        starts[axis], stops[axis] = stop - result.shape[axis], stop
        parts.append(
            _sliced(emitter, x, tuple(starts), tuple(stops), (1,) * x.type.ndim, result.type)
        )
    return parts


@spelling("pad")
def _pad(emitter: Emitter, op: Op, x: Ssa, filler: Ssa, *, padding: Padding) -> Ssa:
    result, given = op.results[0].type, op.operands[1]
    if not emitter.unit.is_partitioned:
        return _padded(emitter, x, filler, padding, result)
    if isinstance(given, Literal) and not any(given.scalar.tobytes()):
        return _padded_then_cropped(emitter, x, filler, padding, result)
    # Along a cut axis, XLA would give two like pads of one array the filler of the first.
    marks = emitter.filled(x.type.with_dtype(BOOL), True)
    inside, padded = (
        _padded_then_cropped(
            emitter,
            y,
            emitter.filled(y.type.with_shape(()), 0),
            padding,
            result.with_dtype(y.type.dtype),
        )
        for y in (marks, x)
    )
    outside = emitter.op("broadcast_in_dim", [filler], result, f", dims = {ints(())}")
    return emitter.op("select", [inside, padded, outside], result)


def _padded_then_cropped(
    emitter: Emitter, x: Ssa, filler: Ssa, padding: Padding, result: ArrayType
) -> Ssa:
    """XLA partitions negative padding wrongly."""
    crops = [(max(-before, 0), max(-after, 0)) for before, after, _ in padding]
    if not any(map(any, crops)):
        return _padded(emitter, x, filler, padding, result)
    padding = tuple((max(before, 0), max(after, 0), step) for before, after, step in padding)
    edges = list(zip(result.shape, crops, strict=True))
    wider = _padded(emitter, x, filler, padding, result.with_shape(n + sum(c) for n, c in edges))
    starts = tuple(start for start, _ in crops)
    stops = tuple(start + size for size, (start, _) in edges)
    wider = _apart_from_prefix(emitter, wider, starts, stops)
    return _sliced(emitter, wider, starts, stops, (1,) * result.ndim, result)


def _padded(emitter: Emitter, x: Ssa, filler: Ssa, padding: Padding, result: ArrayType) -> Ssa:
    low, high, interior = (ints(entry[i] for entry in padding) for i in range(3))
    return emitter.op(
        "pad", [x, filler], result, f", low = {low}, high = {high}, interior = {interior}"
    )


@spelling("concatenate")
def _concatenate(emitter: Emitter, op: Op, *parts: Ssa, axis: int) -> Ssa:
    return emitter.op("concatenate", parts, op.results[0].type, f", dim = {axis}")
