"""Grouped products on an accelerator, which multiplies many tiles of rows at once.

A tile has rows of one group, and gets a copy of that group's matrix. A loop takes a batch of tiles
at each step. It has one step unless there are more runs than planned or the copies are very large,
which matters because the host has to wait for each step before it can start the next.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from txpr.builder import bind, bind_all, build
from txpr.compose import broadcast, concatenate, convert, iota, reshape, select, slice_axis, total
from txpr.primitives.scatter import Targets
from txpr.primitives.windows import Windows
from txpr.types import I32, ArrayType
from txpr.values import Literal, Value

# A matrix takes about as long to copy as to multiply by some hundred rows.
_MIN_ROWS, _MAX_ROWS = 16, 4096
# The elements of a batch's rows, matrices and products together.
_MAX_ELEMENTS = 2**27
# The index of nothing: no element is written there.
_NONE = Literal(ArrayType((), I32), -1)


class _Batch(NamedTuple):
    """Some tiles: the positions of the `rows` of each, and their `groups`. Both may be `_NONE`."""

    rows: Value
    groups: Value

    def of(self, x: Value) -> Value:
        """These rows of a matrix, with zeros for those that a tile lacks."""
        tiles = _entries(x, self.rows).read(x)
        return select(broadcast(self.rows >= 0, tiles.shape, (0, 1)), tiles, 0)


def _entries(x: Value, indices: Value, unique: bool = False) -> Targets:
    """The entries of `x` at `indices` along its first axis."""
    entries = x.type.with_shape((*indices.shape, *x.shape[1:]))
    windows = Windows(tuple(range(indices.ndim, entries.ndim)), (0,), (0,))
    return Targets(x.type, reshape(indices, (*indices.shape, 1)), entries, windows, unique)


def _batch_shape(rows: int, runs: int, matrix: tuple[int, int]) -> tuple[int, int]:
    """How many tiles a batch has, and their height: a power of two, at most the mean run."""
    mean_run = min(max(rows // max(runs, 1), _MIN_ROWS), _MAX_ROWS, rows)
    height = 1 << (mean_run.bit_length() - 1)
    planned = min(rows // height + runs, rows)
    fitting = max(_MAX_ELEMENTS // (matrix[0] * matrix[1] + height * sum(matrix)), 1)
    steps = -(-planned // fitting)
    return -(-planned // steps), height


def _over_batches(
    step: Callable[[_Batch, Value, Value, Value], Value],
    result: ArrayType,
    factors: tuple[Value, Value],
    groups: Value,
    count: int,
    runs: int,
) -> Value:
    """Start from zeros, and replace those by `step(batch, *factors, so_far)` for every batch."""
    if 0 in (result.size, *(x.type.size for x in factors)):
        return Literal(result, 0)
    (rows,) = groups.shape
    width, height = _batch_shape(rows, runs, (factors[0].shape[1], result.shape[-1]))

    # For each row, the number of its tile and its place there.
    positions, has_group = iota((rows,), 0, I32), (groups >= 0) & (groups < count)
    starts_run = groups.differs(bind("pad", groups, _NONE, padding=((1, -1, 0),)))
    places = (positions - bind("cummax", select(starts_run, positions, 0), axis=0)) & (height - 1)
    starts_tile = convert(has_group & places.equals(0), I32)
    tiles = select(has_group, bind("cumsum", starts_tile, axis=0), 0) - 1

    def body(*state: Value) -> list[Value]:
        x, y, groups, tiles, places, needed, _, done, so_far = state
        columns = tiles - broadcast(done, (rows,), ()), places
        indices = concatenate([reshape(column, (rows, 1)) for column in columns], 1)
        empty, points = Literal(ArrayType((width, height), I32), -1), Windows((), (0, 1), (0, 1))
        table = Targets(empty.type, indices, tiles.type, points, unique=True)
        taken = table.write("set", empty, iota((rows,), 0, I32))
        firsts = reshape(slice_axis(taken, 0, 1, 1), (width,))
        batch = _Batch(taken, select(firsts >= 0, _entries(groups, firsts).read(groups), -1))
        return [done + width < needed, done + width, step(batch, x, y, so_far)]

    needed = total(starts_tile, [0])
    carried = needed > 0, Literal(needed.type, 0), Literal(result, 0)
    state = [*factors, groups, tiles, places, needed, *carried]
    loop = build("tiles", [x.type for x in state], body)
    return bind_all("while", state, (loop,), shared=6, carried=3)[-1]


def _for_each_tile(x: Value, y: Value, summed: tuple[int, int], **options: Any) -> Value:
    contracting = summed[:1], summed[1:]
    return bind("dot_general", x, y, contracting=contracting, batch=((0,), (0,)), **options)


def rows_by_matrices(
    result: ArrayType, x: Value, w: Value, groups: Value, runs: int, summed: int, **options: Any
) -> Value:
    """`grouped_dot`, over the axis `summed` of `w`. The `options` are those of a product."""

    def step(batch: _Batch, x: Value, w: Value, so_far: Value) -> Value:
        matrices = _entries(w, batch.groups).read(w)
        products = _for_each_tile(batch.of(x), matrices, (2, summed), **options)
        return _entries(so_far, batch.rows, unique=True).write("set", so_far, products)

    return _over_batches(step, result, (x, w), groups, w.shape[0], runs)


def outer_sums(
    result: ArrayType, x: Value, y: Value, groups: Value, runs: int, **options: Any
) -> Value:
    """`grouped_outer`. The `options` are those of a product, which has the dtype of `result`."""

    def step(batch: _Batch, x: Value, y: Value, so_far: Value) -> Value:
        terms = _for_each_tile(batch.of(x), batch.of(y), (1, 1), **options)
        return _entries(so_far, batch.groups).write("add", so_far, terms)

    return _over_batches(step, result, (x, y), groups, result.shape[0], runs)
