"""Reduce an array before it is broadcast, where its copies cannot change the result.

The gradient of a `where` or a slice after a broadcast does this to its mask.
"""

from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import broadcast
from txpr.lists import without
from txpr.primitive import Values

_COPIES = made_by("broadcast_in_dim", where=lambda op: op.results[0].type.size > 0)
_IDEMPOTENT = ("reduce_or", "reduce_and", "reduce_max", "reduce_min")


@rewrite(made_by(_IDEMPOTENT, _COPIES), Phase.KERNELS, repeats=True)
def reduction_of_copies(match: Match) -> Outcome:
    op, copies = match.op, match[_COPIES]
    (x,), dims, axes = copies.operands, copies.params["dims"], op.params["axes"]
    if x.type.size == copies.results[0].type.size:
        return None

    def record() -> Values:
        own = tuple(i for i, axis in enumerate(dims) if axis in axes)
        reduced = bind(op.name, x, axes=own) if own else x
        kept = without(range(copies.results[0].ndim), axes)
        places = [kept.index(axis) for axis in dims if axis in kept]
        return [broadcast(reduced, op.results[0].shape, places)]

    return Proposal(record)
