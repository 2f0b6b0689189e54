"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array, as_arrays
from plax._core.half_precision import promote_widened, rounded, widened
from plax._core.operation import operation
from plax._core.promotion import broadcast, cast, check_mixing, promote
from plax._core.static_arguments import as_axes, as_axis, as_int
from plax.errors import ArgumentError, DTypeError, ShapeError
from plax.numpy._along import laid_along, resized, sliced, unlisted
from plax.numpy._arithmetic import clip, real
from plax.numpy._creation import asarray
from plax.numpy._logic import isfinite, where
from plax.numpy._reductions import sum
from plax.numpy._searching import searchsorted
from plax.numpy._shapes import moveaxis, ravel
from txpr.types import BOOL, DTYPES, INTEGER, DType

__all__ = ["diff", "ediff1d", "gradient", "interp", "trapezoid", "unwrap"]


def _operands(name: str, given: Sequence[Any], at_least: str = "f") -> tuple[list[Array], DType]:
    """The operands in 32 bits or more, none of them weakly typed, and the dtype of the result."""
    arrays, dtype = promote_widened(name, [*map(unlisted, given)], at_least)
    return [cast(x, x.dtype) for x in arrays], dtype


@operation
def diff(
    a: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """The differences between neighbours along an axis: `a[i + 1] - a[i]`.

    Args:
        a: An array with at least one axis. For bool, a difference tells whether the two are
            unequal.
        n: How many times to take differences. 0 gives `a` as it is. Static under `jit`.
        axis: The axis along which elements are neighbours.
        prepend, append: Values to join to the start and to the end of `a` first: a scalar, or an
            array whose shape agrees with that of `a` on every other axis.

    Returns:
        An array that is `n` shorter along `axis` than what was joined, or empty if that is too
        short.

    Examples:
        >>> import plax.numpy as np
        >>> np.diff(np.array([1, 4, 9, 16]), prepend=0)
        Array([1, 3, 5, 7], dtype=int32)
    """
    x, count = as_array(a, "diff"), as_int(n, "diff")
    if count < 0:
        raise ArgumentError(f"diff: n must not be negative, got {count}.")
    if count == 0:
        return x
    axis = as_axis(axis, x.ndim, "diff")
    if prepend is not None or append is not None:
        parts = promote("diff", [unlisted(v) for v in (prepend, a, append) if v is not None])
        x = lax.concatenate(
            [v if v.ndim else broadcast(v, resized(x, axis, 1)) for v in parts], axis
        )
    dtype, x = x.dtype, widened(x) if count > 1 else x
    for _ in range(min(count, x.shape[axis])):
        later, earlier = sliced(x, axis, 1), sliced(x, axis, 0, -1)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return rounded(x, dtype)


@operation
def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Array:
    """The differences between consecutive elements of the flattened array.

    Args:
        ary: An array of any shape.
        to_end, to_begin: Values to put after and before the differences. They are flattened, and
            converted to the dtype of `ary`.

    Returns:
        A vector of `to_begin`, the `ary.size - 1` differences, and `to_end`.
    """
    steps = diff(ravel(as_array(ary, "ediff1d")))
    parts = [ravel(asarray(v, steps.dtype)) for v in (to_begin, steps, to_end) if v is not None]
    return lax.concatenate(parts, 0)


def _slopes(f: Array, axis: int, spacing: Array, edge_order: int) -> Array:
    """The derivative of the parabola through each point and its neighbours."""
    count = f.shape[axis]
    if count <= edge_order or spacing.shape not in ((), (count,)):
        raise ShapeError(
            f"gradient: axis {axis} of {f.type} does not suit the spacing {spacing.type}.\n"
            f"It needs {edge_order + 1} points, and one step or a coordinate for each point."
        )
    if spacing.ndim:
        steps = laid_along(diff(spacing), axis, f.ndim)
        before, after = steps[:-1], steps[1:]
        chords = diff(f, axis=axis) / steps
        inner = (after * sliced(chords, axis, 0, -1) + before * sliced(chords, axis, 1)) / (
            before + after
        )
    else:
        chords = diff(f, axis=axis) / spacing
        inner = (sliced(f, axis, 2) - sliced(f, axis, 0, -2)) / (2 * spacing)
    first, last = sliced(chords, axis, 0, 1), sliced(chords, axis, -1)
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        first, last = 2 * first - sliced(inner, axis, 0, 1), 2 * last - sliced(inner, axis, -1)
    return lax.concatenate([first, inner, last], axis)


@operation
def gradient(
    f: ArrayLike,
    *varargs: ArrayLike,
    axis: int | Sequence[int] | None = None,
    edge_order: int | None = None,
) -> Array | list[Array]:
    """Estimate the derivatives of a sampled function by finite differences.

    Inner points use central differences, which are of second order on an uneven grid too, and the
    ends use one-sided ones. To differentiate a Python function, use `plax.grad`.

    Args:
        f: The samples, on a grid with an axis for each variable.
        *varargs: The spacing of the grid: one step for all the axes, or for each axis a step or a
            vector of coordinates. By default the step is 1.
        axis: The axis or axes to differentiate along. None means all.
        edge_order: The order of accuracy at the ends: 1, the default, or 2. An axis needs one point
            more than that.

    Returns:
        For each axis, an array of floats in the shape of `f`: a list of them, or the array itself
        if there is one axis.

    Examples:
        >>> import plax.numpy as np
        >>> np.gradient(np.array([0, 1, 4, 9]))
        Array([1., 2., 4., 5.], dtype=float32)
    """
    (x, *spacings), dtype = _operands("gradient", [f, *(varargs or [1])])
    axes = as_axes(axis, x.ndim, "gradient")
    if len(spacings) == 1 and spacings[0].ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (None, 1, 2):
        raise ArgumentError(
            f"gradient: got {len(spacings)} spacings for {len(axes)} axes, and {edge_order=}.\n"
            "Give one step, or a spacing for each axis. The order at the edges is 1 or 2."
        )
    slopes = [
        rounded(_slopes(x, i, step, edge_order or 1), dtype)
        for i, step in zip(axes, spacings, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else slopes


@operation
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Array:
    """Integrate a sampled function by the trapezoidal rule.

    Args:
        y: The values of the function.
        x: The points at which it was sampled: a vector, or an array that broadcasts with `y`. Where
            they decrease, the integral counts as negative.
        dx: The distance between samples, if there is no `x`.
        axis: The axis to integrate along.

    Returns:
        An array of floats in the shape of `y` without `axis`.

    Examples:
        >>> import plax.numpy as np
        >>> print(np.trapezoid(np.array([0, 2, 2]), x=np.array([0, 1, 4])))
        7.0
    """
    (heights, steps), dtype = _operands("trapezoid", (y, dx if x is None else x))
    axis = as_axis(axis, heights.ndim, "trapezoid") - heights.ndim
    if x is not None:
        steps = diff(steps, axis=-1 if steps.ndim == 1 else axis)
    if steps.ndim > 1:
        steps = moveaxis(steps, axis, -1)
    heights = moveaxis(heights, axis, -1)
    return rounded(sum(steps * (heights[..., 1:] + heights[..., :-1]) / 2, -1), dtype)


@operation
def unwrap(
    p: ArrayLike, discont: ArrayLike | None = None, axis: int = -1, period: ArrayLike = math.tau
) -> Array:
    """Remove the jumps from a sequence of phases, by adding multiples of their period.

    Args:
        p: Real phases; by default, angles in radians.
        discont: Jumps smaller than this are left alone. Those of up to half a period always are.
        axis: The axis along which the phases follow each other.
        period: The period of the phases; by default 2 pi.

    Returns:
        An array in the shape of `p`, with the same first elements. Integers with an integer period
        stay integers.

    Examples:
        >>> import plax.numpy as np
        >>> np.unwrap(np.array([340, 350, 0, 10]), period=360)
        Array([340, 350, 360, 370], dtype=int32)
    """
    (x, cycle), dtype = _operands("unwrap", (p, period), "i")
    if x.type.kind == "c":
        raise DTypeError(f"unwrap: the array must be real, got {x.type}.")
    axis = as_axis(axis, x.ndim, "unwrap")
    before = sliced(lax.concatenate([sliced(x, axis, 0, 1), x], axis), axis, 0, -1)
    rises = x > before
    jumps = where(rises, x - before, before - x)
    if x.type.kind in INTEGER:  # unsigned, they hold the distance between any two
        jumps, cycle = (cast(v, DTYPES[f"u{8 * x.itemsize}"]) for v in (jumps, cycle))
    # The nearest whole number of periods; between two, the one nearer to zero.
    turns, rest = jumps // cycle, jumps % cycle
    turns = where(rest > cycle - rest, turns + 1, turns)
    if discont is not None:
        turns = where(jumps < discont, 0, turns)
    excess = cycle * lax.cumsum(where(rises, turns, -turns), axis)
    return rounded(x - cast(excess, x.dtype), dtype)


def lerp(a: Array, b: Array, t: Array) -> Array:
    """Linear interpolation: `a + t * (b - a)`.

    It is exact at both ends and where `a` equals `b`, and an infinite end with a weight of 0 does
    not make it NaN.
    """
    gap = b - a
    stepped = where(t < 0.5, a + gap * t, b - gap * (1 - t))
    blended = where(t == 1, 0, a * (1 - t)) + where(t == 0, 0, b * t)
    return where(isfinite(gap), stepped, blended)


def _one_period(knots: Array, values: Array, period: Array) -> tuple[Array, Array]:
    """The knots and their values, sorted within one period, with one more on each side."""
    knots, values = lax.sort((knots % period, values))
    return (
        lax.concatenate([knots[-1:] - period, knots, knots[:1] + period], 0),
        lax.concatenate([values[-1:], values, values[:1]], 0),
    )


@operation
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: ArrayLike | None = None,
) -> Array:
    """Interpolate linearly between the points `(xp, fp)`.

    At a point of `xp` that has a segment on each side, the derivative in `x` is the slope of the
    right one.

    Args:
        x: Where to evaluate: real numbers in any shape.
        xp: A vector of real coordinates, which must not decrease. This is not checked.
        fp: The value, real or complex, at each of `xp`.
        left, right: The result below `xp[0]` and above `xp[-1]`: a number, or "extrapolate" to
            continue the nearest segment. By default it is the value at that end.
        period: A period of the coordinates. With one, `xp` may be in any order, and `left` and
            `right` are ignored.

    Returns:
        An array of floats in the shape of `x`.

    Examples:
        >>> import plax.numpy as np
        >>> xp, fp = np.array([0, 2]), np.array([10, 20])
        >>> np.interp(np.array([-1, 1, 4]), xp, fp, right="extrapolate")
        Array([10., 15., 30.], dtype=float32)
    """
    given = as_arrays([unlisted(v) for v in (x, xp, fp)], "interp")
    if "c" in (given[0].type.kind, given[1].type.kind):
        raise DTypeError(f"interp: x and xp must be real, got {given[0].type}, {given[1].type}.")
    if given[1].ndim != 1 or given[1].size == 0 or given[1].shape != given[2].shape:
        raise ShapeError(
            f"interp: xp and fp must be vectors of one size, and not empty, "
            f"got {given[1].type} and {given[2].type}."
        )
    check_mixing("interp", given[:2])  # the values may have a dtype of their own
    (at, knots, values), dtype = _operands("interpolation", given)
    at, knots = real(at), real(knots)
    if period is not None:
        cycle = abs(asarray(period, at.dtype))
        if cycle.ndim or (type(period) is not Array and period == 0):
            raise ArgumentError(f"interp: the period must be one number, not 0, got {period}.")
        at, (knots, values), left, right = at % cycle, _one_period(knots, values, cycle), None, None

    above = clip(searchsorted(knots, at, "right"), 1, knots.size - 1)
    start, width = knots[above - 1], knots[above] - knots[above - 1]
    t = where((width == 0) & (at == at), 1, (at - start) / width)
    result = lerp(values[above - 1], values[above], t)
    for rule, is_beyond, edge in ((left, at < knots[0], 0), (right, at > knots[-1], -1)):
        if not isinstance(rule, str):
            level = values[edge] if rule is None else asarray(rule, values.dtype)
            result = where(is_beyond, level, result)
        elif rule != "extrapolate":
            raise ArgumentError(
                f"interp: left and right are numbers or 'extrapolate', got {rule!r}."
            )
    return rounded(result, dtype)
