"""Reduce a mask down its columns as bytes, for which XLA's library has a vectorised kernel.

The gradient of a `where` after a broadcast does this. XLA's own loop takes one column at a time.
"""

from lowering.tuning import costs
from lowering.tuning.frame import local, stored
from txpr.builder import bind
from txpr.compose import convert
from txpr.primitive import Producers, Values
from txpr.tape import Op
from txpr.types import BOOL, DTYPES

_ON_BYTES = {"reduce_or": "reduce_max", "reduce_and": "reduce_min"}


@local(*_ON_BYTES)
def mask_columns(op: Op, operands: Values, producer: Producers) -> Values | None:
    if op.name not in _ON_BYTES:
        return None
    (x,), axes = operands, op.params["axes"]
    if x.dtype != BOOL or x.type.size < costs.KERNEL or x.ndim - 1 in axes or x.shape[-1] < 16:
        return None
    return [bind(_ON_BYTES[op.name], stored(convert(x, DTYPES["u8"])), axes=axes).differs(0)]
