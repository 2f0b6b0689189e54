"""Grouped products, as a loop that multiplies one tile of rows by one group's matrix at each step.

A step goes as far as the rows keep their group, so only the last tile of a run is partly wasted.
A group without rows costs nothing. An accelerator takes many tiles at a step: `grouped_batches.py`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.grouped_batches import outer_sums, rows_by_matrices
from txpr.builder import bind, bind_all, build
from txpr.compose import broadcast, convert, iota, reshape, select
from txpr.tape import Op
from txpr.types import I32, ArrayType, DType, accumulator
from txpr.values import Literal, Value

# Each step reads a whole matrix, which fewer rows than these do not repay. More gain nothing.
_MIN_ROWS, _MAX_ROWS = 16, 512
_ZERO = Literal(ArrayType((), I32), 0)


class _Tile(NamedTuple):
    """The rows from `start` on, of which those that are `taken` belong to the `group`."""

    start: Value
    taken: Value
    group: Value

    def of(self, x: Value) -> Value:
        """These rows of a matrix."""
        return bind("dynamic_slice", x, self.start, _ZERO, sizes=(*self.taken.shape, x.shape[1]))

    def where_taken(self, x: Value, otherwise: Value | int) -> Value:
        return select(broadcast(self.taken, x.shape, [0]), x, otherwise)

    def matrix(self, stack: Value) -> Value:
        """The group's matrix."""
        one = bind("dynamic_slice", stack, self.group, _ZERO, _ZERO, sizes=(1, *stack.shape[1:]))
        return reshape(one, stack.shape[1:])


def _tile_height(rows: int, runs: int) -> int:
    """A power of two, at most half the mean run, so that about a quarter of the work is wasted."""
    half_run = min(max(rows // max(2 * runs, 1), _MIN_ROWS), _MAX_ROWS)
    return min(1 << (half_run.bit_length() - 1), rows)


def _over_tiles(
    step: Callable[[_Tile, Value, Value, Value], Value],
    result: ArrayType,
    factors: tuple[Value, Value],
    groups: Value,
    count: int,
    runs: int,
) -> Value:
    """Start from zeros, and replace those by `step(tile, *factors, so_far)` for every tile."""
    if 0 in (result.size, *(x.type.size for x in factors)):
        return Literal(result, 0)
    (rows,) = groups.shape
    height = _tile_height(rows, runs)

    # For each row, the first from there on that has a group, and the end of its run.
    positions = iota((rows,), 0, I32)
    has_group = (groups >= 0) & (groups < count)
    following = bind("pad", groups, Literal(_ZERO.type, -1), padding=((-1, 1, 0),))
    firsts = bind("cummin", select(has_group, positions, rows), axis=0, reverse=True)
    firsts = bind("pad", firsts, Literal(_ZERO.type, rows), padding=((0, 1, 0),))
    stops = select(groups.differs(following), positions + 1, rows)
    stops = bind("cummin", stops, axis=0, reverse=True)

    def element(vector: Value, position: Value) -> Value:
        return reshape(bind("dynamic_slice", vector, position, sizes=(1,)), ())

    def body(*state: Value) -> list[Value]:
        x, y, groups, firsts, stops, _, first, so_far = state
        start = bind("min", first, Literal(first.type, rows - height))
        stop = bind("min", element(stops, first), start + height)
        places = iota((height,), 0, I32) + broadcast(start, (height,), ())
        low, high = (broadcast(limit, (height,), ()) for limit in (first, stop))
        tile = _Tile(start, (places >= low) & (places < high), element(groups, first))
        first = element(firsts, stop)
        return [first < rows, first, step(tile, x, y, so_far)]

    first = element(firsts, _ZERO)
    state = [*factors, groups, firsts, stops, first < rows, first, Literal(result, 0)]
    loop = build("tile", [x.type for x in state], body)
    return bind_all("while", state, (loop,), shared=5, carried=3)[-1]


@lowering_rule("grouped_dot")
def _grouped_dot(
    emitter: Emitter, op: Op, *operands: Ssa, runs: int, transposed: bool, **options: Any
) -> list[Ssa]:
    result, summed = op.results[0].type, 1 if transposed else 0
    contracting = (1,), (summed,)

    def step(tile: _Tile, x: Value, w: Value, so_far: Value) -> Value:
        product = bind(
            "dot_general", tile.of(x), tile.matrix(w), contracting=contracting, **options
        )
        updated = tile.where_taken(product, tile.of(so_far))
        return bind("dynamic_update_slice", so_far, updated, tile.start, _ZERO)

    def expansion(x: Value, w: Value, groups: Value) -> list[Value]:
        if emitter.unit.is_accelerator:
            return [rows_by_matrices(result, x, w, groups, runs, summed + 1, **options)]
        return [_over_tiles(step, result, (x, w), groups, w.shape[0], runs)]

    return emitter.expand(expansion, *operands)


@lowering_rule("grouped_outer")
def _grouped_outer(
    emitter: Emitter,
    op: Op,
    *operands: Ssa,
    count: int,
    runs: int,
    precision: str,
    dtype: DType | None,
) -> list[Ssa]:
    result = op.results[0].type
    sums = result.with_dtype(accumulator(result.dtype))
    wider = None if sums.dtype == operands[0].type.dtype else sums.dtype

    def step(tile: _Tile, x: Value, y: Value, so_far: Value) -> Value:
        # Both are masked, or an infinity in another group's row would make NaN of a zero.
        x, y = (tile.where_taken(tile.of(v), 0) for v in (x, y))
        term = bind("dot_general", x, y, contracting=((0,), (0,)), precision=precision, dtype=wider)
        updated = reshape(tile.matrix(so_far) + term, (1, *term.shape))
        return bind("dynamic_update_slice", so_far, updated, tile.group, _ZERO, _ZERO)

    def expansion(x: Value, y: Value, groups: Value) -> list[Value]:
        if emitter.unit.is_accelerator:
            found = outer_sums(sums, x, y, groups, runs, precision=precision, dtype=wider)
        else:
            found = _over_tiles(step, sums, (x, y), groups, count, runs)
        return [convert(found, result.dtype)]

    return emitter.expand(expansion, *operands)
