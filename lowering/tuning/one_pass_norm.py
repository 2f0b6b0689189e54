"""A norm takes a second pass, with its operand rescaled, only if the first left the range.

Over a few elements it is written out instead: that fuses with its neighbours, as a branch cannot.
"""

import functools
import math
import operator

from txpr.builder import bind, bind_all, build, current
from txpr.compose import convert, reshape, slice_axis, total, transpose
from txpr.lists import at, without
from txpr.primitive import Producers, Values
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.norm import rescaled_norm, scale_for
from txpr.tape import Op, Tape
from txpr.types import I32, Axes
from txpr.values import Fixed, Value

_MAX_WRITTEN_OUT = 16
_MAX_RECOMPUTED = 12


def one_pass_norm(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name != "reduce_norm" or not operands[0].type.size:
        return None
    (x,), axes = operands, op.params["axes"]
    if math.prod(at(x.shape, axes)) <= _MAX_WRITTEN_OUT:
        return [_written_out(x, axes)]
    squares, recipe = total(x * x, axes), _recipe(x, producer)
    is_off = total(scale_for(squares).differs(1), range(squares.ndim))

    def plain(squares: Value, *sources: Value) -> Values:
        return [bind("sqrt", squares)]

    def rescaled(squares: Value, *sources: Value) -> Values:
        (x,) = current().replay(recipe, sources)
        return [rescaled_norm(x, scale_for(squares), axes)]

    types = [squares.type, *recipe.input_types]
    branches = build("plain", types, plain), build("rescaled", types, rescaled)
    return bind_all("cond", [convert(is_off, I32), squares, *recipe.inputs], branches)


def _written_out(x: Value, axes: Axes) -> Value:
    kept, count = without(range(x.ndim), axes), math.prod(at(x.shape, axes))
    shape = at(x.shape, kept)
    rows = reshape(transpose(x, (*kept, *axes)), (*shape, count))
    parts = [reshape(slice_axis(rows, i, i + 1, len(shape)), shape) for i in range(count)]

    def squares(values: Values) -> Value:
        summed: Value = functools.reduce(operator.add, [value * value for value in values])
        return summed

    scale = scale_for(squares(parts))
    return bind("sqrt", squares([part * scale for part in parts])) / scale


def _recipe(x: Value, producer: Producers) -> Tape:
    """The last steps that make `x`. Given to a branch, `x` itself would have to be stored."""
    ops: list[Op] = []
    sources: list[Value] = []
    seen: set[Value] = set()

    def visit(value: Value) -> None:
        if value in seen or isinstance(value, Fixed):
            return
        seen.add(value)
        op = producer(value)
        if op is None or len(seen) > _MAX_RECOMPUTED or not _fuses(op):
            sources.append(value)
            return
        for operand in op.operands:
            visit(operand)
        ops.append(op)

    visit(x)
    return Tape("recipe", sources, ops, [x])


def _fuses(op: Op) -> bool:
    return isinstance(op.primitive, Elementwise) or op.name in ("broadcast_in_dim", "reshape")
