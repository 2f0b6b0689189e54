"""Sorting, selecting and searching, all in one order.

NaN of either sign comes after everything else, -0 equals 0, and complex numbers go by their real
parts first. Equal elements keep their order.
"""

import typing
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from txpr.axes import ArrayAxes, Outline, Padded, PaddedValues, Padder, capacities, tie
from txpr.builder import bind, bind_all
from txpr.compose import all_batched, broadcast, iota, move_axis, reshape
from txpr.errors import ShapeError
from txpr.factors import (
    Factors,
    Refuse,
    along,
    check_whole,
)
from txpr.lists import split_list, without
from txpr.padding import again, filled, resized
from txpr.primitive import Primitive, Simple, Types, Values, primitive
from txpr.primitives.checks import check_axes, check_kind, check_same_dtype, check_same_shape
from txpr.primitives.windows import Windows
from txpr.sharding import ShardedDims
from txpr.tangents import ZERO, Tangent, through
from txpr.tape import Op
from txpr.types import (
    KINDS,
    ORDERED,
    ArrayType,
    DType,
    Flags,
    NDArray,
    accumulator,
    bounds,
    counter_dtype,
    real_dtype,
)
from txpr.values import Literal, Value

Side: TypeAlias = typing.Literal["left", "right"]
SearchMethod: TypeAlias = typing.Literal["scan", "scan_unrolled", "sort", "compare_all"]

_SORTABLE = ORDERED + "c"


def indices_along(x: Value, axis: int) -> Value:
    return iota(x.shape, axis, counter_dtype(x.shape[axis]))


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """From each row along `axis`, the elements at that row's `indices`."""
    if indices.type.size == 0:
        return Literal(x.type.with_shape(indices.shape), 0)
    rows = without(range(x.ndim), [axis])
    windows = Windows((), (axis,), (axis,), rows, rows)
    starts = reshape(indices, (*indices.shape, 1))
    return bind("gather", x, starts, sizes=(1,) * x.ndim, **windows._asdict())


def _comparable(x: NDArray) -> NDArray:
    """`x` in a dtype that NumPy orders as we do."""
    if KINDS[x.dtype] != "c":
        return x.astype(accumulator(x.dtype), copy=False)
    part = real_dtype(x.dtype)
    return np.ascontiguousarray(x).view([("real", part), ("imag", part)])


def _last_in_order(dtype: DType) -> Any:
    if KINDS[dtype] == "c":
        return complex(np.nan, np.nan)
    has_nan = KINDS[dtype] == "f" and np.isnan(dtype.type(np.nan))
    return np.nan if has_nan else bounds(dtype)[1]


def _comparisons(x: Value, among: int) -> int:
    return x.type.size * among.bit_length()


@primitive("sort")
class Sort(Primitive):
    """Reorders all operands alike, by the first `keys` of them. Later keys break ties."""

    def infer_types(self, types: Types, regions: tuple[()], *, axis: int, keys: int) -> Types:
        if not 0 < keys <= len(types):
            raise ShapeError(
                f"sort: cannot take {keys} keys from {len(types)} operands.\n"
                "Use at least one key, and no more than there are operands."
            )
        check_axes(self.name, "axis", (axis,), types[0].ndim)
        for x in types:
            check_same_shape(self.name, types[0], x)
        for x in types[:keys]:
            check_kind(self.name, x, _SORTABLE, "a key")
        return types

    def factors(self, op: Op) -> Factors:
        return along(op, [op.params["axis"]])

    def result_dims(self, op: Op, refuse: Refuse) -> Sequence[ShardedDims]:
        check_whole(op, op.operands[0], [op.params["axis"]], refuse)
        return super().result_dims(op, refuse)

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], *, axis: int, keys: int
    ) -> Sequence[NDArray]:
        order = np.lexsort([_comparable(x) for x in reversed(arrays[:keys])], axis)
        return [np.take_along_axis(x, order, axis) for x in arrays]

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        axis = op.params["axis"]
        indices = indices_along(primals[0], axis)
        *results, order = bind_all(self.name, [*primals, indices], **op.params)
        return results, [through(lambda d: take_along(d, order, axis), dx) for dx in tangents]

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        params = {**op.params, "axis": op.params["axis"] + 1}
        results = bind_all(self.name, all_batched(operands, batched, size), **params)
        return results, (True,) * len(results)

    def count_flops(self, op: Op) -> int:
        return _comparisons(op.operands[0], op.operands[0].shape[op.params["axis"]])

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [tie(*operands)] * len(operands)

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        # Where the padding ties with real elements, those come first.
        keys, others = split_list(operands, op.params["keys"])
        last = [filled(x, _last_in_order(x.value.dtype), [op.params["axis"]]) for x in keys]
        return again(op, [*last, *(x.value for x in others)])


