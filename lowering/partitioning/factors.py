"""Along which axes an operation can run on blocks of its arrays.

As in an `einsum`, the axes of the operands and the results get labels, called factors after
Shardy's. Axes with one factor are sharded together. If no result has a factor, each device gets a
partial result, and those are combined. An axis without a factor must be whole on every device.
"""

import math
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, TypeAlias

from txpr.lists import at, without
from txpr.primitives.dot import free_axes
from txpr.primitives.elementwise import Elementwise
from txpr.primitives.windows import Windows
from txpr.tape import Op
from txpr.types import I32, NUMBER, Shape

# The factor of each axis of one array.
Labels: TypeAlias = tuple[int | None, ...]


class Factors(NamedTuple):
    operands: list[Labels]
    results: list[Labels]
    # What combines partial results: "sum", "max" or "min".
    combiner: str = "sum"


_RULES: dict[str, Callable[[Op], Factors]] = {}
_COMBINERS = {
    "reduce_sum": "sum",
    "reduce_max": "max",
    "reduce_or": "max",
    "reduce_min": "min",
    "reduce_and": "min",
}


def factors_of(op: Op) -> Factors:
    if not all(x.type.size for x in (*op.operands, *op.results)):
        return _whole(op)
    if isinstance(op.primitive, Elementwise):
        return _elementwise(op)
    return _RULES.get(op.name, _whole)(op)


def _rule(*names: str) -> Callable[[Callable[[Op], Factors]], Callable[[Op], Factors]]:
    def register(function: Callable[[Op], Factors]) -> Callable[[Op], Factors]:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _whole(op: Op) -> Factors:
    return _along(op, range(max(x.ndim for x in (*op.operands, *op.results))))


def _along(op: Op, axes: Collection[int]) -> Factors:
    """For an operation that works along `axes`, and treats all positions on the others alike."""
    operands, results = (
        [tuple([None if i in axes else i for i in range(x.ndim)]) for x in side]
        for side in (op.operands, op.results)
    )
    return Factors(operands, results)


@_rule("threefry2x32", "sharding_constraint", "shard_like", "iota")
def _elementwise(op: Op) -> Factors:
    if op.name == "bitcast_convert_type":  # which may add or take away a last axis
        return _along(op, [min(op.operands[0].ndim, op.results[0].ndim)])
    return _along(op, ())


@_rule("concatenate", "split", "sort", "recurrence")
@_rule("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp")
def _along_its_axis(op: Op) -> Factors:
    return _along(op, [op.params["axis"]])


@_rule("top_k", "searchsorted")
def _along_rows(op: Op) -> Factors:
    return _along(op, [op.operands[0].ndim - 1])


@_rule("rev")
def _reversal(op: Op) -> Factors:
    return _along(op, op.params["axes"])


def _differing(a: Shape, b: Shape) -> list[int]:
    return [i for i, (m, n) in enumerate(zip(a, b, strict=True)) if m != n]


@_rule("slice", "dynamic_slice")
def _shortening(op: Op) -> Factors:
    return _along(op, _differing(op.operands[0].shape, op.results[0].shape))


@_rule("reduce_window", "window_winners", "window_gather", "window_scatter")
def _pooling(op: Op) -> Factors:
    pairs = zip(op.params["window"], op.params["strides"], strict=True)
    return _along(op, [i for i, pair in enumerate(pairs) if pair != (1, 1)])


@_rule("dynamic_update_slice")
def _update(op: Op) -> Factors:
    return _along(op, _differing(op.operands[0].shape, op.operands[1].shape))


@_rule("pad")
def _padding(op: Op) -> Factors:
    return _along(op, [i for i, widths in enumerate(op.params["padding"]) if any(widths)])


@_rule("transpose")
def _transposition(op: Op) -> Factors:
    return Factors([tuple(range(op.operands[0].ndim))], [op.params["permutation"]])


