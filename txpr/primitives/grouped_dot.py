"""Matrix products in which each row belongs to one of several groups, as in a mixture of experts.

The last operand gives the group of each row, and a row whose group is out of range takes no part.
Any order of groups is right, but the work is least when the rows of a group lie together. `runs`
says for how many such stretches of rows to plan, and changes no result.
"""

import typing
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, new_axes, require_fixed, tie
from txpr.builder import bind
from txpr.compose import all_batched, convert, iota, merge_first, move_axis, reshape, select
from txpr.errors import ShapeError
from txpr.padding import again, filled
from txpr.primitive import Linearity, Simple, Values, primitive
from txpr.primitives.checks import check_kind, check_same_dtype, check_wider
from txpr.tangents import Linear, Tangent, through
from txpr.tape import Op
from txpr.types import I32, NUMBER, ArrayType, DType, Flags, NDArray, accumulator
from txpr.values import Value

_Precision: TypeAlias = typing.Literal["default", "high", "highest"]


class GroupedProduct(Simple):
    """Bilinear in two factors, of which the first is a matrix with a row for each of `groups`."""

    linearity = Linearity.SEPARATE

    def result_dtype(
        self, x: ArrayType, y: ArrayType, groups: ArrayType, runs: int, dtype: DType | None
    ) -> DType:
        """Check what the two products have in common, and give the dtype of the result."""
        check_same_dtype(self.name, x, y)
        check_kind(self.name, x, NUMBER, "operands")
        check_wider(self.name, x, dtype)
        if x.ndim != 2 or groups.shape != x.shape[:1] or groups.dtype != I32 or runs < 0:
            raise ShapeError(
                f"{self.name}: needs a matrix, an int32 group for each of its rows and a count of "
                f"runs, got {x}, {groups} and {runs}."
            )
        return x.dtype if dtype is None else dtype

    def jvp(
        self,
        out: Value,
        x: Value,
        y: Value,
        groups: Value,
        dx: Tangent,
        dy: Tangent,
        _: Tangent,
        **params: Any,
    ) -> Tangent:
        by_x = through(lambda d: bind(self.name, d, y, groups, **params), dx)
        return by_x + through(lambda d: bind(self.name, x, d, groups, **params), dy)

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        """Only the rows may be padded. Those of the padding are in no group."""
        x, y, groups = operands
        require_fixed(op, [*x.axes[1:], *y.axes[1 if y.value.ndim == 2 else 0 :], *results[0][1:]])
        return again(op, [x.value, y.value, filled(groups, -1, [0])])


def _rows_of_each(groups: NDArray, count: int) -> Iterator[tuple[int, NDArray]]:
    """Each group that has rows, with the positions of those."""
    order = np.argsort(groups, kind="stable")
    limits = np.searchsorted(groups[order], np.arange(count + 1))
    for group in np.flatnonzero(np.diff(limits)):
        yield int(group), order[limits[group] : limits[group + 1]]


def _widened(dtype: DType | None, *arrays: NDArray) -> list[NDArray]:
    """The factors, in the dtype in which their products are added up."""
    return [x.astype(accumulator(x.dtype if dtype is None else dtype), copy=False) for x in arrays]


def numbered_apart(groups: Value, count: int) -> Value:
    """A matrix of groups as one vector, in which each row has `count` groups of its own."""
    apart = groups + iota(groups.shape, 0, I32) * count
    return merge_first(select((groups >= 0) & (groups < count), apart, -1), 0)


