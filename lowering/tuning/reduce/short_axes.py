"""Write out a sum over a few elements, so that it fuses with what comes before and after.

XLA gives a large reduction to a library, which pays for each row and wants its operand in memory.
Over the three coordinates of a point, or the two directions of a Hessian, that is most of the time.
"""

import functools
import itertools
import math

from lowering.kernels.product import MAX_SMALL_SIDE
from lowering.tuning import costs
from lowering.tuning.idioms import from_zero
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import broadcast, convert, reshape, select
from txpr.lists import at, without
from txpr.primitives.dot import free_axes
from txpr.primitives.reduce_window import REDUCTIONS, working_dtype
from txpr.primitives.winners import keeps_lead
from txpr.tape import Op
from txpr.types import F32, FLOAT, Axes, accumulator
from txpr.values import Literal, Value

_COMBINERS = {reduction: combiner for combiner, reduction in REDUCTIONS.items()}
_SEARCHES = {"argmax": "max", "argmin": "min"}
# XLA keeps a smaller reduction in its own loops.
_MIN_SIZE = 2**12
# A product of this depth or less is no faster in a matrix kernel.
_MAX_DEPTH = 4


def _term_count(op: Op) -> int:
    if op.name in _SEARCHES:
        return int(op.operands[0].shape[op.params["axis"]])
    axes = op.params["contracting"][0] if op.name == "dot_general" else op.params["axes"]
    return math.prod(at(op.operands[0].shape, axes))


def _is_short(op: Op) -> bool:
    if op.name == "dot_general":
        return op.operands[0].type.kind == FLOAT and 1 < _term_count(op) <= _MAX_DEPTH
    if op.name in _SEARCHES and op.operands[0].type.kind != FLOAT:
        return False
    return 1 < _term_count(op) <= costs.SHORT_AXIS


@rewrite(made_by(("dot_general", *_COMBINERS, *_SEARCHES), where=_is_short), Phase.KERNELS)
def short_axes(match: Match) -> Outcome:
    op = match.op
    is_product = op.name == "dot_general"
    size = op.results[0].type.size if is_product else op.operands[0].type.size
    objection = None
    if size < _MIN_SIZE:
        objection = "it is small enough for XLA's own loops"
    elif is_product and match.target.has_kernels and _has_small_matrices(op):
        objection = "the native kernel is faster for a stack of small matrices"
    written_out = _product if is_product else _search if op.name in _SEARCHES else _reduction
    return Proposal(lambda: [written_out(op)], objection)


def _has_small_matrices(dot: Op) -> bool:
    """Whether it multiplies a stack of small float32 matrices, none of which is a vector."""
    count = math.prod(at(dot.operands[0].shape, dot.params["batch"][0]))
    sides = [x.type.size // (count * _term_count(dot)) for x in dot.operands]
    return dot.operands[0].dtype == F32 and all(1 < side <= MAX_SMALL_SIDE for side in sides)


def _reduction(op: Op) -> Value:
    (x,), combiner = op.operands, _COMBINERS[op.name]
    parts = _parts(convert(x, working_dtype(combiner, x.dtype)), op.params["axes"])
    result = functools.reduce(functools.partial(bind, combiner), parts)
    return convert(from_zero(result) if combiner == "add" else result, x.dtype)


def _search(op: Op) -> Value:
    """The index of the first NaN, or else of the first extremum."""
    (best, *others), indices = _parts(op.operands[0], (op.params["axis"],)), op.results[0].type
    index: Value = Literal(indices, 0)
    for place, x in enumerate(others, 1):
        stays = keeps_lead(best, x, _SEARCHES[op.name])
        best, index = select(stays, best, x), select(stays, index, place)
    return index


def _product(op: Op) -> Value:
    left, right = (_factors(op, side, x) for side, x in enumerate(op.operands))
    products = [a * b for a, b in zip(left, right, strict=True)]
    return convert(from_zero(sum(products[1:], products[0])), op.results[0].dtype)


def _parts(x: Value, axes: Axes) -> list[Value]:
    """`x` at each place along `axes`, in row-major order."""
    parts = []
    for place in itertools.product(*map(range, at(x.shape, axes))):
        starts = dict(zip(axes, place, strict=True))
        part = bind(
            "slice",
            x,
            starts=tuple(starts.get(axis, 0) for axis in range(x.ndim)),
            stops=tuple(starts[i] + 1 if i in starts else n for i, n in enumerate(x.shape)),
            strides=(1,) * x.ndim,
        )
        parts.append(reshape(part, without(x.shape, axes)))
    return parts


def _factors(op: Op, side: int, x: Value) -> list[Value]:
    """One operand's factor of each term of a product, in the shape of the result."""
    contracting, batch, result = op.params["contracting"], op.params["batch"], op.results[0]
    free = free_axes(x.ndim, side, contracting, batch)
    first = result.ndim - len(free) if side else len(batch[0])
    places = dict(zip(batch[side], itertools.count()))
    places.update(zip(free, itertools.count(first)))
    dims = [places[axis] for axis in sorted(places)]
    parts = _parts(convert(x, accumulator(result.dtype)), contracting[side])
    return [broadcast(part, result.shape, dims) for part in parts]