@_rule("broadcast_in_dim")
def _broadcast(op: Op) -> Factors:
    shape, pairs = op.results[0].shape, zip(op.params["dims"], op.operands[0].shape, strict=True)
    kept = tuple(axis if size == shape[axis] else None for axis, size in pairs)
    return Factors([kept], [tuple(range(len(shape)))])


@_rule("reshape")
def _reshape(op: Op) -> Factors:
    """Of axes that are merged or split, the first has the factor: its blocks lie together."""
    (x,), (y,) = op.operands, op.results
    before, after = dict(_starts(x.shape)), dict(_starts(y.shape))
    common = set(before.values()).intersection(after.values())

    def labels(starts: dict[int, int], rank: int) -> Labels:
        return tuple(starts[i] if starts.get(i) in common else None for i in range(rank))

    return Factors([labels(before, x.ndim)], [labels(after, y.ndim)])


def _starts(shape: Shape) -> Iterator[tuple[int, int]]:
    """Each axis that is longer than 1, with the number of elements along all before it."""
    return ((i, math.prod(shape[:i])) for i, size in enumerate(shape) if size > 1)


@_rule(*_COMBINERS, "reduce_prod", "reduce_xor", "reduce_norm", "argmax", "argmin")
def _reduction(op: Op) -> Factors:
    (x,), axes = op.operands, op.params.get("axes", (op.params.get("axis"),))
    is_bitwise = op.name in ("reduce_and", "reduce_or") and x.type.kind != "b"
    whole = () if op.name in _COMBINERS and not is_bitwise else axes
    kept = without(range(x.ndim), axes)
    return Factors(_along(op, whole).operands, [kept], _COMBINERS.get(op.name, "sum"))


@_rule("dot_general")
def _product(op: Op) -> Factors:
    (x, y), contracting, batch = op.operands, op.params["contracting"], op.params["batch"]
    if op.results[0].type.kind not in NUMBER:
        return _whole(op)
    paired = dict(zip(contracting[1] + batch[1], contracting[0] + batch[0], strict=True))
    right = tuple(paired.get(i, x.ndim + i) for i in range(y.ndim))
    rows, columns = (free_axes(z.ndim, side, contracting, batch) for side, z in enumerate((x, y)))
    return Factors([tuple(range(x.ndim)), right], [(*batch[0], *rows, *at(right, columns))])


@_rule("conv")
def _convolution(op: Op) -> Factors:
    batch, group, inputs, outputs = range(4)
    space = (None,) * len(op.params["strides"])
    operands: list[Labels] = [(batch, *space, group, inputs), (*space, group, inputs, outputs)]
    return Factors(operands, [(batch, *space, group, outputs)])


def windows_of(op: Op) -> Windows:
    return Windows(*(op.params[name] for name in Windows._fields))


@_rule("gather", "scatter")
def _indexing(op: Op) -> Factors:
    """An indexed axis can be sharded too: each device then sees to the rows that it has."""
    windows, (x, indices, *updates) = windows_of(op), op.operands
    sizes = windows.sizes(x.shape, updates[0].shape) if updates else op.params["sizes"]
    can_add = x.type.kind in NUMBER and op.params.get("update", "add") == "add"
    rows = windows.collapsed if indices.dtype == I32 and (updates or can_add) else ()

    def can_shard(axis: int) -> bool:
        if axis in windows.index_map:
            return axis in rows
        return axis in windows.operand_batch or sizes[axis] == x.shape[axis]

    table = tuple(i if can_shard(i) else None for i in range(x.ndim))
    batch = dict(zip(windows.index_batch, windows.operand_batch, strict=True))
    are_independent = can_add or not updates
    lookups = [
        batch.get(i, x.ndim + i if are_independent else None) for i in range(indices.ndim - 1)
    ]
    all_windows = list(lookups)
    for place, axis in zip(windows.window_dims, windows.spanned(x.ndim), strict=True):
        all_windows.insert(place, table[axis])
    if updates:
        return Factors([table, (*lookups, None), tuple(all_windows)], [table])
    return Factors([table, (*lookups, None)], [tuple(all_windows)])
