"""Counting elements into bins. Each bin holds its lower edge, and the last its upper one too."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plax import lax
from plax._core.array import Array, ArrayLike, is_traced
from plax._core.coercion import as_array, as_int
from plax._core.concrete import value_of
from plax._core.dispatch import apply
from plax._core.dtypes import default
from plax._core.half_precision import is_narrow, promote_widened, rounded, widened
from plax._core.operation import operation
from plax._core.promotion import cast, promote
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
    out_sharding: None = None,
) -> Array:
    """How often each integer occurs, or the sum of its weights. A negative one counts as 0.

    `jit` needs a `length`, from which on the integers are dropped.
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
    if range is None:
        range = (x.min(), x.max()) if x.size else (0, 1)
    limits = asarray(range, x.dtype)
    if limits.shape != (2,):
        raise ShapeError(f"{name}: a range must be a pair (lower, upper), got {limits.type}.")
    if not is_traced(limits) and not -math.inf < limits.item(0) <= limits.item(1) < math.inf:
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
    edges = promote(name, (x, widened(bins) if type(bins) is Array else bins))[1]
    if edges.ndim > 1 or edges.size == 0 or (type(bins) is not Array and any(bins[1:] < bins[:-1])):
        raise ArgumentError(f"{name}: the edges must be a vector that increases, got {bins}.")
    return edges


def _histogram(
    columns: Sequence[Array], edges: Sequence[Array], weights: Array | None, density: Any
) -> Array:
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
    """The edges for elements of `dtype`. Rounded up, a lower edge has the same ones above it."""
    if not is_narrow(dtype):
        return edges
    if not isinstance(bins, str) and ndim(bins := unlisted(bins)):
        return promote("histogram", (bins, zeros((), dtype)))[0]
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
    """The edges that `histogram` would use."""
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
    """The count or the weight in each bin, as floats, and the edges.

    `bins` is the edges, or how many equal bins divide `range`, which by default spans the elements.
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
    """`histogram` of points, one to a row, with `bins` and `range` for each column."""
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
    """`histogramdd` of the points `(x, y)`. One vector of edges may serve both."""
    if _is_sequence(bins) and len(bins) != 2:
        bins = [bins, bins]
    counts, (x_edges, y_edges) = histogramdd(stack([x, y], -1), bins, range, weights, density)
    return counts, x_edges, y_edges
