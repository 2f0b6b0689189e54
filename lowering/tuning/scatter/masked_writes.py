"""Mask the few elements that are written, and not the whole array that they are written to.

`where(p, x.at[i].set(y), x)` copies `x` and passes over it. Each step of a `while_loop` does that
under `vmap`, so a loop that fills a buffer would take time in the square of its length.
"""

from typing import NamedTuple

from lowering.tuning.graph import Graph
from lowering.tuning.idioms import WRITES, has_writes
from lowering.tuning.patterns import made_by, value
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import broadcast, reshape, select
from txpr.primitives.scatter import Targets
from txpr.tape import Op
from txpr.values import Value

# A pass over less takes no longer than the extra operations would.
_MIN_BYTES = 2**12
# Of the elements of the array, at most one in so many may be written.
_MIN_SPARSITY = 4
# Each `select` looks back over no more than these, so that a long tape takes linear time.
_MAX_WRITES = 8

_CONDITION = value()
_MASK = made_by("broadcast_in_dim", _CONDITION)


class _Mask(NamedTuple):
    """A condition whose axes, none of size 1, are these `axes` of the array."""

    condition: Value
    axes: list[int]


@rewrite(made_by("select", _MASK), Phase.ALGEBRA, when=has_writes)
def masked_writes(match: Match) -> Outcome:
    if_true, if_false = (_history(x, match.graph) for x in match.op.operands[1:])
    base = next((x for x in if_true if x in if_false), None)
    if base is None or not base.type.size:
        return None
    condition, writes = match[_CONDITION], [*if_true[base], *if_false[base]]
    dims = zip(match[_MASK].params["dims"], condition.shape, strict=True)
    axes = [axis for axis, size in dims if size != 1]
    if not all(_can_mask(op, axes) for op in writes):
        return Declined("the condition differs within what one index selects")

    def record() -> list[Value]:
        x, chosen = base, reshape(condition, [base.shape[axis] for axis in axes])
        for history, own in ((if_true, chosen), (if_false, ~chosen)):
            for op in history[base]:
                masked = _masked_scatter if op.name == "scatter" else _masked_window
                x = masked(op, x, _Mask(own, axes))
        return [x]

    if base.type.nbytes < match.target.threshold(_MIN_BYTES):
        return Proposal(record, "the array is small")
    is_dense = _MIN_SPARSITY * sum(_update(op).type.size for op in writes) > base.type.size
    return Proposal(record, "much of the array is written" if is_dense else None)


def _history(x: Value, graph: Graph) -> dict[Value, list[Op]]:
    """`x` and what it was before each write, the latest first, each with the writes since then."""
    history: dict[Value, list[Op]] = {x: []}
    while len(history) <= _MAX_WRITES:
        op = graph.producer(x)
        if op is None or op.name not in WRITES:
            break
        history[op.operands[0]] = [op, *history[x]]
        x = op.operands[0]
    return history


def _update(write: Op) -> Value:
    return write.operands[2 if write.name == "scatter" else 1]


def _can_mask(write: Op, axes: list[int]) -> bool:
    """Whether a condition that varies along `axes` lines up with the updates of `write`."""
    if write.name == "scatter":
        params = write.params
        return bool(params["index_map"]) and set(axes) <= set(params["operand_batch"])
    return all(_update(write).shape[axis] == write.results[0].shape[axis] for axis in axes)


def _masked_scatter(write: Op, x: Value, mask: _Mask) -> Value:
    """Windows that are masked get an index out of range, and so are dropped."""
    targets = Targets.of(write, write.operands[1])
    index_axis = dict(zip(targets.windows.operand_batch, targets.windows.index_batch, strict=True))
    dims = [index_axis[axis] for axis in mask.axes]
    chosen = targets.only(broadcast(mask.condition, targets.indices.shape[:-1], dims))
    return chosen._replace(unique=targets.unique).write(write.params["update"], x, _update(write))


def _masked_window(write: Op, x: Value, mask: _Mask) -> Value:
    """A window cannot be dropped, so where it is masked it writes what is there."""
    _, update, *starts = write.operands
    present = bind("dynamic_slice", x, *starts, sizes=update.shape)
    is_new = broadcast(mask.condition, update.shape, mask.axes)
    return bind("dynamic_update_slice", x, select(is_new, update, present), *starts)
