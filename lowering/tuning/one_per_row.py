"""A scatter that writes one element in each row is a comparison with an iota.

This is the gradient of picking a label's logit. As a scatter it fills an array with zeros, writes
into it, and has it read again. As a comparison it fuses into its consumer and is never stored.
"""

import functools
import operator

from lowering.tuning import costs
from lowering.tuning.frame import from_zero, is_positive_zero, made_by, stored
from txpr.builder import bind
from txpr.compose import broadcast, convert, iota, reshape, select, slice_axis, transpose
from txpr.lists import at, inverse
from txpr.primitive import Producers, Values
from txpr.primitives.windows import Windows, out_of_range
from txpr.tape import Op
from txpr.types import bounds, counter_dtype
from txpr.values import Literal, Value, is_literal


def one_per_row(op: Op, operands: Values, producer: Producers) -> Values | None:
    windows = _windows_of(op)
    return None if windows is None else [_compared(op, windows)]


def sum_of_rows(op: Op, operands: Values, producer: Producers) -> Values | None:
    """The sum along the rows of such a scatter into zeros is its updates."""
    if op.name != "reduce_sum":
        return None
    negation = made_by("neg", operands[0], producer)
    scatter = producer(negation.operands[0] if negation else operands[0])
    if not scatter or not (windows := _windows_of(scatter)):
        return None
    base, indices, updates = scatter.operands
    is_sum = is_literal(base, 0) and scatter.params["update"] in ("add", "set")
    if not is_sum or sorted(op.params["axes"]) != sorted(windows.index_map):
        return None
    dropped = out_of_range(indices, windows.last_starts(base.shape, (1,) * base.ndim))
    dims = _row_axes(windows)
    sums = reshape(select(dropped, 0, reshape(updates, dropped.shape)), at(base.shape, dims))
    return [transpose(from_zero(-sums if negation else sums), inverse(dims))]


def _row_axes(windows: Windows) -> list[int]:
    """Indices and updates have the rows in this order, and otherwise only axes of size 1."""
    return [
        axis for _, axis in sorted(zip(windows.index_batch, windows.operand_batch, strict=True))
    ]


def _windows_of(op: Op) -> Windows | None:
    if op.name != "scatter":
        return None
    base, indices, updates = op.operands
    windows = Windows(*(op.params[name] for name in Windows._fields))
    rows = at(indices.shape, windows.index_batch)
    is_one_per_row = (
        updates.type.size * len(windows.index_map) == indices.type.size > 0
        and updates.type.size == base.type.with_shape(rows).size
        and len(windows.index_map) + len(rows) == base.ndim
    )
    # Into an array that exists anyway, a scatter touches one element a row and this touches all.
    return windows if is_one_per_row and isinstance(base, Literal) else None


def _compared(op: Op, windows: Windows) -> Value:
    (base, indices, updates), dims = op.operands, _row_axes(windows)

    def along_rows(x: Value) -> Value:
        # Fused, the arithmetic of indices would keep the loop along a row from being vectorised.
        x = reshape(x, at(base.shape, dims))
        return broadcast(stored(x) if base.type.size >= costs.KERNEL else x, base.shape, dims)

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
