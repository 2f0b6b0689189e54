"""Writing operations in the forms that a `tiles` kernel can take."""

import itertools
import math

from lowering.kernels.tiles.domain import combiner_of
from lowering.kernels.tiles.formulas import has_formula
from lowering.tuning import costs
from lowering.tuning.fusion.long_masks import is_made_of_vectors
from lowering.tuning.fusion.members import is_worth_fusing
from lowering.tuning.patterns import made_by, value
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import convert, iota, reshape, select, total, unreduce
from txpr.lists import at, without
from txpr.primitive import Values
from txpr.primitives.windows import clamped
from txpr.tape import Op
from txpr.types import F32, I32, accumulator
from txpr.values import Literal, Value

_REDUCTIONS = ("reduce_sum", "reduce_max", "reduce_min", "reduce_and", "reduce_or")
_MIN_ROW = 32


@rewrite(
    made_by(_REDUCTIONS), Phase.OPERANDS, repeats=True, needs_kernels=True, when=is_worth_fusing
)
def one_run_of_axes(match: Match) -> Outcome:
    """A reduction of axes that are not neighbours, as in batch norm, takes one run at a time."""
    op, (x,) = match.op, match.op.operands
    long = [axis for axis in range(x.ndim) if x.shape[axis] > 1]
    runs = [
        list(run)
        for is_reduced, run in itertools.groupby(long, op.params["axes"].__contains__)
        if is_reduced
    ]
    if len(runs) < 2 or combiner_of(op) is None or not x.type.size:
        return None

    def record() -> Values:
        # A kernel pays for each row, so the few channels of a group are reduced last.
        is_short = math.prod(x.shape[runs[-1][0] :]) < _MIN_ROW
        first = runs.pop(-2 if is_short else -1)
        part = bind(op.name, convert(x, accumulator(x.dtype)), axes=tuple(first))
        kept = without(range(x.ndim), first)
        rest = bind(op.name, part, axes=tuple(map(kept.index, itertools.chain(*runs))))
        return [reshape(convert(rest, x.dtype), op.results[0].shape)]

    return Proposal(record)


_INNER_SUM = made_by("reduce_sum", value(where=lambda x: x.dtype == F32))


@rewrite(made_by("reduce_sum", _INNER_SUM), Phase.ALGEBRA, needs_kernels=True, when=is_worth_fusing)
def one_sum(match: Match) -> Outcome:
    """A sum of sums, as the gradient of a bias is under `vmap`, needs no array in between."""
    inner = match[_INNER_SUM]
    if match.graph.uses(inner.results[0]) > 1:
        return None
    (x,), first = inner.operands, inner.params["axes"]
    then = at(without(range(x.ndim), first), match.op.params["axes"])
    return Proposal(lambda: [total(x, sorted((*first, *then)))])


@rewrite(made_by("select"), Phase.OPERANDS, repeats=True, needs_kernels=True, when=is_worth_fusing)
def mask_first(match: Match) -> Outcome:
    """A gradient is masked before it is transposed or reshaped, so that the mask fuses."""
    mask, x, zero = match.op.operands
    makers = [match.graph.producer(y) for y in (mask, x)]
    moves = [op for op in makers if op is not None and op.name in ("transpose", "reshape")]
    if len(moves) < 2 or not isinstance(zero, Literal):
        return None
    if len({(op.name, *op.params.values(), op.operands[0].shape) for op in moves}) > 1:
        return None
    move, (mask, x) = moves[0], (op.operands[0] for op in moves)
    return Proposal(
        lambda: [bind(move.name, bind("select", mask, x, zero.of_type(x.type)), **move.params)]
    )


@rewrite(made_by("slice"), Phase.OPERANDS, repeats=True, needs_kernels=True, when=is_worth_fusing)
def slice_first(match: Match) -> Outcome:
    """A part of what is made from broadcasts, as a coordinate of all pairs is, is made alone."""
    op, graph = match.op, match.graph
    maker = graph.producer(op.operands[0])
    if maker is None or not has_formula(maker) or not is_made_of_vectors(maker, graph):
        return None

    def part(x: Value) -> Value:
        if isinstance(x, Literal):
            return x.of_type(x.type.with_shape(op.results[0].shape))
        return bind("slice", x, **op.params)

    return Proposal(lambda: [bind(maker.name, *map(part, maker.operands), **maker.params)])


def _picks_one_per_row(op: Op) -> bool:
    (x, indices), params = op.operands, op.params
    rows = tuple(range(x.ndim - 1))
    is_along_rows = params["operand_batch"] == params["index_batch"] == rows
    is_single = 0 < op.results[0].type.size * x.shape[-1] == x.type.size if x.ndim else False
    is_plain = x.dtype == F32 and indices.dtype == I32 and params["collapsed"] == (len(rows),)
    return is_along_rows and is_single and is_plain and params["index_map"] == (len(rows),)


@rewrite(
    made_by("gather", where=_picks_one_per_row),
    Phase.OPERANDS,
    needs_kernels=True,
    when=is_worth_fusing,
)
def label_in_row(match: Match) -> Outcome:
    """A label's logit is the greatest of its row with the others hidden, which fuses."""
    (x, indices), (result,) = match.op.operands, match.op.results
    maker = match.graph.producer(x)
    if maker is None or not has_formula(maker):
        return None

    def record() -> Values:
        labels = reshape(clamped(indices, [x.shape[-1] - 1]), x.shape[:-1])
        is_picked = unreduce(labels, x.shape, (x.ndim - 1,)).equals(iota(x.shape, x.ndim - 1, I32))
        picked = bind("reduce_max", select(is_picked, x, -math.inf), axes=(x.ndim - 1,))
        return [reshape(picked, result.shape)]

    is_short = x.shape[-1] <= costs.SHORT_AXIS
    return Proposal(record, "the rows are short" if is_short else None)