@primitive("grouped_dot")
class GroupedDot(GroupedProduct):
    """Row `i` is `x[i] @ w[groups[i]]`, or `x[i] @ w[groups[i]].T` if `transposed`."""

    def infer(
        self,
        x: ArrayType,
        w: ArrayType,
        groups: ArrayType,
        *,
        runs: int,
        transposed: bool = False,
        precision: _Precision = "default",
        dtype: DType | None = None,
    ) -> ArrayType:
        dtype = self.result_dtype(x, w, groups, runs, dtype)
        summed, kept = (2, 1) if transposed else (1, 2)
        if w.ndim != 3 or w.shape[summed] != x.shape[1]:
            raise ShapeError(f"{self.name}: cannot multiply the rows of {x} by the matrices {w}.")
        return ArrayType((x.shape[0], w.shape[kept]), dtype)

    def compute(self, x: NDArray, w: NDArray, groups: NDArray, **params: Any) -> Any:
        x, w = _widened(params["dtype"], x, w.swapaxes(1, 2) if params["transposed"] else w)
        result = np.zeros((len(x), w.shape[2]), x.dtype)
        for group, rows in _rows_of_each(groups, len(w)):
            result[rows] = x[rows] @ w[group]
        return result

    def transpose(
        self,
        cotangent: Value,
        x: Value | Linear,
        w: Value | Linear,
        groups: Value,
        *,
        transposed: bool,
        dtype: DType | None,
        **rest: Any,
    ) -> list[Value | None]:
        if isinstance(w, Value):
            w = convert(w, cotangent.dtype)
            to_x = bind(self.name, cotangent, w, groups, transposed=not transposed, **rest)
            return [convert(to_x, x.type.dtype), None, None]
        if isinstance(x, Linear):
            raise self.not_linear()
        x = convert(x, cotangent.dtype)
        factors = (cotangent, x) if transposed else (x, cotangent)
        to_w = bind("grouped_outer", *factors, groups, count=w.type.shape[0], **rest)
        return [None, convert(to_w, w.type.dtype), None]

    def batch(
        self,
        size: int,
        batched: Flags,
        x: Value,
        w: Value,
        groups: Value,
        *,
        runs: int,
        **rest: Any,
    ) -> Value:
        x, groups = all_batched((x, groups), batched[::2], size)
        rows = x.shape[1]
        if not any(batched[1:]):  # the batch of each row lies together, so the runs only lengthen
            x, groups = (merge_first(move_axis(v, 0, 1), 0) for v in (x, groups))
            product = bind(self.name, x, w, groups, runs=runs, **rest)
            return move_axis(reshape(product, (rows, size, product.shape[1])), 1, 0)
        if batched[1]:
            w, groups = merge_first(w, 0), numbered_apart(groups, w.shape[1])
        else:
            groups = merge_first(groups, 0)
        product = bind(self.name, merge_first(x, 0), w, groups, runs=size * runs, **rest)
        return reshape(product, (size, rows, product.shape[1]))

    def count_flops(self, op: Op) -> int:
        return 2 * op.operands[0].shape[1] * op.results[0].type.size

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        x, _, groups = operands
        return [tie(x[:1], groups) + new_axes(op.results[0].shape[1:])]


@primitive("grouped_outer")
class GroupedOuter(GroupedProduct):
    """For each of `count` groups, the sum of the outer products of its rows of `x` and `y`."""

    def infer(
        self,
        x: ArrayType,
        y: ArrayType,
        groups: ArrayType,
        *,
        count: int,
        runs: int,
        precision: _Precision = "default",
        dtype: DType | None = None,
    ) -> ArrayType:
        dtype = self.result_dtype(x, y, groups, runs, dtype)
        if y.shape[:-1] != groups.shape:
            raise ShapeError(f"{self.name}: needs matrices of one height, got {x} and {y}.")
        return ArrayType((count, x.shape[1], y.shape[1]), dtype)

    def compute(self, x: NDArray, y: NDArray, groups: NDArray, **params: Any) -> Any:
        x, y = _widened(params["dtype"], x, y)
        result = np.zeros((params["count"], x.shape[1], y.shape[1]), x.dtype)
        for group, rows in _rows_of_each(groups, len(result)):
            result[group] = x[rows].T @ y[rows]
        return result

    def transpose(
        self,
        cotangent: Value,
        x: Value | Linear,
        y: Value | Linear,
        groups: Value,
        *,
        count: int,
        dtype: DType | None,
        **rest: Any,
    ) -> list[Value | None]:
        is_first = isinstance(x, Linear)
        linear, known = (x, y) if is_first else (y, x)
        if isinstance(known, Linear):
            raise self.not_linear()
        known = convert(known, cotangent.dtype)
        product = bind("grouped_dot", known, cotangent, groups, transposed=is_first, **rest)
        result = convert(product, linear.type.dtype)
        return [result, None, None] if is_first else [None, result, None]

    def batch(
        self, size: int, batched: Flags, *operands: Value, count: int, runs: int, **rest: Any
    ) -> Value:
        x, y, groups = all_batched(operands, batched, size)
        stacked = merge_first(x, 0), merge_first(y, 0), numbered_apart(groups, count)
        sums = bind(self.name, *stacked, count=size * count, runs=size * runs, **rest)
        return reshape(sums, (size, count, *sums.shape[1:]))

    def count_flops(self, op: Op) -> int:
        return 2 * op.operands[0].type.size * op.operands[1].shape[1]

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        x, y, groups = operands
        tie(x[:1], y[:1], groups)
        return [new_axes(op.results[0].shape)]
