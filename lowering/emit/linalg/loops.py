"""Algorithms that take a step for each column, as loops of primitives."""

from collections.abc import Callable, Sequence

from txpr.builder import bind, bind_all, build
from txpr.compose import convert, iota, move_axis, reshape, select, total, unreduce
from txpr.primitive import Values
from txpr.primitives.linalg.matrices import (
    column_numbers,
    conjugate,
    per_column,
    per_matrix,
    per_row,
    real,
    row_numbers,
    take_rows,
)
from txpr.types import I32, ArrayType
from txpr.values import Literal, Value


def for_each(
    step: Callable[..., Sequence[Value]], count: int, carry: Values, *xs: Value, **params: int
) -> tuple[Value, ...]:
    """Scan `step(*carry, number, *xs)`. The `xs` and the stacks run along their last axis."""
    stacks = [iota((count,), 0, I32), *(move_axis(x, x.ndim - 1, 0) for x in xs)]
    types = [*(x.type for x in carry), *(x.type.with_shape(x.shape[1:]) for x in stacks)]
    sizes = {"length": count, "shared": 0, "carried": len(carry)}
    results = bind_all("scan", [*carry, *stacks], (build("step", types, step),), **sizes, **params)
    return *results[: len(carry)], *(move_axis(y, 0, y.ndim - 1) for y in results[len(carry) :])


def _exchanged(order: Value, i: Value, j: Value) -> Value:
    i, j = per_matrix(i, order), per_matrix(j, order)
    return select(order.equals(i), j, select(order.equals(j), i, order))


def _line(x: Value, number: Value, axis: int) -> Value:
    """One row or column of each matrix."""
    starts = [number if i == axis else Literal(ArrayType((), I32), 0) for i in range(x.ndim)]
    sizes = tuple(1 if i == axis else size for i, size in enumerate(x.shape))
    return reshape(bind("dynamic_slice", x, *starts, sizes=sizes), sizes[:axis] + sizes[axis + 1 :])


def permutation(pivots: Value, size: int) -> Value:
    """Follow each row back through the exchanges, to where it began."""
    start = iota((*pivots.shape[:-1], size), pivots.ndim - 1, I32)
    steps = pivots.shape[-1]
    return for_each(lambda *x: [_exchanged(*x)], steps, [start], pivots, reverse=True, unroll=4)[0]


def eliminate(a: Value) -> tuple[Value, ...]:
    """Gaussian elimination, with LAPACK's choice of pivots."""
    down, across = a.ndim - 2, a.ndim - 1

    def step(a: Value, k: Value) -> list[Value]:
        column = _line(a, k, across)
        numbers = iota(column.shape, down, I32)
        sizes = bind("abs", real(column))
        if a.type.kind == "c":
            sizes += bind("abs", bind("imag", column))
        sizes = select(numbers >= per_matrix(k, numbers), sizes, -1)
        pivot = bind("argmax", sizes, axis=down, dtype=I32)
        a = take_rows(a, _exchanged(numbers, k, pivot))

        row = _line(a, k, down)
        head = per_matrix(_line(row, k, down), column)
        multiples = per_row(_line(a, k, across) / select(head.equals(0), 1, head), a)
        i, j, corner = row_numbers(a), column_numbers(a), per_matrix(k, a)
        below = select(j > corner, a - multiples * per_column(row, a), multiples)
        return [select((i > corner) & (j >= corner), below, a), pivot]

    return for_each(step, min(a.shape[-2:]), [a])


def longest_columns_first(a: Value) -> Value:
    """The order of QR with column pivoting: each is the farthest from the span of those before."""
    *batch, height, width = a.shape
    down = a.ndim - 2

    def step(a: Value, order: Value, k: Value) -> list[Value]:
        lengths = total(real(conjugate(a) * a), [down])
        is_free = iota(order.shape, down, I32) >= per_matrix(k, order)
        position = bind("argmax", select(is_free, _taken(lengths, order), -1), axis=down, dtype=I32)
        order = _taken(order, _exchanged(iota(order.shape, down, I32), k, position))
        is_chosen = column_numbers(a).equals(per_matrix(_line(order, k, down), a))
        chosen = per_row(total(select(is_chosen, a, 0), [down + 1]), a)
        length = total(conjugate(chosen) * chosen, [down])
        shares = total(conjugate(chosen) * a, [down]) / select(length.equals(0), 1, length)
        return [a - chosen * per_column(shares, a), order]

    return for_each(step, min(height, width), [scaled(a)[0], iota((*batch, width), down, I32)])[1]


def _taken(vector: Value, order: Value) -> Value:
    return reshape(take_rows(reshape(vector, (*vector.shape, 1)), order), vector.shape)


def scaled(a: Value) -> tuple[Value, Value]:
    """Each matrix over its largest magnitude, so that squares stay in range; and that divisor."""
    axes = (a.ndim - 2, a.ndim - 1)
    largest = bind("reduce_max", bind("abs", a), axes=axes)
    largest = select(largest.equals(0), 1, largest)
    return a / unreduce(convert(largest, a.dtype), a.shape, axes), largest
