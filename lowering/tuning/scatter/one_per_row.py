"""A scatter that writes one element in each row is a comparison with an iota.

This is the gradient of picking a label's logit. As a scatter it fills an array with zeros, writes
into it, and has it read again. As a comparison it fuses into its consumer and is never stored.
"""

import functools
import operator

from lowering.tuning import costs
from lowering.tuning.idioms import from_zero, is_positive_zero, materialize
from lowering.tuning.patterns import literal, made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import broadcast, convert, iota, reshape, select, slice_axis, transpose
from txpr.lists import at, inverse
from txpr.primitive import Values
from txpr.primitives.windows import Windows, out_of_range
from txpr.tape import Op
from txpr.types import bounds, counter_dtype
from txpr.values import Value

# From this size on, `sparse_sums` adds a lone element to a running total where it is.
_LONG_ROW = 2**10


def _has_one_per_row(scatter: Op) -> bool:
    (base, indices, updates), windows = scatter.operands, Windows.of(scatter)
    rows = at(indices.shape, windows.index_batch)
    return (
        updates.type.size * len(windows.index_map) == indices.type.size > 0
        and updates.type.size == base.type.with_shape(rows).size
        and len(windows.index_map) + len(rows) == base.ndim
    )


# Into an array that exists anyway, a scatter touches one element a row and a comparison all.
@rewrite(made_by("scatter", literal(), where=_has_one_per_row), Phase.SCATTERS, on_mesh=True)
def one_per_row(match: Match) -> Outcome:
    is_fused_by_xla = not match.target.has_kernels or match.target.is_partitioned
    base, _, updates = match.op.operands
    is_lookup_in_loop = match.graph.enclosing is not None and updates.type.size == 1
    return Proposal(
        lambda: [_compared(match.op, Windows.of(match.op), is_fused_by_xla)],
        "each step of the loop would pass over a long array for one element"
        if is_lookup_in_loop and base.type.size >= _LONG_ROW
        else None,
    )


_INTO_ZEROS = made_by("scatter", literal(0), where=_has_one_per_row)
_NEGATED = made_by("neg", _INTO_ZEROS)


@rewrite(made_by("reduce_sum", _INTO_ZEROS | _NEGATED), Phase.ALGEBRA, on_mesh=True)
def sum_of_rows(match: Match) -> Outcome:
    """The sum along the rows of such a scatter into zeros is its updates."""
    scatter = match[_INTO_ZEROS]
    (base, indices, updates), windows = scatter.operands, Windows.of(scatter)
    if sorted(match.op.params["axes"]) != sorted(windows.index_map):
        return Declined("the sum is not along the rows")
    if scatter.params["update"] not in ("add", "set"):
        return Declined("the updates are neither added nor set")

    def record() -> Values:
        dropped = out_of_range(indices, windows.last_starts(base.shape, (1,) * base.ndim))
        dims = _row_axes(windows)
        sums = reshape(select(dropped, 0, reshape(updates, dropped.shape)), at(base.shape, dims))
        return [transpose(from_zero(-sums if _NEGATED in match else sums), inverse(dims))]

    return Proposal(record)


def _row_axes(windows: Windows) -> list[int]:
    """Indices and updates have the rows in this order, and otherwise only axes of size 1."""
    return [
        axis for _, axis in sorted(zip(windows.index_batch, windows.operand_batch, strict=True))
    ]


def _compared(op: Op, windows: Windows, is_fused_by_xla: bool) -> Value:
    (base, indices, updates), dims = op.operands, _row_axes(windows)

    def along_rows(x: Value) -> Value:
        # Fused, the arithmetic of indices would keep the loop along a row from being vectorised.
        x = reshape(x, at(base.shape, dims))
        is_stored = is_fused_by_xla and base.type.size >= costs.KERNEL
        return broadcast(materialize(x) if is_stored else x, base.shape, dims)

    indices = convert(indices, counter_dtype(max(bounds(indices.dtype)[1], *base.shape)))
    hits = [
        along_rows(slice_axis(indices, entry, entry + 1, indices.ndim - 1)).equals(
            iota(base.shape, axis, indices.dtype)
        )
        for entry, axis in enumerate(windows.index_map)
    ]
    update = op.params["update"]
    if update == "add" and is_positive_zero(base):
        update, updates = "set", from_zero(updates)
    combined = along_rows(updates) if update == "set" else bind(update, base, along_rows(updates))
    return select(functools.reduce(operator.and_, hits), combined, base)
