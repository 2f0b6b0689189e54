"""Convolution, with one order of axes. XLA folds in the transpositions for others.

With the groups on an axis of their own, both derivatives and every way of batching are the same
primitive again.
"""

import math
import typing
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, tie
from txpr.builder import bind
from txpr.compose import convert, merge_first, move_axis, reshape, transpose
from txpr.errors import ShapeError
from txpr.factors import (
    Factors,
    Labels,
)
from txpr.padding import again
from txpr.primitive import PRIMITIVES, Linearity, Simple, Values, primitive
from txpr.primitives.checks import check_same_dtype, check_wider
from txpr.primitives.padded_conv import PaddedConvolution
from txpr.primitives.sliding import check_positive, window_counts
from txpr.tangents import Linear, Tangent, through
from txpr.tape import Op
from txpr.types import ArrayType, DType, Flags, NDArray, Shape, accumulator, dilated
from txpr.values import Literal, Value

# For each axis: how many elements go before the first, and after the last. A negative count crops.
Edges: TypeAlias = tuple[tuple[int, int], ...]

# The NumPy rule copies windows into a matrix, of about this many elements at a time.
_BLOCK = 2**20


def padded_shape(name: str, shape: Shape, padding: Edges, dilation: Shape) -> Shape:
    if len(padding) != len(shape):
        raise ShapeError(
            f"{name}: padding must be {len(shape)} pairs, one for each axis that the window moves "
            f"along, got {padding}."
        )
    sizes = tuple(
        before + dilated(size, apart) + after
        for size, (before, after), apart in zip(shape, padding, dilation, strict=True)
    )
    if any(size < 0 for size in sizes):
        raise ShapeError(f"{name}: the padding {padding} crops more than there is of {shape}.")
    return sizes


