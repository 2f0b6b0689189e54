"""A scatter that writes one element in each row is a comparison with an iota.

This is the gradient of picking a label's logit. As a scatter it fills an array with zeros, writes
into it, and has it read again. As a comparison it fuses into its consumer and is never stored.
"""

import functools
import operator

from txpr.builder import bind
from txpr.compose import broadcast, convert, iota, reshape, select, slice_axis
from txpr.lists import at
from txpr.primitive import Producers, Values
from txpr.primitives.windows import Windows
from txpr.tape import Op
from txpr.types import bounds, counter_dtype
from txpr.values import Literal, Value


def one_per_row(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name != "scatter":
        return None
    base, indices, updates = operands
    windows = Windows(*(op.params[name] for name in Windows._fields))
    rows = at(indices.shape, windows.index_batch)
    is_one_per_row = (
        updates.type.size * len(windows.index_map) == indices.type.size > 0
        and updates.type.size == base.type.with_shape(rows).size
        and len(windows.index_map) + len(rows) == base.ndim
    )
    # Into an array that exists anyway, a scatter touches one element a row and this touches all.
    if not is_one_per_row or not isinstance(base, Literal):
        return None

    # Both have the rows in the order of the indices' axes, and otherwise only axes of size 1.
    order = sorted(zip(windows.index_batch, windows.operand_batch, strict=True))
    dims = [axis for _, axis in order]

    def along_rows(x: Value) -> Value:
        return broadcast(reshape(x, at(base.shape, dims)), base.shape, dims)

    indices = convert(indices, counter_dtype(max(bounds(indices.dtype)[1], *base.shape)))
    hits = [
        along_rows(slice_axis(indices, entry, entry + 1, indices.ndim - 1)).equals(
            iota(base.shape, axis, indices.dtype)
        )
        for entry, axis in enumerate(windows.index_map)
    ]
    update, new = op.params["update"], along_rows(updates)
    combined = new if update == "set" else bind(update, base, new)
    return [select(functools.reduce(operator.and_, hits), combined, base)]
