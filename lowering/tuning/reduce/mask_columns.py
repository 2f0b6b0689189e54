"""Reduce a mask down its columns as bytes, for which XLA's library has a vectorised kernel.

The gradient of a `where` after a broadcast does this. XLA's own loop takes one column at a time.
"""

from lowering.tuning import costs
from lowering.tuning.idioms import materialize
from lowering.tuning.patterns import made_by, value
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import convert
from txpr.types import BOOL, DTYPES

_ON_BYTES = {"reduce_or": "reduce_max", "reduce_and": "reduce_min"}

# The library kernel is no faster on shorter rows.
_MIN_ROW = 16

_MASK = value(where=lambda x: x.dtype == BOOL and x.ndim > 0)


@rewrite(made_by(tuple(_ON_BYTES), _MASK), Phase.KERNELS, on_mesh=True)
def mask_columns(match: Match) -> Outcome:
    x, name, axes = match[_MASK], _ON_BYTES[match.op.name], match.op.params["axes"]
    is_fused = match.target.has_kernels and not match.target.is_partitioned
    if is_fused or x.ndim - 1 in axes or not x.type.size:
        return None
    is_large = x.type.size >= costs.KERNEL and x.shape[-1] >= _MIN_ROW
    return Proposal(
        lambda: [bind(name, materialize(convert(x, DTYPES["u8"])), axes=axes).differs(0)],
        None if is_large else "the mask is small, or has few columns",
    )
