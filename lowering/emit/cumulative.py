"""Running reductions."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from lowering.emit.emitter import Emitter, Ssa, declared, lowering_rule, types_of
from lowering.emit.sharding import replicated_along
from lowering.emit.syntax import array_attribute
from lowering.kernels.rounding import divide_up
from txpr.builder import bind, bind_all, build
from txpr.compose import concatenate, convert, move_axis, reshape, select, slice_axis
from txpr.lists import without
from txpr.primitive import Values
from txpr.primitives.cumulative import Cumulative, delayed, scaled, widest
from txpr.primitives.sort import indices_along
from txpr.tape import Op
from txpr.types import accumulator
from txpr.values import Literal, Value

# An accelerator takes so many steps of a recurrence in one thread.
_BLOCK = 8


def _looped(
    step: Callable[..., Value], start: Any, operands: Values, axis: int, reverse: bool
) -> Value:
    """Every `total = step(total, *slices)` along `axis`, in the dtype of the last operand."""
    like = operands[-1].type
    total = like.with_shape(without(like.shape, [axis])).with_dtype(widest(like.dtype))

    def body(previous: Value, *slices: Value) -> list[Value]:
        following = step(previous, *(convert(x, widest(x.dtype)) for x in slices))
        return [following, convert(following, like.dtype)]

    tape = build("step", [total, *(total.with_dtype(x.dtype) for x in operands)], body)
    inputs = [Literal(total, start), *(move_axis(x, axis, 0) for x in operands)]
    loop = {"length": like.shape[axis], "reverse": reverse, "unroll": 1}
    return move_axis(bind_all("scan", inputs, (tape,), shared=0, carried=1, **loop)[1], 0, axis)


@lowering_rule("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
def _cumulative(emitter: Emitter, op: Op, x: Ssa, *, axis: int, reverse: bool) -> Ssa:
    """Write it as a window as long as the axis, which XLA rewrites as a tree of windows of 16."""
    if x.type.size == 0:
        return x
    assert isinstance(op.primitive, Cumulative)
    combine, identity = op.primitive.combine, op.primitive.identity(accumulator(x.type.dtype))
    if op.name == "cumlogsumexp" and emitter.unit.platform == "cpu":
        # The windows would take 16 logarithms for each element.
        return emitter.expand(lambda x: [_looped(combine, identity, [x], axis, reverse)], x)[0]

    # Along a sharded axis, XLA pads two such windows over one array with the first's identity.
    x = replicated_along(emitter, emitter.convert(x, accumulator(x.type.dtype)), [axis])
    scalar, length = x.type.with_shape(()), x.type.shape[axis]
    start = emitter.filled(scalar, identity)
    window, padding = [1] * x.type.ndim, [[0, 0]] * x.type.ndim
    window[axis], padding[axis] = length, [0, length - 1] if reverse else [length - 1, 0]
    result, a, b = (emitter.fresh(type) for type in (x.type, scalar, scalar))
    with emitter.region(
        f'{result} = "stablehlo.reduce_window"({x}, {start}) '
        f"<{{{array_attribute('window_dimensions', window)}, "
        f"padding = dense<{padding}> : tensor<{x.type.ndim}x2xi64>}}> "
        f"({{ ^bb0({declared([a, b])}):",
        f"}}) : ({types_of([x, start])}) -> {result.mlir_type}",
    ):
        emitter.give(emitter.expand(lambda a, b: [combine(a, b)], a, b))
    return emitter.convert(replicated_along(emitter, result, [axis]), op.results[0].dtype)


@lowering_rule("recurrence")
def _recurrence(emitter: Emitter, op: Op, a: Ssa, b: Ssa, *, axis: int, reverse: bool) -> Ssa:
    """Write a linear recurrence: as a loop on the CPU, and in few wide steps elsewhere."""
    if b.type.size == 0:
        return b

    def solved(a: Value, b: Value) -> list[Value]:
        if emitter.unit.platform == "cpu":
            a = _without_first(a, axis, reverse)
            return [_looped(lambda h, a, b: scaled(a, h) + b, 0, [a, b], axis, reverse)]
        wide = (convert(x, accumulator(x.dtype)) for x in (a, b))
        return [convert(_by_blocks(*wide, axis=axis, reverse=reverse), b.dtype)]

    return emitter.expand(solved, a, b)[0]


def _without_first(a: Value, axis: int, reverse: bool) -> Value:
    """The factors of a recurrence, with 0 for the first, which is unused and may be anything."""
    return select(indices_along(a, axis).equals(a.shape[axis] - 1 if reverse else 0), 0, a)


def _by_blocks(a: Value, b: Value, *, axis: int, reverse: bool) -> Value:
    """A block of steps is one step of the same form, so a shorter recurrence starts each block."""
    length = b.shape[axis]
    if length == 1:
        return b
    size, order = min(length, _BLOCK), slice(None, None, -1 if reverse else 1)
    factors, terms = (_places(x, axis, size)[order] for x in (_without_first(a, axis, reverse), b))

    def steps(start: Value, first: int) -> list[Value]:
        pairs = zip(factors[first:], terms[first:], strict=True)
        return [*itertools.accumulate(pairs, lambda h, x: scaled(x[0], h) + x[1], initial=start)]

    whole = functools.reduce(scaled, factors), steps(terms[0], 1)[-1]
    ends = _by_blocks(*whole, axis=axis, reverse=reverse)
    blocks = concatenate(steps(delayed(ends, 0, axis, reverse), 0)[1:][order], axis + 1)
    joined = reshape(blocks, (*b.shape[:axis], ends.shape[axis] * size, *b.shape[axis + 1 :]))
    return slice_axis(joined, 0, length, axis)


def _places(x: Value, axis: int, size: int) -> list[Value]:
    """For each place in a block of this `size` along `axis`, the element there of every block."""
    count = divide_up(x.shape[axis], size)
    padding = [(0, 0, 0)] * x.ndim
    padding[axis] = (0, count * size - x.shape[axis], 0)
    padded = bind("pad", x, Literal(x.type.with_shape(()), 0), padding=tuple(padding))
    blocks = reshape(padded, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))
    return [slice_axis(blocks, i, i + 1, axis + 1) for i in range(size)]
