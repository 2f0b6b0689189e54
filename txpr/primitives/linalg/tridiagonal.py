"""Solving `a @ x = b`, where row `i` of `a` has `below[i], on[i], above[i]` around the diagonal."""

from typing import Any

import numpy as np

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, tie
from txpr.builder import bind, bind_all, build
from txpr.compose import all_batched, broadcast, concatenate, move_axis, reshape, select, slice_axis
from txpr.errors import ShapeError
from txpr.padding import again, filled
from txpr.primitive import Simple, Values, primitive
from txpr.primitives.checks import check_same_dtype
from txpr.primitives.cumulative import delayed
from txpr.primitives.linalg.factorisation import check_lapack_dtype, routine
from txpr.primitives.linalg.matrices import column_numbers, per_matrix, per_row
from txpr.tangents import Linear, Tangent, through
from txpr.tape import Op
from txpr.types import ArrayType, Flags, NDArray
from txpr.values import Literal, Value


@primitive("tridiagonal_solve")
class TridiagonalSolve(Simple):
    """Reads neither the first of `below` nor the last of `above`, and pivots.

    A singular matrix gives infinity or NaN.
    """

    def infer(self, below: ArrayType, on: ArrayType, above: ArrayType, b: ArrayType) -> ArrayType:
        for band in (below, on, above):
            check_same_dtype(self.name, band, b)
        check_lapack_dtype(self.name, b)
        if b.ndim < 2 or any(band.shape != b.shape[:-1] for band in (below, on, above)):
            raise ShapeError(
                f"{self.name}: the diagonals {below}, {on}, {above} must have the shape of the "
                f"right-hand side {b} without its last axis."
            )
        return b

    def compute(self, below: NDArray, on: NDArray, above: NDArray, b: NDArray) -> Any:
        if b.shape[-2] == 1 or not b.size:
            return b / on[..., None]
        x, solve = np.full_like(b, np.nan), routine("gtsv", b.dtype)
        for i in np.ndindex(b.shape[:-2]):
            *_, solution, failure = solve(below[i][1:], on[i], above[i][:-1], b[i])
            if not failure:
                x[i] = solution
        return x

    def jvp(self, out: Value, *operands: Any) -> Tangent:
        bands, (dbelow, don, dabove, db) = operands[:3], operands[4:]
        down = out.ndim - 2
        residual = (
            db
            - through(lambda d: per_row(_inside(d, 0), out) * delayed(out, 0, down, False), dbelow)
            - through(lambda d: per_row(d, out) * out, don)
            - through(lambda d: per_row(_inside(d, -1), out) * delayed(out, 0, down, True), dabove)
        )
        return through(lambda r: bind(self.name, *bands, r), residual)

    def transpose(self, cotangent: Value, *operands: Any) -> list[Value | None]:
        below, on, above = bands = operands[:3]
        if any(isinstance(band, Linear) for band in bands):
            raise self.not_linear()
        last = on.ndim - 1
        mirrored = delayed(above, 0, last, False), on, delayed(below, 0, last, True)
        return [None, None, None, bind(self.name, *mirrored, cotangent)]

    def batch(self, size: int, batched: Flags, *operands: Value) -> Value:
        return bind(self.name, *all_batched(operands, batched, size))

    def count_flops(self, op: Op) -> int:
        return 3 * op.operands[0].type.size + 5 * op.results[0].type.size

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        *bands, b = operands
        tie(b[:-1], *bands)
        return [b]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        """The matrix is continued by the identity."""
        below, on, above, b = operands
        rows, along = on.axes[-1], [len(on.axes) - 1]
        inside = column_numbers(above.value) < broadcast(rows.length - 1, above.value.shape, ())
        bands = filled(below, 0, along), filled(on, 1, along), select(inside, above.value, 0)
        return again(op, [*bands, filled(b, 0, along)])


def _inside(band: Value, outside: int) -> Value:
    """`band` with a zero at the position that lies `outside` the matrix."""
    positions = column_numbers(band)
    return select(positions.equals(outside % max(band.shape[-1], 1)), 0, band)


def with_zero_corners(below: Value, on: Value, above: Value) -> list[Value]:
    """The diagonals, with zeros for the two elements that are not read."""
    return [_inside(below, 0), on, _inside(above, -1)]


def by_elimination(below: Value, on: Value, above: Value, b: Value, perturb: bool = False) -> Value:
    """The solution by two loops. With `perturb`, a pivot that is lost in rounding becomes tiny."""
    down, count = b.ndim - 2, b.shape[-2]
    # Each row is its three coefficients and its right-hand side.
    rows = [move_axis(x, down, 0) for x in (*with_zero_corners(below, on, above), b)]
    first = [reshape(slice_axis(x, 0, 1, 0), x.shape[1:]) for x in rows]
    zero, info = Literal(first[0].type, 0), np.finfo(b.dtype)
    largest = bind("reduce_max", bind("abs", concatenate(rows[:3], 0)), axes=(0,))
    least = select(largest.equals(0), 1, largest) * float(info.eps)
    least = bind("max", least, Literal(least.type, info.tiny))

    def usable(pivot: Value, least: Value) -> Value:
        if not perturb:
            return pivot
        tiny = bind("convert_element_type", least, dtype=pivot.dtype)
        return select(bind("abs", pivot) < least, tiny, pivot)

    def eliminate(least: Value, *both: Value) -> list[Value]:
        is_larger = bind("abs", both[4]) > bind("abs", both[0])
        pairs = list(zip(both[4:], both[:4], strict=True))
        pivot = [select(per_matrix(is_larger, x), x, y) for x, y in pairs]
        other = [select(per_matrix(is_larger, x), y, x) for x, y in pairs]
        multiple = other[0] / usable(pivot[0], least)
        left = [x - per_matrix(multiple, y) * y for x, y in zip(other[1:], pivot[1:], strict=True)]
        return [left[0], left[1], zero, left[2], *pivot]

    def substitute(least: Value, next: Value, after: Value, *row: Value) -> list[Value]:
        known = per_matrix(row[1], next) * next + per_matrix(row[2], next) * after
        x = (row[3] - known) / per_matrix(usable(row[0], least), next)
        return [x, next, x]

    def scan(step: Any, carry: Values, stacks: Values, reverse: bool) -> Values:
        types = [least.type, *(x.type for x in carry)]
        body = build("row", [*types, *(x.type.with_shape(x.shape[1:]) for x in stacks)], step)
        loop = {"length": count - 1, "shared": 1, "carried": len(carry), "reverse": reverse}
        return bind_all("scan", [least, *carry, *stacks], (body,), **loop)

    following = [slice_axis(x, 1, count, 0) for x in rows]
    reduced = scan(eliminate, [first[1], first[2], zero, first[3]], following, reverse=False)
    last = reduced[3] / per_matrix(usable(reduced[0], least), reduced[3])
    earlier = scan(substitute, [last, Literal(last.type, 0)], reduced[4:], reverse=True)[2]
    return move_axis(concatenate([earlier, reshape(last, (1, *last.shape))], 0), 0, down)
