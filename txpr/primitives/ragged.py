"""A general product with a ragged axis, written with the products of `grouped_dot.py`.

The ragged axis of the left factor is divided into consecutive groups whose sizes are data.
"""

import math
from typing import Any

from txpr.builder import bind
from txpr.compose import broadcast, convert, iota, move_axis, reshape, slice_axis, transpose
from txpr.errors import ArgumentError, ShapeError
from txpr.lists import at, without
from txpr.primitives.checks import check_axes, check_kind
from txpr.primitives.dot import DotGeneral, Pairs, free_axes
from txpr.primitives.grouped_dot import numbered_apart
from txpr.types import I32, INTEGER, ArrayType, Axes, Shape, bounds, counter_dtype
from txpr.values import Literal, Value

_NAME = "ragged_dot_general"


def ragged_product(
    x: Value,
    y: Value,
    sizes: Value,
    *,
    contracting: Pairs,
    batch: Pairs,
    ragged: int,
    group_axes: Axes,
    **options: Any,
) -> Value:
    """Record `lax.ragged_dot_general`. The `options` are the precision and dtype of a product."""
    DotGeneral(_NAME).infer(x.type, y.type, contracting=contracting, batch=batch)
    check_axes(_NAME, "the ragged axis", (ragged,), x.ndim)
    paired = contracting[1] + batch[1]
    check_axes(_NAME, "the group, contracting and batch axes", group_axes + paired, y.ndim)
    rows = free_axes(x.ndim, 0, contracting, batch)
    columns = without(range(y.ndim), group_axes + paired)
    if len(group_axes) != (1 if ragged in rows else 0):
        raise ArgumentError(
            f"{_NAME}: rhs has one group axis if the ragged axis is neither a contracting nor a "
            f"batch axis, and otherwise none. Got {list(group_axes)} for the ragged axis {ragged}."
        )
    divided = batch[0] + (rows if ragged in rows else contracting[0])
    position = divided.index(ragged)
    _check_sizes(sizes.type, at(x.shape, divided[:position]), at(y.shape, group_axes))
    if ragged in batch[0]:  # each index has a product of its own, whatever its group
        return bind("dot_general", x, y, contracting=contracting, batch=batch, **options)

    count, batch_shape = sizes.shape[-1], at(x.shape, batch[0])
    row_shape, column_shape = at(x.shape, rows), at(y.shape, columns)
    groups = _groups(sizes, at(x.shape, divided), position, len(batch_shape))
    options["runs"] = count * math.prod(at(x.shape, divided[:position]))
    if ragged in rows:
        weights = _merged(y, batch[1] + group_axes, contracting[1], columns)
        product = bind(
            "grouped_dot", _merged(x, divided, contracting[0]), weights, groups, **options
        )
        return reshape(product, batch_shape + row_shape + column_shape)
    factors = _merged(x, divided, rows), _merged(y, batch[1] + contracting[1], columns)
    sums = bind("grouped_outer", *factors, groups, count=count * math.prod(batch_shape), **options)
    sums = reshape(sums, (*batch_shape, count, *row_shape, *column_shape))
    return move_axis(sums, len(batch_shape), 0)


def _check_sizes(sizes: ArrayType, outer: Shape, counts: Shape) -> None:
    check_kind(_NAME, sizes, INTEGER, "group_sizes")
    if not sizes.ndim or sizes.shape[:-1] not in ((), outer):
        raise ShapeError(
            f"{_NAME}: group_sizes must be a vector, or one for each index of the axes of shape "
            f"{outer} that are outside the ragged one. Got {sizes}."
        )
    if counts and counts != sizes.shape[-1:]:
        raise ShapeError(
            f"{_NAME}: rhs has {counts[0]} groups, and group_sizes has {sizes.shape[-1]}.\n"
            "Give each group a size, which may be 0."
        )


def _merged(x: Value, *parts: Axes) -> Value:
    """`x` with one axis for each of these lists of its axes."""
    return reshape(transpose(x, sum(parts, ())), [math.prod(at(x.shape, axes)) for axes in parts])


def _groups(sizes: Value, shape: Shape, ragged: int, batch_rank: int) -> Value:
    """The group of each element of `shape`, flattened. Each batch has groups of its own."""
    *outer, count = sizes.shape
    lists, length = math.prod(outer), shape[ragged]
    longest = Literal(sizes.type, min(length, bounds(sizes.dtype)[1]))
    sizes = bind("min", bind("max", sizes, Literal(sizes.type, 0)), longest)
    sizes = convert(reshape(sizes, (lists, count)), counter_dtype(count * length))
    ends = bind("cumsum", sizes, axis=1)

    # The group of an element is the number of groups that end at or before it.
    places = [reshape(v, (lists, count, 1)) for v in (iota(ends.shape, 0, ends.dtype), ends)]
    endings = bind(
        "scatter",
        Literal(ArrayType((lists, length + 1), I32), 0),
        bind("concatenate", *places, axis=2),
        Literal(ends.type.with_dtype(I32), 1),
        update="add",
        collapsed=(0, 1),
        index_map=(0, 1),
    )
    groups = reshape(slice_axis(bind("cumsum", endings, axis=1), 0, length, 1), (*outer, length))
    groups = broadcast(groups, shape, (*range(len(outer)), ragged))
    by_batch = reshape(groups, (math.prod(shape[:batch_rank]), math.prod(shape[batch_rank:])))
    return numbered_apart(by_batch, count)
