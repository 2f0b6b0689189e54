"""Counting elements into bins. Each bin holds its lower edge, and the last its upper one too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.runtime.partition_spec import PartitionSpec
from lowering.runtime.sharding import NamedSharding
from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.concrete import is_readable, value_of
from plax._core.dispatch import apply
from plax._core.dtypes import default
from plax._core.half_precision import is_narrow, promote_widened, rounded, widened
from plax._core.operation import operation
from plax._core.promotion import cast, check_mixing, promote
from plax._core.static_arguments import as_int
from plax.errors import ArgumentError, ShapeError
from plax.numpy._along import check_vector, laid_along, unlisted
from plax.numpy._arithmetic import maximum, real
from plax.numpy._calculus import diff
from plax.numpy._creation import asarray
from plax.numpy._filled import ones, zeros
from plax.numpy._joining import stack
from plax.numpy._logic import where
from plax.numpy._reductions import sum
from plax.numpy._searching import searchsorted
from plax.numpy._shapes import ndim, ravel
from txpr.primitives.checks import check_kind
from txpr.types import BITS, BOOL, DTYPES, I32, REAL, DType

__all__ = ["bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]


_F64 = DTYPES["f64"]


def _check_weights(weights: Array, shape: tuple[int, ...], name: str) -> None:
    if weights.shape != shape:
        raise ShapeError(f"{name}: the weights must have shape {shape}, got {weights.type}.")


@operation
def bincount(
    x: ArrayLike,
    weights: ArrayLike | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
    out_sharding: NamedSharding | PartitionSpec | None = None,
) -> Array:
    """How often each integer from 0 upwards occurs, or the sum of its weights.

    Args:
        x: A vector of integers or bool. A negative one counts as 0, where NumPy would raise.
        weights: What each element adds to its bin, in place of 1. It has the shape of `x`.
        minlength: The least number of bins. It is ignored if there is a `length`.
        length: The exact number of bins; integers beyond the last are left out. Required if `x` is
            traced, as by default it is `max(x) + 1`.
        out_sharding: A `NamedSharding` for the result, or a `PartitionSpec` on the current mesh.

    Returns:
        A vector with an entry for each bin: integers, or with `weights`, in their dtype.

    Examples:
        >>> import plax.numpy as np
        >>> np.bincount(np.array([0, 2, 2, 3]))
        Array([1, 0, 2, 1], dtype=int32)
        >>> np.bincount(np.array([0, 2, 2, 3]), np.array([1.0, 0.5, 2.0, 9.0]), length=3)
        Array([1. , 0. , 2.5], dtype=float32)
    """
    bins = as_array(x, "bincount")
    check_kind("bincount", bins.type, BITS)
    check_vector(bins, "bincount", "the array")
    bins, least = cast(bins, I32) if bins.dtype == BOOL else bins, as_int(minlength, "bincount")
    if least < 0:
        raise ShapeError(f"bincount: minlength must not be negative, got {least}.")
    if length is None:
        remedy = "The size of the result depends on it: fix that with length="
        contents = value_of(bins, "bincount", remedy=remedy)
        length = max(least, int(contents.max(initial=0)) + 1) if bins.size else least
    amounts = ones(bins.shape, int) if weights is None else promote("bincount", [weights], "i")[0]
    _check_weights(amounts, bins.shape, "bincount")
    start = zeros(length, amounts.dtype, out_sharding=out_sharding)
    counts: Array = start.at[maximum(bins, 0)].add(amounts)
    return counts


def _limits(x: Array, range: Any, name: str) -> Array:
    """The outermost edges: `range`, or else the extremes of `x`, moved apart if they are equal."""
    if range is None:
        range = (x.min(), x.max()) if x.size else (0, 1)
    limits = asarray(range, x.dtype)
    if limits.shape != (2,):
        raise ShapeError(f"{name}: a range must be a pair (lower, upper), got {limits.type}.")
    if is_readable(limits) and not -math.inf < limits.item(0) <= limits.item(1) < math.inf:
        raise ArgumentError(
            f"{name}: cannot divide the range {limits} into bins.\n"
            "Give a range= that is finite and in order."
        )
    return where(limits[0] == limits[1], limits + asarray([-0.5, 0.5], x.dtype), limits)


def _even_edges(limits: Array, count: int) -> Array:
    """Evenly spaced edges, each rounded once: an element on an edge must not slip below it."""
    (lower, upper), steps = cast(limits, _F64), lax.iota(_F64, count)[1:]
    divisor = apply("barrier", asarray(count, _F64))  # or XLA multiplies by a rounded reciprocal
    inner = (lower * (count - steps) + upper * steps) / divisor
    return lax.concatenate([limits[:1], cast(inner, limits.dtype), limits[1:]], 0)


def _edges(x: Array, bins: Any, range: Any, name: str) -> Array:
    """The edges that `bins`, which is a count, the name of a rule or a vector, stands for."""
    check_kind(name, x.type, REAL)
    if isinstance(bins, str):
        contents = value_of(x, name, remedy="The number of bins depends on it: give that instead")
        try:
            bins = np.histogram_bin_edges(contents, bins, range).size - 1
        except ValueError as error:
            raise ArgumentError(f"{name}: {error}.") from None
    if ndim(bins := unlisted(bins)) == 0:
        if as_int(bins, name) < 1:
            raise ShapeError(f"{name}: needs at least one bin, got {bins}.")
        return _even_edges(_limits(x, range, name), as_int(bins, name))
    edges = promote(f"{name}: bins", (x, widened(bins) if type(bins) is Array else bins))[1]
    if edges.ndim > 1 or edges.size == 0 or (type(bins) is not Array and any(bins[1:] < bins[:-1])):
        raise ArgumentError(f"{name}: the edges must be a vector that increases, got {bins}.")
    return edges


def _histogram(
    columns: Sequence[Array], edges: Sequence[Array], weights: Array | None, density: Any
) -> Array:
    """The counts, weights or densities in a grid, from the coordinates and edges of each axis."""
    shape, positions = [edge.size - 1 for edge in edges], []
    for x, edge in zip(columns, edges, strict=True):
        is_inside = (x >= edge[0]) & (x <= edge[-1])
        positions.append(where(is_inside, searchsorted(edge[1:-1], x, "right"), edge.size))
    if weights is None:
        counts: Array = zeros(shape, default("i")).at[tuple(positions)].add(1)
    else:
        counts = zeros(shape, weights.dtype).at[tuple(positions)].add(weights)
    if not density:
        return counts
    densities = cast(counts, columns[0].dtype if weights is None else weights.dtype)
    densities /= sum(densities)
    for axis, edge in enumerate(edges):
        densities /= laid_along(diff(cast(edge, densities.dtype)), axis, len(edges))
    return densities


def _samples(a: Any, weights: Any, name: str) -> tuple[Array, Array | None, DType]:
    """The elements and their weights in at least 32 bits, and the dtype of the results."""
    if weights is None:
        (x,), dtype = promote_widened(name, [a])
        return x, None, dtype
    (x, amounts), dtype = promote_widened(name, (a, weights))
    return real(x) if as_array(a, name).type.kind != "c" else x, amounts, dtype


def _narrowed_edges(edges: Array, bins: Any, dtype: DType) -> Array:
    """Edges that were computed in 32 bits, in the `dtype` of the elements if that is narrower.

    A lower edge is rounded up, so that the same elements lie at or above it.
    """
    if not is_narrow(dtype):
        return edges
    if not isinstance(bins, str) and ndim(bins := unlisted(bins)):
        return promote("histogram: bins", (bins, zeros((), dtype)))[0]
    nearest = cast(edges, dtype)
    # The barrier keeps XLA from dropping the two conversions.
    is_below = cast(apply("barrier", nearest), edges.dtype) < edges
    is_lower = lax.iota(I32, edges.size) < edges.size - 1
    gap = lax.stop_gradient(nearest)
    return nearest + where(is_below & is_lower, lax.nextafter(gap, math.inf) - gap, 0)


@operation
def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: ArrayLike | None = None
) -> Array:
    """The edges of the bins that `histogram` would use.

    Args:
        a: Real samples, in any shape.
        bins: A number of equal bins, the name of one of NumPy's rules for choosing that number,
            such as "auto", or the edges themselves. A rule cannot be used on traced samples.
        range: The lowest and the highest edge of equal bins; by default the extremes of `a`.
        weights: Accepted for compatibility, and ignored.

    Returns:
        A vector of floats, one longer than the number of bins.
    """
    (x,), dtype = promote_widened("histogram_bin_edges", [a])
    return _narrowed_edges(_edges(x, bins, range, "histogram_bin_edges"), bins, dtype)


@operation
def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array]:
    """Count how many samples fall into each of a row of bins.

    A bin includes its lower edge, and the last one its upper edge too. Samples outside the bins,
    and NaN, are not counted.

    Args:
        a: Real samples, in any shape.
        bins: A number of equal bins, the name of one of NumPy's rules for choosing that number,
            such as "auto", or a vector of increasing edges. A number must be static under `jit`,
            and a rule cannot be used on traced samples.
        range: The lowest and the highest edge of equal bins, which must be finite. By default they
            are the extremes of `a`.
        weights: What each sample adds to its bin, in place of 1. It has the shape of `a`.
        density: Whether to divide by the total and by the width of each bin, so that the histogram
            integrates to 1.

    Returns:
        The value of each bin, as floats where NumPy gives integers, and the edges, of which there
        is one more.

    Examples:
        >>> import plax.numpy as np
        >>> print(*np.histogram(np.array([0, 1, 1, 3, 4]), bins=2))
        [3. 2.] [0. 2. 4.]
    """
    x, amounts, dtype = _samples(a, weights, "histogram")
    if amounts is not None:
        _check_weights(amounts, x.shape, "histogram")
        amounts = ravel(amounts)
    edges = _edges(x, bins, range, "histogram")
    counts = _histogram([ravel(x)], [edges], amounts, density)
    return cast(counts, dtype), _narrowed_edges(edges, bins, dtype)


def _is_sequence(given: Any) -> bool:
    return isinstance(given, list | tuple) or ndim(given) > 0


def _per_column(given: Any, count: int, role: str) -> list[Any]:
    """`given` as a list with an entry for each of `count` columns. A scalar serves them all."""
    entries = list(given) if _is_sequence(given) else [given] * count
    if len(entries) != count:
        raise ShapeError(
            f"histogramdd: {role} needs an entry for each of {count} columns, got {len(entries)}."
        )
    return entries


@operation
def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    """Count how many points fall into each cell of a grid, in any number of dimensions.

    Args:
        sample: A matrix of shape `(n, d)`, with a point in each row.
        bins: A number of equal bins for every dimension, or a sequence of `d` entries, each a
            number or a vector of increasing edges. Numbers must be static under `jit`.
        range: For each dimension, a pair of the lowest and the highest edge of equal bins, or None
            for the extremes of the points.
        weights: A vector of what each point adds to its cell, in place of 1.
        density: Whether to divide by the total and by the volume of each cell, so that the
            histogram integrates to 1.

    Returns:
        An array with `d` axes, of integers unless there are `weights` or `density`, and a list of
        the edges along each.
    """
    points, amounts, dtype = _samples(sample, weights, "histogramdd")
    if points.ndim != 2 or points.shape[1] == 0:
        raise ShapeError(
            f"histogramdd: needs a matrix with a point in each row, got {points.type}."
        )
    if amounts is not None:
        _check_weights(amounts, points.shape[:1], "histogramdd")
    columns = list(points.T)
    options = _per_column(bins, len(columns), "bins"), _per_column(range, len(columns), "range")
    edges = [_edges(x, b, r, "histogramdd") for x, b, r in zip(columns, *options, strict=True)]
    counts = _histogram(columns, edges, amounts, density)
    counts = rounded(counts, dtype) if counts.type.is_inexact else counts
    return counts, [_narrowed_edges(x, b, dtype) for x, b in zip(edges, options[0], strict=True)]


@operation
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: ArrayLike | None = None,
    density: bool | None = None,
) -> tuple[Array, Array, Array]:
    """Count how many points fall into each cell of a grid in the plane.

    Args:
        x, y: The coordinates of the points: two vectors of one length.
        bins: A number of equal bins or a vector of edges for both dimensions, or a pair with one of
            those for each. A sequence of two numbers is taken as such a pair.
        range: `[(x_low, x_high), (y_low, y_high)]`, the outermost edges of equal bins. By default
            they are the extremes of the points.
        weights: A vector of what each point adds to its cell, in place of 1.
        density: Whether to divide by the total and by the area of each cell, so that the histogram
            integrates to 1.

    Returns:
        A matrix with `x` along its first axis, of integers unless there are `weights` or `density`,
        then the edges along `x`, and those along `y`.
    """
    if _is_sequence(bins) and len(bins) != 2:
        bins = [bins, bins]
    check_mixing("histogram2d", (x, y))
    counts, (x_edges, y_edges) = histogramdd(stack([x, y], -1), bins, range, weights, density)
    return counts, x_edges, y_edges
