"""Slices and pads.

Along a sharded axis, XLA makes each an exchange of edges between neighbours, which it gets wrong in
several cases. So on a mesh it is given only pads that add zeros at the ends, and plain slices.
"""

import itertools
import operator
from collections.abc import Sequence

from lowering.emit.barriers import behind_a_barrier
from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.sharding import shard_counts
from lowering.emit.syntax import ints
from txpr.builder import bind
from txpr.compose import broadcast, reshape, select
from txpr.primitives.slicing import Padding
from txpr.tape import Op
from txpr.types import BOOL, ArrayType, Shape, dilated
from txpr.values import Literal, Value


@lowering_rule("slice")
def _slice(emitter: Emitter, op: Op, x: Ssa, *, starts: Shape, stops: Shape, strides: Shape) -> Ssa:
    result = op.results[0].type
    if emitter.is_automatic:  # where XLA miscounts a slice that goes on past its last element
        strides = tuple(s if n > 1 else 1 for s, n in zip(strides, result.shape, strict=True))
        stops = tuple(map(operator.add, starts, map(dilated, result.shape, strides)))
    x = _guarded(emitter, x, list(zip(starts, stops, x.type.shape, strict=True)))
    return _sliced(emitter, x, starts, stops, strides, result)


@lowering_rule("split")
def _split(emitter: Emitter, op: Op, x: Ssa, *, sizes: Shape, axis: int) -> list[Ssa]:
    starts, stops, parts = [0] * x.type.ndim, list(x.type.shape), []
    edges = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    # One copy for all parts, or XLA would not see that a roll needs only its neighbours' edges.
    x = _guarded(emitter, x, [(*pair, x.type.shape[axis]) for pair in edges])
    for result, pair in zip(op.results, edges, strict=True):
        starts[axis], stops[axis] = pair
        parts.append(_sliced(emitter, x, starts, stops, (1,) * x.type.ndim, result.type))
    return parts


def _guarded(emitter: Emitter, x: Ssa, spans: Sequence[tuple[int, int, int]]) -> Ssa:
    """`x`, behind a barrier if XLA could go wrong in taking a span `(start, stop, of size)`."""
    if not (counts := shard_counts(emitter)):
        return x
    # It takes a prefix for the whole if their blocks are of one length.
    prefixes = [(stop, size) for start, stop, size in spans if start == 0 < stop < size]
    is_alike = any(-stop // n == -size // n for stop, size in prefixes for n in counts)
    # It makes a slice of a pad a pad that crops, and that fails if some devices get nothing of it.
    is_short = x.origin == "pad" and any(b - a < min(counts[-1], size) for a, b, size in spans)
    return behind_a_barrier(emitter, x) if is_alike or is_short else x


def _sliced(
    emitter: Emitter,
    x: Ssa,
    starts: Sequence[int],
    stops: Sequence[int],
    strides: Shape,
    result: ArrayType,
) -> Ssa:
    spans = ", ".join(map("{}:{}:{}".format, starts, stops, strides))
    return emitter.op("slice", [x], result, f" [{spans}]")


@lowering_rule("pad")
def _pad(emitter: Emitter, op: Op, x: Ssa, filler: Ssa, *, padding: Padding) -> Ssa:
    if emitter.is_automatic:
        given = op.operands[1]
        if not isinstance(given, Literal) or any(given.scalar.tobytes()):
            return emitter.expand(lambda x, c: [_by_select(x, c, padding)], x, filler)[0]
        if any(interior for *_, interior in padding):
            return emitter.expand(lambda x: [_by_reshape(x, padding)], x)[0]
        if any(min(edges) < 0 for edges in padding):
            return emitter.expand(lambda x: [_by_slice(x, padding)], x)[0]
    low, high, interior = (ints(entry[i] for entry in padding) for i in range(3))
    attributes = f", low = {low}, high = {high}, interior = {interior}"
    return emitter.op("pad", [x, filler], op.results[0].type, attributes).with_origin("pad")


def _with_zeros(x: Value, padding: Sequence[tuple[int, int, int]]) -> Value:
    if not any(map(any, padding)):
        return x
    return bind("pad", x, Literal(x.type.with_shape(()), 0), padding=tuple(padding))


def _by_select(x: Value, filler: Value, padding: Padding) -> Value:
    """A pad with any `filler`, from pads with zeros.

    XLA would give two like pads of one array the filler of the first.
    """
    is_inside = _with_zeros(Literal(x.type.with_dtype(BOOL), True), padding)
    return select(is_inside, _with_zeros(x, padding), broadcast(filler, is_inside.shape, ()))


def _by_reshape(x: Value, padding: Padding) -> Value:
    """Interior padding: each element gets its zeros along a new axis, which is not sharded."""
    edges = []
    for axis, (before, after, interior) in enumerate(padding):
        outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if interior and size > 1:
            gaps = [(0, interior if i == axis + 1 else 0, 0) for i in range(x.ndim + 1)]
            spaced = _with_zeros(reshape(x, (*outer, size, 1, *inner)), gaps)
            x, after = reshape(spaced, (*outer, size * (interior + 1), *inner)), after - interior
        edges.append((before, after, 0))
    return _with_zeros(x, edges)


def _by_slice(x: Value, padding: Padding) -> Value:
    """Negative padding, as a pad that only adds and then a slice."""
    wider = _with_zeros(x, [(max(before, 0), max(after, 0), 0) for before, after, _ in padding])
    starts = tuple(max(-before, 0) for before, _, _ in padding)
    stops = tuple(n + min(after, 0) for n, (_, after, _) in zip(wider.shape, padding, strict=True))
    return bind("slice", wider, starts=starts, stops=stops, strides=(1,) * x.ndim)
