"""Descriptive statistics: weighted means, ranges, covariance and correlation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.buffers import to_host
from plax._core.concrete import is_readable
from plax._core.dtypes import DTypeLike, as_dtype
from plax._core.half_precision import promote_widened
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, converted, promote
from plax._core.static_arguments import as_axes
from plax._sharding.keywords import refuse_out
from plax.errors import ArgumentError, ShapeError
from plax.numpy._arithmetic import clip, conjugate, maximum, sqrt
from plax.numpy._creation import asarray
from plax.numpy._filled import ones
from plax.numpy._reductions import amax, amin, mean
from plax.numpy._shapes import squeeze
from txpr.lists import at
from txpr.primitives.checks import check_kind
from txpr.types import INEXACT, accumulator, real_dtype

__all__ = ["average", "corrcoef", "cov", "ptp"]


@operation
def average(
    a: ArrayLike,
    axis: int | Sequence[int] | None = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    """The weighted mean of the elements, over all axes or some.

    Args:
        a: The values. Integers and bools are converted to floats.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        weights: An array with the shape of `a`, or of the reduced axes. By default they are all 1.
            If they sum to zero, the mean is infinite or NaN.
        returned: Whether to give the sum of the weights too.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.

    Returns:
        `sum(a * weights) / sum(weights)`, in the shape of `a` without the reduced axes. With
        `returned`, a pair of that and the sums of the weights in the same shape.

    Examples:
        >>> import plax.numpy as np
        >>> np.average(np.array([10, 20]), weights=np.array([3, 1]))
        Array(12.5, dtype=float32)
    """
    # `True` is the weight of one that has no say in the dtype.
    (x, weight), wanted = promote_widened("average", (a, True if weights is None else weights))
    axes = as_axes(axis, x.ndim, "average")
    if weights is not None and weight.shape not in (x.shape, at(x.shape, axes)):
        raise ShapeError(
            f"average: the weights {weight.type} do not suit {x.type} with axis={axis}.\n"
            "Give them the shape of the array, or of the axes that are reduced."
        )
    weight = broadcast(weight, x.shape, None if weight.shape in (x.shape, ()) else axes)
    total = weight.sum(axes, keepdims=keepdims)
    result = cast((x * weight).sum(axes, keepdims=keepdims) / total, wanted)
    return (result, cast(total, wanted)) if returned else result


@operation
def ptp(
    a: ArrayLike, axis: int | Sequence[int] | None = None, out: None = None, keepdims: bool = False
) -> Array:
    """The range of the elements, "peak to peak": the greatest less the least.

    Args:
        a: The values. The reduced axes must not be empty.
        axis: The axis or axes to reduce. None reduces them all. It must be static under `jit`.
        out: Must be None. plax does not write results into existing arrays.
        keepdims: Whether the reduced axes stay with size 1, so that the result broadcasts against
            `a`.

    Returns:
        The ranges, in the shape of `a` without the reduced axes. They have the dtype of `a`, so
        signed integers may wrap.
    """
    refuse_out("ptp", out)
    return amax(a, axis, keepdims=keepdims) - amin(a, axis, keepdims=keepdims)


def _variables(m: Any, y: Any, rowvar: bool, dtype: DTypeLike, name: str) -> Array:
    """`m` and `y` as one matrix, with a row for each variable and a column for each observation."""
    given = [m] if y is None else [m, y]
    if dtype is None:
        parts = promote(name, given, "f")
    else:
        parts = [converted(x, as_dtype(dtype), name) for x in given]
    check_kind(name, parts[0].type, INEXACT, "the dtype")
    if any(x.ndim > 2 for x in parts):
        raise ShapeError(f"{name}: takes vectors or matrices, got {[x.type for x in parts]}.")
    rows = [lax.reshape(x, (1, x.size)) if x.ndim < 2 else x if rowvar else x.T for x in parts]
    if rows[0].shape[1] != rows[-1].shape[1]:
        raise ShapeError(
            f"{name}: the variables must have equally many observations, "
            f"got {rows[0].shape[1]} and {rows[-1].shape[1]}."
        )
    return lax.concatenate(rows, 0)


def _weights(given: Any, x: Array, role: str) -> Array:
    """One checked weight for each column of `x`, which are all 1 if none are given."""
    weights = asarray(ones(x.shape[1:]) if given is None else given, real_dtype(x.dtype))
    if weights.shape != x.shape[1:]:
        raise ShapeError(f"cov: {role} must have shape {x.shape[1:]}, got {weights.type}.")
    if is_readable(weights) and (to_host(weights) < 0).any():
        raise ArgumentError(f"cov: {role} must not be negative.")
    return weights


def _covariance(x: Array, ddof: int, fweights: Any = None, aweights: Any = None) -> Array:
    x = cast(x, accumulator(x.dtype))
    if fweights is None and aweights is None:
        weighted = centred = x - mean(x, 1, keepdims=True)
        freedom: Array | int = max(x.shape[1] - ddof, 0)
    else:
        reliability = _weights(aweights, x, "aweights")
        weights = _weights(fweights, x, "fweights") * reliability
        total = weights.sum()
        centred = x - (x * weights).sum(1, keepdims=True) / total
        weighted = centred * weights
        freedom = maximum(total - ddof * (weights * reliability).sum() / total, 0)
    products: Array = centred @ conjugate(weighted.T)
    return products / freedom


@operation
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: DTypeLike = None,
) -> Array:
    """The covariance matrix of some variables, estimated from observations of them.

    Args:
        m: A matrix of observations, or a vector for one variable.
        y: More variables, laid out as `m` and with as many observations. They come after those of
            `m`.
        rowvar: Whether each row is a variable and each column an observation, or the other way
            round.
        bias: Whether to divide by the number of observations, rather than by one less.
        ddof: What to subtract from the number of observations before dividing. It overrides `bias`.
        fweights: For each observation, how many times it was made. They must not be negative.
        aweights: For each observation, how reliable it is relative to the others. They must not be
            negative.
        dtype: The floating or complex dtype of the result. By default, that to which the data
            promotes.

    Returns:
        A square matrix with a row and a column for each variable, or a scalar if there is only one.

    Examples:
        >>> import plax.numpy as np
        >>> np.cov(np.array([[0, 1, 2], [4, 2, 0]]))
        Array([[ 1., -2.],
               [-2.,  4.]], dtype=float32)
    """
    x = _variables(m, y, rowvar, dtype, "cov")
    if ddof is None:
        ddof = 0 if bias else 1
    matrix = _covariance(x, ddof, fweights, aweights)
    return cast(squeeze(matrix), x.dtype)


@operation
def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: DTypeLike = None
) -> Array:
    """Pearson's correlation coefficient for each pair of variables.

    Args:
        x: A matrix of observations, or a vector for one variable.
        y: More variables, laid out as `x` and with as many observations. They come after those of
            `x`.
        rowvar: Whether each row is a variable and each column an observation, or the other way
            round.
        dtype: The floating or complex dtype of the result. By default, that to which the data
            promotes.

    Returns:
        A square matrix of values from -1 to 1, or a scalar if there is only one variable. The row
        and the column of a constant variable are NaN.
    """
    rows = _variables(x, y, rowvar, dtype, "corrcoef")
    matrix = _covariance(rows, 0)
    deviations = sqrt(matrix.diagonal().real)
    matrix = matrix / deviations[:, None] / deviations
    if matrix.type.kind == "c":
        matrix = lax.complex(clip(matrix.real, -1, 1), clip(matrix.imag, -1, 1))
    else:
        matrix = clip(matrix, -1, 1)
    return cast(squeeze(matrix), rows.dtype)
