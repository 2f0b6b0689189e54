"""How an operation relates the axes of its operands and results, and what follows for shardings.

As in an `einsum`, the axes get labels, called factors after Shardy's. Axes with one factor are
sharded together. If no result has a factor, each device gets a partial result, and those are
combined. An axis without a factor must be whole on every device while the operation runs.

The rules here always give an answer. Where it is one of several that are equally good, they tell
`refuse`, which raises for an operation that the user has written, and does nothing in a pass.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from txpr.errors import AmbiguousShardingError, Error, UnsupportedShardingError
from txpr.mesh import size_of
from txpr.sharding import NO_AXES, AxisSet, MeshAxes, ShardedDims, Sharding, names_of
from txpr.tangents import is_zero
from txpr.tape import Op
from txpr.types import Shape, describe
from txpr.values import Literal, Value

# The factor of each axis of one array.
Labels: TypeAlias = tuple[int | None, ...]
Refuse: TypeAlias = Callable[[Error], None]


class Factors(NamedTuple):
    operands: list[Labels]
    results: list[Labels]
    # What combines partial results: "sum", "max" or "min".
    combiner: str = "sum"


def along(op: Op, axes: Collection[int]) -> Factors:
    """For an operation that works along `axes`, and treats all positions on the others alike."""
    operands, results = (
        [tuple([None if i in axes else i for i in range(x.ndim)]) for x in side]
        for side in (op.operands, op.results)
    )
    return Factors(operands, results)


def differing(a: Shape, b: Shape) -> list[int]:
    """The axes along which two shapes of one rank differ."""
    return [i for i, (m, n) in enumerate(zip(a, b, strict=True)) if m != n]


def accept(error: Error) -> None:
    """The `Refuse` that refuses nothing."""


def ambiguous(op: Op, reason: str) -> AmbiguousShardingError:
    operands = " and ".join(str(x.type) for x in op.operands if x.ndim)
    return AmbiguousShardingError(
        f"{op.name}: the sharding of the result is ambiguous for {operands}: {reason}.\n"
        "Pass out_sharding= where the function takes it, or use plax.reshard on an operand. "
        "On a mesh with axis_types of Auto, and inside auto_axes, the compiler chooses."
    )


def _listed(axes: Iterable[tuple[str, int]]) -> str:
    return " by ".join(map(repr, names_of(axes)))


def dims_of(x: Value) -> ShardedDims:
    """How `x` is sharded, for a rule to go by. A literal can lie in any way at no cost."""
    return ((),) * x.ndim if isinstance(x, Literal) else x.type.dims


def dims_by_factors(op: Op, factors: Factors, refuse: Refuse) -> list[ShardedDims]:
    """Shard each axis of a result as the axes of the operands that have its factor are.

    One without a factor is sharded as the same axis of an operand of the same rank.
    """
    kept = set(itertools.chain(*factors.results))
    chosen: dict[int, MeshAxes] = {}
    for x, labels in zip(op.operands, factors.operands, strict=True):
        for label, axes in zip(labels, dims_of(x), strict=True):
            if label is None or not axes:
                continue
            if label not in chosen:
                chosen[label] = axes
            elif label not in kept:
                refuse(ambiguous(op, "both are sharded along a dimension that is contracted"))
            elif chosen[label] != axes:
                both = f"{_listed(chosen[label])} and over {_listed(axes)}"
                refuse(ambiguous(op, f"one dimension is sharded over {both}"))

    def wanted(y: Value, axis: int, label: int | None) -> MeshAxes:
        if label is not None:
            return chosen.get(label, ())
        alike = (dims_of(x)[axis] for x in op.operands if x.ndim == y.ndim)
        return next(filter(None, alike), ())

    return [
        fitting(op, y.shape, [wanted(y, *pair) for pair in enumerate(labels)], refuse)
        for y, labels in zip(op.results, factors.results, strict=True)
    ]


def dims_by_leading_sizes(op: Op) -> list[ShardedDims]:
    """For an operation of which nothing is known: leading axes of equal sizes go together."""

    def wanted(y: Value, axis: int) -> MeshAxes:
        alike = (x for x in op.operands if x.shape[: axis + 1] == y.shape[: axis + 1])
        return next(filter(None, (dims_of(x)[axis] for x in alike)), ())

    return [
        fitting(op, y.shape, [wanted(y, axis) for axis in range(y.ndim)], accept)
        for y in op.results
    ]


def fitting(op: Op, shape: Shape, dims: Sequence[MeshAxes], refuse: Refuse) -> ShardedDims:
    """`dims`, where a dimension is whole if its axes do not divide it, or shard an earlier one.

    Only a single row is taken from a sharded dimension without a word, as that moves little.
    """
    taken: set[tuple[str, int]] = set()
    result: list[MeshAxes] = []
    for size, axes in zip(shape, dims, strict=True):
        if size % size_of(axes):
            if size > 1 or len(op.results) > 1:
                refuse(ambiguous(op, f"{_listed(axes)} cannot shard a dimension of size {size}"))
            axes = ()
        if twice := taken.intersection(axes):
            refuse(ambiguous(op, f"{_listed(sorted(twice))} would shard two of its dimensions"))
            axes = tuple(x for x in axes if x not in twice)
        taken.update(axes)
        result.append(axes)
    return tuple(result)


def check_whole(op: Op, x: Value, axes: Iterable[int], refuse: Refuse) -> None:
    """Refuse `op` if its operand `x` is spread over several devices along any of `axes`."""
    for axis in axes:
        if size_of(own := dims_of(x)[axis]) > 1:
            refuse(ambiguous(op, f"it works along dimension {axis}, which {_listed(own)} shards"))


def reshaped_dims(op: Op, refuse: Refuse) -> ShardedDims:
    """The sharding of a reshape's result under which each device keeps its own elements.

    A mesh axis divides each of the runs that come before it in row-major order. It goes to the
    dimension of the result that starts after as many runs. The one exception is that sharded
    dimensions may be merged, which moves elements.
    """
    (x,), (y,) = op.operands, op.results
    dims: list[MeshAxes] = [()] * y.ndim
    for source, axes in enumerate(dims_of(x) if x.type.size else ()):
        for count, axis in enumerate(axes):
            runs = math.prod(x.shape[:source]) * size_of(axes[:count])
            found = [
                i
                for i, size in enumerate(y.shape)
                if math.prod(y.shape[:i]) * size_of(dims[i]) == runs
                and size % size_of((*dims[i], axis)) == 0
                and (size == 1) == (x.shape[source] == 1)
            ]
            last = max((i for i, own in enumerate(dims) if own), default=None)
            is_merged = (
                last is not None
                and math.prod(y.shape[: last + 1]) >= math.prod(x.shape[: source + 1])
                and y.shape[last] % size_of((*dims[last], axis)) == 0
            )
            if found:  # there are several only for an axis of size one
                dims[found[0 if count or x.shape[source] == 1 else -1]] += (axis,)
            elif last is not None and is_merged and axis[1] > 1:
                dims[last] += (axis,)
            elif axis[1] > 1:
                where = f"no dimension of the shape {y.shape}"
                refuse(ambiguous(op, f"its blocks along {axis[0]!r} lie along {where}"))
    return tuple(dims)


def unreduced_result(op: Op, operands: Sequence[AxisSet]) -> AxisSet:
    """The axes along which `op` can work on each term by itself, given those of its operands."""
    groups = op.primitive.linear_operands(op)

    def passes(axis: tuple[str, int]) -> bool:
        have = {i for i, own in enumerate(operands) if axis in own}
        return any(
            have <= set(group) and all(i in have or is_zero(op.operands[i]) for i in group)
            for group in groups
        )

    return frozenset(filter(passes, NO_AXES.union(*operands)))


def with_axes_of_operands(op: Op, dims: Sequence[ShardedDims], refuse: Refuse) -> list[Sharding]:
    """The shardings of results that have these `dims`, and vary and are marked as the operands."""
    varying = NO_AXES.union(*[x.type.sharding.varying for x in op.operands])
    given = [Sharding() if isinstance(x, Literal) else x.type.sharding for x in op.operands]
    unreduced = reduced = NO_AXES
    if any(own.marked for own in given):
        # A mark cannot last where the devices go on with unrelated values.
        unrelated = NO_AXES.union(*[own.varying - own.marked for own in given])
        unreduced = unreduced_result(op, [own.unreduced for own in given]) - unrelated
        terms = NO_AXES.union(*[own.unreduced for own in given])
        reduced = NO_AXES.union(*[own.reduced for own in given]) - unrelated - terms
        if op.results and (lost := terms - unreduced):  # a print or a check may show the sum
            refuse(
                UnsupportedShardingError(
                    f"{op.name}: needs the sum of an operand that is unreduced along "
                    f"{_listed(sorted(lost))}, got {describe(x.type for x in op.operands)}.\n"
                    "Take it first: with plax.reshard, or in a shard_map with lax.psum."
                )
            )
    results = []
    for own in dims:
        sharded = Sharding(own).without(varying)
        taken = sharded.sharded
        results.append(Sharding(sharded.dims, varying, unreduced - taken, reduced - taken))
    return results
