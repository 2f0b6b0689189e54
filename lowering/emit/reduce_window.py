"""Pooling."""

from typing import Any

from lowering.emit.emitter import Emitter, Ssa, declared, lowering_rule, types_of
from lowering.emit.syntax import array_attribute, commas, tensor
from txpr.builder import bind
from txpr.primitives.reduce_window import by_slices, reduction_of, working_dtype
from txpr.primitives.winners import Windowed
from txpr.tape import Op


@lowering_rule("reduce_window")
def _reduce_window(emitter: Emitter, op: Op, x: Ssa, **params: Any) -> Ssa:
    is_trivial = op.results[0].type.size == 0 or x.type.ndim == 0
    if not emitter.unit.is_accelerator or is_trivial:
        # Slices are quicker than the CPU's library kernel, which drops NaN, and which forgets the
        # base dilation that XLA makes of a `pad` before it.
        return emitter.tape(by_slices(x.type, **params), [x])[0]

    combiner = params["combiner"]
    x = emitter.convert(x, working_dtype(combiner, x.type.dtype))
    scalar, result = x.type.with_shape(()), op.results[0].type.with_dtype(x.type.dtype)
    start = emitter.filled(scalar, reduction_of(combiner).identity(scalar.dtype))
    names = {"window": "dimensions", "strides": "strides", "dilation": "dilations"}
    attributes = commas(
        array_attribute(f"window_{theirs}", params[name]) for name, theirs in names.items()
    )
    pooled, a, b = emitter.fresh(result), emitter.fresh(scalar), emitter.fresh(scalar)
    with emitter.region(
        f'{pooled} = "stablehlo.reduce_window"({x}, {start}) <{{{attributes}}}> ({{',
        f"}}) : ({types_of([x, start])}) -> {tensor(result)}",
    ):
        emitter.line(f"^bb0({declared([a, b])}):")
        emitter.give(emitter.expand(lambda *pair: [bind(combiner, *pair)], a, b))
    return emitter.convert(pooled, op.results[0].dtype)


@lowering_rule("window_winners", "window_gather", "window_scatter")
def _windowed(emitter: Emitter, op: Op, *operands: Ssa, **params: Any) -> Ssa:
    assert isinstance(op.primitive, Windowed)
    return emitter.tape(op.primitive.written_out(*(x.type for x in operands), **params), operands)[
        0
    ]
