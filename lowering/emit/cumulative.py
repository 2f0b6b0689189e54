"""Running reductions."""

from lowering.emit.emitter import Emitter, Ssa, declared, spelling, types_of
from lowering.emit.syntax import commas
from txpr.tape import Op
from txpr.types import accumulator


@spelling("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
def _cumulative(emitter: Emitter, op: Op, x: Ssa, *, axis: int, reverse: bool) -> Ssa:
    """A window as long as the axis, which XLA rewrites as a tree of short ones."""
    if x.type.size == 0:
        return x
    x = emitter.convert(x, accumulator(x.type.dtype))
    scalar, length = x.type.with_shape(()), x.type.shape[axis]
    start = emitter.filled(scalar, op.primitive.identity(scalar.dtype))
    window, padding = [1] * x.type.ndim, [[0, 0]] * x.type.ndim
    window[axis], padding[axis] = length, [0, length - 1] if reverse else [length - 1, 0]
    result, a, b = (emitter.fresh(type) for type in (x.type, scalar, scalar))
    with emitter.region(
        f'{result} = "stablehlo.reduce_window"({x}, {start}) '
        f"<{{window_dimensions = array<i64: {commas(window)}>, "
        f"padding = dense<{padding}> : tensor<{x.type.ndim}x2xi64>}}> "
        f"({{ ^bb0({declared([a, b])}):",
        f"}}) : ({types_of([x, start])}) -> {result.spelled_type}",
    ):
        emitter.give(emitter.expand(lambda a, b: [op.primitive.combine(a, b)], a, b))
    return emitter.convert(result, op.results[0].dtype)
