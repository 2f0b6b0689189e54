"""Running reductions."""

from collections.abc import Callable
from typing import Any

from lowering.emit.emitter import Emitter, Ssa, declared, lowering_rule, types_of
from lowering.emit.sharding import replicated_along
from lowering.emit.syntax import array_attribute
from txpr.builder import bind_all, build
from txpr.compose import convert, move_axis, select
from txpr.lists import without
from txpr.primitive import Values
from txpr.primitives.cumulative import Cumulative, delayed, scaled, widest
from txpr.primitives.sort import indices_along
from txpr.tape import Op
from txpr.types import accumulator
from txpr.values import Literal, Value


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
    length = b.type.shape[axis]

    def by_loop(a: Value, b: Value) -> list[Value]:
        a = select(indices_along(a, axis).equals(length - 1 if reverse else 0), 0, a)
        return [_looped(lambda h, a, b: scaled(a, h) + b, 0, [a, b], axis, reverse)]

    def by_doubling(a: Value, b: Value) -> list[Value]:
        a, h = (convert(x, accumulator(x.dtype)) for x in (a, b))
        indices = indices_along(a, axis)
        for bit in range((length - 1).bit_length()):
            reach = 1 << bit
            has_source = indices < length - reach if reverse else indices >= reach
            h += select(has_source, scaled(a, delayed(h, 0, axis, reverse, reach)), 0)
            a = scaled(a, delayed(a, 0, axis, reverse, reach))
        return [convert(h, b.dtype)]

    return emitter.expand(by_loop if emitter.unit.platform == "cpu" else by_doubling, a, b)[0]
