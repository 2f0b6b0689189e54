"""One form for `x[arange(n), i]`, `take_along_axis` and a mapped `x[i]`: that with a batch axis."""

import functools
import itertools

import numpy as np

from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import concatenate, slice_axis
from txpr.interpret import evaluate
from txpr.primitive import Values
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.windows import Windows
from txpr.tape import Op
from txpr.types import NDArray
from txpr.values import Constant, Fixed, Value

# Indices are worked out while lowering only if they are so few, and made in so few steps.
_MAX_INDICES, _MAX_STEPS = 2**18, 12


def _has_several_entries(op: Op) -> bool:
    is_indexing = op.name in ("gather", "scatter")
    return is_indexing and len(op.params["index_map"]) > 1 and op.operands[1].type.size > 0


def _indexes_several_axes(graph: Graph) -> bool:
    return any(map(_has_several_entries, graph.tape.ops))


@rewrite(
    made_by(("gather", "scatter"), where=_has_several_entries),
    Phase.CANONICAL,
    when=_indexes_several_axes,
)
def rows_as_batch(match: Match) -> Outcome:
    """An entry of the index vectors that only counts along one of their axes is a batch axis."""
    op, known = match.op, _KnownIndices(match.graph)
    x, indices, *updates = op.operands
    windows = Windows.of(op)
    # The axis of the operand that runs with each axis of the indices.
    batch = dict(zip(windows.index_batch, windows.operand_batch, strict=True))
    kept = dict(enumerate(windows.index_map))
    for (entry, axis), dim in itertools.product([*kept.items()], range(indices.ndim - 1)):
        is_free = entry in kept and len(kept) > 1 and axis in windows.collapsed and dim not in batch
        fits = is_free and indices.shape[dim] == x.shape[axis]
        if fits and _counts_along(known.entry(indices, entry), dim):
            batch[dim] = kept.pop(entry)
    if len(kept) == len(windows.index_map):
        return None

    def record() -> Values:
        batched = windows._replace(
            collapsed=tuple(axis for axis in windows.collapsed if axis not in batch.values()),
            index_map=tuple(kept.values()),
            operand_batch=tuple(sorted(batch.values())),
            index_batch=tuple(sorted(batch, key=batch.__getitem__)),
        )
        last = indices.ndim - 1
        others = concatenate([slice_axis(indices, i, i + 1, last) for i in kept], last)
        return [bind(op.name, x, others, *updates, **{**op.params, **batched._asdict()})]

    return Proposal(record)


def _counts_along(positions: NDArray | None, dim: int) -> bool:
    if positions is None:
        return False
    return bool(np.all(np.moveaxis(positions, dim, -1) == np.arange(positions.shape[dim])))


class _KnownIndices:
    """The elements of values that depend on no input. Of any other, the methods give None."""

    def __init__(self, graph: Graph) -> None:
        self._producer = graph.producer
        self.whole = functools.cache(self._whole)
        self.entry = functools.cache(self._entry)

    def _whole(self, x: Value, steps: int = 0) -> NDArray | None:
        if x.type.size > _MAX_INDICES or steps > _MAX_STEPS:
            return None
        if isinstance(x, Fixed):
            return None if isinstance(x, Constant) and x.is_sharded else x.to_numpy()
        op = self._producer(x)
        if op is None or len(op.results) > 1 or not _is_plain(op):
            return None
        return _computed(op, [self.whole(y, steps + 1) for y in op.operands], x)

    def _entry(self, x: Value, entry: int, steps: int = 0) -> NDArray | None:
        """`x[..., entry]`, which may be known though the other entries are not."""
        op = self._producer(x) if steps <= _MAX_STEPS else None
        if op is not None and op.name == "concatenate" and op.params["axis"] == x.ndim - 1:
            entries = [(part, i) for part in op.operands for i in range(part.shape[-1])]
            return self.entry(*entries[entry], steps + 1)
        if op is not None and isinstance(op.primitive, Elementwise) and len(op.results) == 1:
            operands = [self.entry(y, entry, steps + 1) for y in op.operands]
            return _computed(op, operands, Value(x.type.with_shape(x.shape[:-1])))
        whole = self.whole(x)
        return None if whole is None else whole[..., entry]


def _is_plain(op: Op) -> bool:
    return isinstance(op.primitive, Elementwise) or op.primitive.is_movement or op.name == "iota"


def _computed(op: Op, operands: list[NDArray | None], result: Value) -> NDArray | None:
    arrays = [x for x in operands if x is not None]
    if len(arrays) < len(operands):
        return None
    return evaluate(op.primitive, arrays, op.params, op.regions, (result.type,))[0]
