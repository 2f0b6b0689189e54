"""A norm takes a second pass, with its operand rescaled, only if the first left the range.

Over a few elements it is written out instead: that fuses with its neighbours, as a branch cannot.
"""

import functools
import math
import operator

from lowering.tuning.fallback import branch, fall_back, recipe
from lowering.tuning.patterns import made_by, value
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind, current
from txpr.compose import reshape, slice_axis, total, transpose
from txpr.lists import at, without
from txpr.primitive import Producers, Values
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.norm import rescaled_norm, scale_for, unscaled_root
from txpr.tape import Op
from txpr.types import Axes
from txpr.values import Value

# More terms, each written out twice, take longer than the branch does.
_MAX_WRITTEN_OUT = 16

_FILLED = value(where=lambda x: x.type.size > 0)


@rewrite(made_by("reduce_norm", _FILLED), Phase.OPERANDS, on_mesh=True)
def one_pass_norm(match: Match) -> Outcome:
    x, axes = match[_FILLED], match.op.params["axes"]
    if math.prod(at(x.shape, axes)) <= _MAX_WRITTEN_OUT:
        return Proposal(lambda: [_written_out(x, axes)])
    return Proposal(lambda: [_branched(x, axes, match.graph.producer)])


def _branched(x: Value, axes: Axes, producer: Producers) -> Value:
    squares, making = total(x * x, axes), recipe([x], producer, _fuses)

    def rescaled() -> Value:
        (x,) = current().replay(making, making.inputs)
        return rescaled_norm(x, squares, axes)

    plain = branch([squares], lambda: bind("sqrt", squares))
    exact = branch([squares, *making.inputs], rescaled)
    return fall_back(scale_for(squares).differs(1), plain, exact)


def _written_out(x: Value, axes: Axes) -> Value:
    kept, count = without(range(x.ndim), axes), math.prod(at(x.shape, axes))
    shape = at(x.shape, kept)
    rows = reshape(transpose(x, (*kept, *axes)), (*shape, count))
    parts = [reshape(slice_axis(rows, i, i + 1, len(shape)), shape) for i in range(count)]

    def squares(values: Values) -> Value:
        summed: Value = functools.reduce(operator.add, [value * value for value in values])
        return summed

    scale = scale_for(plain := squares(parts))
    return unscaled_root(squares([part * scale for part in parts]), scale, plain)


def _fuses(op: Op) -> bool:
    return isinstance(op.primitive, Elementwise) or op.name in ("broadcast_in_dim", "reshape")
