"""Pooling."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from lowering.emit.emitter import Emitter, Ssa, declared, lowering_rule, types_of
from lowering.emit.syntax import array_attribute, commas, tensor
from txpr.builder import bind
from txpr.compose import select
from txpr.primitives.reduce_window import by_slices, reduction_of, working_dtype
from txpr.primitives.winners import Windowed, keeps_lead
from txpr.tape import Op
from txpr.types import Shape, dilated
from txpr.values import Literal, Value

# In a larger window, the work that neighbours share is worth more kernels.
_MAX_UNROLLED = 16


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
    if op.name == "window_winners" and emitter.unit.is_gpu and _is_small(op):
        return emitter.expand(functools.partial(_winners_at_once, op), *operands)[0]
    written_out = op.primitive.written_out(*(x.type for x in operands), **params)
    return emitter.tape(written_out, operands)[0]


def _is_small(op: Op) -> bool:
    return math.prod(op.params["window"]) <= _MAX_UNROLLED and op.results[0].type.size > 0


def _winners_at_once(op: Op, x: Value) -> list[Value]:
    """`window_winners` as one kernel, which reads each window whole."""
    window, strides, dilation = (op.params[name] for name in ("window", "strides", "dilation"))
    numbers, spans = op.results[0].type, tuple(map(dilated, window, dilation))
    reaches = tuple(map(dilated, numbers.shape, strides))

    def elements(place: Shape) -> Value:
        stops = tuple(map(operator.add, place, reaches))
        return bind("slice", x, starts=place, stops=stops, strides=strides)

    first, *others = itertools.product(
        *(range(0, n, step) for n, step in zip(spans, dilation, strict=True))
    )
    best: Value = elements(first)
    winners: Value = Literal(numbers, 0)
    for place in others:
        stays = keeps_lead(best, rival := elements(place), op.params["combiner"])
        best = select(stays, best, rival)
        winners = select(stays, winners, int(np.ravel_multi_index(place, spans)))
    return [bind("barrier", winners)]  # or XLA would store each comparison