@primitive("conv")
class Convolution(Simple):
    """`x[batch, *space, group, in]` with `w[*window, group, in, out]`, which is not flipped.

    The result is `[batch, *space, group, out]`. `dtype` names one that is wider than the operands.
    Narrow floats accumulate in float32.
    """

    linearity = Linearity.SEPARATE

    def infer(
        self,
        x: ArrayType,
        w: ArrayType,
        *,
        strides: Shape,
        padding: Edges,
        x_dilation: Shape,
        w_dilation: Shape,
        precision: typing.Literal["default", "high", "highest"] = "default",
        dtype: DType | None = None,
    ) -> ArrayType:
        check_same_dtype(self.name, x, w)
        if x.ndim < 3 or x.ndim != w.ndim or x.shape[-2:] != w.shape[-3:-1]:
            raise ShapeError(
                "conv: the operands must be [batch, *space, group, in] and "
                f"[*window, group, in, out], got {x} and {w}."
            )
        check_wider(self.name, x, dtype)
        window = w.shape[:-3]
        check_positive(self.name, len(window), window=window, strides=strides)
        check_positive(self.name, len(window), x_dilation=x_dilation, w_dilation=w_dilation)
        space = padded_shape(self.name, x.shape[1:-2], padding, x_dilation)
        counts = window_counts(space, window, strides, w_dilation)
        shape = (x.shape[0], *counts, x.shape[-2], w.shape[-1])
        return ArrayType(shape, x.dtype if dtype is None else dtype)

    def factors(self, op: Op) -> Factors:
        batch, group, inputs, outputs = range(4)
        space = (None,) * len(op.params["strides"])
        operands: list[Labels] = [(batch, *space, group, inputs), (*space, group, inputs, outputs)]
        return Factors(operands, [(batch, *space, group, outputs)])

    def compute(self, x: NDArray, w: NDArray, **params: Any) -> Any:
        type = self.infer(ArrayType(x.shape, x.dtype), ArrayType(w.shape, w.dtype), **params)
        result = np.zeros(type.shape, accumulator(type.dtype))
        if 0 in (x.size, result.size):
            return result
        windows = _windows(x.astype(result.dtype, copy=False), w.shape[:-3], **params)
        if windows.ndim == 5 and w.size == len(w):  # one kernel along one axis: nothing to copy
            kernel = w.astype(result.dtype).ravel().conj()  # as `vecdot` conjugates it
            return np.vecdot(kernel, windows[0, ..., 0]).reshape(result.shape)
        groups, outputs = result.shape[-2:]
        kernels = np.moveaxis(w.astype(result.dtype), -3, 0).reshape(groups, -1, outputs)
        axis = int(np.argmax(result.shape[:-2]))
        step = max(_BLOCK * result.shape[axis] // windows.size, 1)
        for start in range(0, result.shape[axis], step):
            block = (*[slice(None)] * axis, slice(start, start + step))
            rows = windows[:, *block].reshape(groups, -1, kernels.shape[1])
            result[block] = (rows @ kernels).swapaxes(0, 1).reshape(result[block].shape)
        return result

    def jvp(
        self, out: Value, x: Value, w: Value, dx: Tangent, dw: Tangent, **params: Any
    ) -> Tangent:
        by_x = through(lambda d: bind(self.name, d, w, **params), dx)
        return by_x + through(lambda d: bind(self.name, x, d, **params), dw)

    def transpose(
        self, cotangent: Value, x: Value | Linear, w: Value | Linear, **params: Any
    ) -> list[Value | None]:
        linear, known = (x, w) if isinstance(x, Linear) else (w, x)
        if isinstance(known, Linear):
            raise self.not_linear()
        if 0 in (x.type.size, cotangent.type.size):
            result: Value = Literal(linear.type, 0)
        else:
            pull = _to_input if linear is x else _to_kernel
            result = pull(cotangent, convert(known, cotangent.dtype), linear.type.shape, **params)
            result = convert(result, linear.type.dtype)
        return [result, None] if linear is x else [None, result]

    def batch(self, size: int, batched: Flags, x: Value, w: Value, **params: Any) -> Value:
        # The new axis joins the groups, or else the batch of `x` or the outputs of `w`.
        if all(batched):
            axis, length = -2, x.shape[-2]
            x, w = merge_first(x, -2), merge_first(w, -3)
        elif batched[0]:
            axis, length = 0, x.shape[1]
            x = merge_first(x, 0)
        else:
            axis, length = -1, w.shape[-1]
            w = merge_first(w, -1)
        out = bind(self.name, x, w, **params)
        axis %= out.ndim
        apart = reshape(out, (*out.shape[:axis], size, length, *out.shape[axis + 1 :]))
        return move_axis(apart, axis, 0)

    def count_flops(self, op: Op) -> int:
        *window, _, inputs, _ = op.operands[1].shape
        return 2 * math.prod(window) * inputs * op.results[0].type.size

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        (batch, *space, group, inputs), (*window, w_group, w_inputs, outputs) = operands
        tie([group, inputs], [w_group, w_inputs])
        rank = len(space)
        outline.needs_zeros(0, [*range(1, rank + 1), rank + 2])
        outline.needs_zeros(1, [*range(rank), rank + 1])
        steps = zip(op.params["strides"], op.params["x_dilation"], strict=True)
        places = zip(op.results[0].shape[1:-2], space, window, steps, strict=True)
        # Few results of a long window are the gradient of a kernel, which has a fixed size.
        counts = [
            outline.following(count, [whole, own], apart / stride, count * stride >= own.size)
            for count, whole, own, (stride, apart) in places
        ]
        return [(batch, *counts, group, outputs)]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        (x, w), (out,) = operands, results
        if not any(axis.varies for axis in (*x.axes[1:-2], *w.axes[:-3], *out[1:-2])):
            return again(op, [x.value, w.value])
        return [PaddedConvolution(op, x, w, out, padder).record()]


def _windows(
    x: NDArray,
    window: Shape,
    *,
    strides: Shape,
    padding: Edges,
    x_dilation: Shape,
    w_dilation: Shape,
    **rest: Any,
) -> NDArray:
    """A view `[group, batch, *space, *window, in]` of what each output is made from."""
    rank, unchanged = len(window), (0, 0, 0)
    spaced = [(*edges, apart - 1) for edges, apart in zip(padding, x_dilation, strict=True)]
    (x,) = PRIMITIVES["pad"].evaluate(
        [x, np.zeros((), x.dtype)], (), padding=(unchanged, *spaced, unchanged, unchanged)
    )
    spans = tuple(map(dilated, window, w_dilation))
    view = sliding_window_view(x, spans, tuple(range(1, rank + 1)))
    steps = (1, *strides, 1, 1, *w_dilation)
    return np.moveaxis(view[*(slice(None, None, s) for s in steps)], (rank + 1, rank + 2), (0, -1))


def _to_input(
    cotangent: Value,
    w: Value,
    shape: Shape,
    *,
    strides: Shape,
    padding: Edges,
    x_dilation: Shape,
    w_dilation: Shape,
    precision: str,
    dtype: DType | None,
) -> Value:
    """The flipped kernel passes over the cotangent, with stride and input dilation exchanged."""
    space = tuple(range(len(strides)))
    edges = tuple(
        (
            dilated(w.shape[i], w_dilation[i]) - 1 - padding[i][0],
            dilated(shape[i + 1], x_dilation[i])
            - dilated(cotangent.shape[i + 1], strides[i])
            + padding[i][0],
        )
        for i in space
    )
    return bind(
        "conv",
        cotangent,
        bind("rev", move_axis(w, w.ndim - 1, w.ndim - 2), axes=space),
        strides=x_dilation,
        padding=edges,
        x_dilation=strides,
        w_dilation=w_dilation,
        precision=precision,
    )


def _to_kernel(
    cotangent: Value,
    x: Value,
    shape: Shape,
    *,
    strides: Shape,
    padding: Edges,
    x_dilation: Shape,
    w_dilation: Shape,
    precision: str,
    dtype: DType | None,
) -> Value:
    """The cotangent is a kernel for `x` that sums over the batch, with the stride as dilation."""
    last = x.ndim - 1
    reach = [
        dilated(cotangent.shape[i + 1], strides[i]) + dilated(shape[i], w_dilation[i]) - 1
        for i in range(len(strides))
    ]
    edges = tuple(
        (before, needed - before - dilated(size, apart))
        for (before, _), needed, size, apart in zip(
            padding, reach, x.shape[1:-2], x_dilation, strict=True
        )
    )
    product = bind(
        "conv",
        transpose(x, (last, *range(1, last), 0)),
        move_axis(cotangent, 0, last - 1),
        strides=w_dilation,
        padding=edges,
        x_dilation=x_dilation,
        w_dilation=strides,
        precision=precision,
    )
    return move_axis(product, 0, last - 1)
