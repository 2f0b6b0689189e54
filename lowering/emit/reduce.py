"""Reductions."""

import functools
from typing import Any

from lowering.emit.elementwise import compare, may_drop_nan
from lowering.emit.emitter import Emitter, Ssa, declared, lowering_rule, types_of
from lowering.emit.extrema import on_integers
from lowering.emit.shape import iota
from lowering.emit.sharding import replicated_along
from lowering.emit.syntax import ints, tensor
from txpr.builder import bind
from txpr.compose import select, total
from txpr.primitives.norm import rescaled_norm
from txpr.primitives.reduce import Reduction
from txpr.tape import Op
from txpr.types import FLOAT, INTEGER, Axes, DType, accumulator, bounds
from txpr.values import Value

# XLA gives smaller reductions to its own kernels.
_MIN_LIBRARY_SIZE = 4096

_COMBINERS = {
    "reduce_sum": "add",
    "reduce_prod": "multiply",
    "reduce_max": "maximum",
    "reduce_min": "minimum",
    "reduce_and": "and",
    "reduce_or": "or",
    "reduce_xor": "xor",
}


@lowering_rule(*_COMBINERS)
def _reduce(emitter: Emitter, op: Op, x: Ssa, *, axes: Axes) -> Ssa:
    dtype = accumulator(x.type.dtype)
    x, result = emitter.convert(x, dtype), op.results[0].type.with_dtype(dtype)
    if op.name == "reduce_xor" or (op.name in ("reduce_and", "reduce_or") and x.type.kind != "b"):
        x = replicated_along(emitter, x, axes)  # as the collectives have no bit operations

    is_extremum = op.name in ("reduce_max", "reduce_min")
    is_long = may_drop_nan(emitter, x) and x.type.size >= _MIN_LIBRARY_SIZE
    if (
        is_extremum
        and emitter.is_automatic
        and x.type.kind == FLOAT
        and x.type.size
        and not is_long
    ):
        extremum, is_max = functools.partial(bind, op.name, axes=axes), op.name == "reduce_max"
        (found,) = emitter.expand(lambda x: [on_integers(extremum, [x], is_max)], x)
        return emitter.convert(found, op.results[0].dtype)

    is_library = emitter.unit.platform == "cpu" and x.type.size >= _MIN_LIBRARY_SIZE
    if is_extremum and is_library and x.type.kind in INTEGER and dtype.itemsize == 1:
        # Arithmetic on bytes that the library has fused saturates instead of wrapping around.
        (x,) = emitter.expand(lambda x: [bind("barrier", x)], x)

    def reduce(operand: Ssa, combiner: str, identity: Any) -> Ssa:
        start = emitter.filled(result.with_shape(()), identity)
        return emitter.define(
            f"stablehlo.reduce({operand} init: {start}) applies stablehlo.{combiner} across "
            f"dimensions = {ints(sorted(axes))} : ({types_of([x, start])}) -> {tensor(result)}",
            result,
        )

    assert isinstance(op.primitive, Reduction)
    reduced = reduce(x, _COMBINERS[op.name], op.primitive.identity(dtype))
    if is_extremum and is_long:
        # A sum of magnitudes is NaN exactly if an element is, and two passes of the library are
        # quicker, to compile and to run, than one with a reducer that it does not know.
        size = reduce(emitter.same("abs", x), "add", 0)
        reduced = emitter.op("select", [compare(emitter, "NE", size, size), size, reduced], result)
    return emitter.convert(reduced, op.results[0].dtype)


@lowering_rule("reduce_norm")
def _norm(emitter: Emitter, op: Op, x: Ssa, *, axes: Axes) -> list[Ssa]:
    return emitter.expand(lambda x: [rescaled_norm(x, total(x * x, axes), axes)], x)


@lowering_rule("argmax", "argmin")
def _index_of_extremum(emitter: Emitter, op: Op, x: Ssa, *, axis: int, dtype: DType) -> Ssa:
    def better(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        a_is_nan, is_first = a.differs(a), i < j
        is_ahead = bind("gt" if op.name == "argmax" else "lt", a, b)
        wins = is_ahead | (is_first & (a.equals(b) | a_is_nan)) | (a_is_nan & b.equals(b))
        # Of equal elements either will do. With `wins` here too, LLVM would branch on it.
        return [select(is_ahead | a_is_nan, a, b), select(wins, i, j)]

    indices = iota(emitter, x.type.with_dtype(dtype), axis)
    scalars = [x.type.with_shape(()), indices.type.with_shape(())]
    # The start loses to every element, even to one that is just as bad.
    least, greatest = bounds(x.type.dtype)
    worst = emitter.filled(scalars[0], least if op.name == "argmax" else greatest)
    last = emitter.filled(scalars[1], bounds(dtype)[1])
    results = [op.results[0].type.with_dtype(x.type.dtype), op.results[0].type]
    _, index = emitter.begin(
        f"stablehlo.reduce({x} init: {worst}), ({indices} init: {last}) "
        f"across dimensions = [{axis}] "
        f": ({types_of([x, indices, worst, last])}) -> ({', '.join(map(tensor, results))})",
        results,
    )
    a, i, b, j = (emitter.fresh(type) for type in scalars * 2)
    with emitter.region(f"reducer({declared([a, b])}) ({declared([i, j])}) {{", "}"):
        emitter.give(emitter.expand(better, a, i, b, j))
    return index