@primitive("top_k")
class TopK(Primitive):
    """The `k` largest or smallest of each row, the most extreme first, and their indices.

    With a `recall`, it is enough for a TPU to find that share of them on average.
    """

    def infer_types(
        self,
        types: Types,
        regions: tuple[()],
        *,
        k: int,
        largest: bool,
        recall: float | None = None,
    ) -> Types:
        if len(types) != 1:
            raise ShapeError(f"top_k: takes one operand, got {len(types)}.")
        (x,) = types
        check_kind(self.name, x, ORDERED)
        if x.ndim == 0 or not 0 <= k <= x.shape[-1]:
            raise ShapeError(
                f"top_k: cannot take {k} elements from each row of {x}.\n"
                "Choose a k from 0 to the size of the axis."
            )
        values = x.with_shape((*x.shape[:-1], k))
        return values, values.with_dtype(counter_dtype(x.shape[-1]))

    def factors(self, op: Op) -> Factors:
        return along(op, [op.operands[0].ndim - 1])

    def result_dims(self, op: Op, refuse: Refuse) -> Sequence[ShardedDims]:
        check_whole(op, op.operands[0], [op.operands[0].ndim - 1], refuse)
        return super().result_dims(op, refuse)

    def evaluate(
        self,
        arrays: Sequence[NDArray],
        regions: tuple[()],
        *,
        k: int,
        largest: bool,
        recall: float | None,
    ) -> Sequence[NDArray]:
        (x,) = arrays
        if largest:  # reversed twice, so that ties keep their order
            order = x.shape[-1] - 1 - np.argsort(_comparable(x)[..., ::-1], stable=True)[..., ::-1]
        else:
            order = np.argsort(_comparable(x), stable=True)
        return np.take_along_axis(x, order[..., :k], -1), order[..., :k]

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        values, indices = bind_all(self.name, primals, **op.params)
        tangent = through(lambda d: take_along(d, indices, indices.ndim - 1), tangents[0])
        return (values, indices), (tangent, ZERO)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        return bind_all(self.name, operands, **op.params), (True, True)

    def count_flops(self, op: Op) -> int:
        return _comparisons(op.operands[0], op.params["k"])

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        *rows, among = operands[0]
        return [(*rows, outline.part(op.params["k"], among))] * 2

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        # Where the padding ties with real elements, those come first.
        (x,), dtype, k = operands, op.operands[0].dtype, results[0][-1].capacity
        loser = bounds(dtype)[0] if op.params["largest"] else _last_in_order(dtype)
        *rows, among = x.axes
        longer = among.with_capacity(max(among.capacity, k))
        value = resized(x.value, capacities((*rows, longer)))
        return again(op, [filled(Padded(value, (*rows, longer)), loser, [len(rows)])], k=k)


@primitive("searchsorted")
class Search(Simple):
    """For each query, how many elements of its sorted row of `table` come before it.

    Those equal to it count if `side` is "right". Every `method` gives the same result.
    """

    def infer(
        self, table: ArrayType, queries: ArrayType, *, side: Side, method: SearchMethod
    ) -> ArrayType:
        check_same_dtype(self.name, table, queries)
        check_kind(self.name, table, _SORTABLE)
        if not table.ndim == queries.ndim > 0 or table.shape[:-1] != queries.shape[:-1]:
            raise ShapeError(f"searchsorted: {table} must have one row for each row of {queries}.")
        return queries.with_dtype(counter_dtype(table.shape[-1]))

    def factors(self, op: Op) -> Factors:
        return along(op, [op.operands[0].ndim - 1])

    def compute(self, table: NDArray, queries: NDArray, *, side: Side, method: str) -> Any:
        table, queries = _comparable(table), _comparable(queries)
        indices = np.empty(queries.shape, np.intp)
        for row in np.ndindex(table.shape[:-1]):
            indices[row] = np.searchsorted(table[row], queries[row], side)
        return indices

    def jvp(self, *args: Any, **params: Any) -> Tangent:
        return ZERO

    def batch(
        self, size: int, batched: Flags, table: Value, queries: Value, **params: Any
    ) -> Value:
        if batched[0]:
            return bind(self.name, *all_batched((table, queries), batched, size), **params)
        # The rows of the table are not copied: each is searched for more queries.
        *rows, count = queries.shape[1:]
        merged = reshape(move_axis(queries, 0, len(rows)), (*rows, size * count))
        indices = reshape(bind(self.name, table, merged, **params), (*rows, size, count))
        return move_axis(indices, len(rows), 0)

    def count_flops(self, op: Op) -> int:
        return _comparisons(op.operands[1], op.operands[0].shape[-1])

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        table, queries = operands
        tie(table[:-1], queries[:-1])
        return [queries]

    def pad_op(
        self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder
    ) -> Values | None:
        table, (queries, _) = operands
        if not (among := table.axes[-1]).varies:
            return None
        whole = filled(table, _last_in_order(queries.dtype), [queries.ndim - 1])
        (counts,) = again(op, [whole, queries])
        return [bind("min", counts, broadcast(among.length, counts.shape, ()))]
