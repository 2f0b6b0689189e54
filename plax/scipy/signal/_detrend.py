"""Taking a constant or a line out of a signal."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from plax import numpy as xp
from plax._core.array import Array, ArrayLike
from plax._core.half_precision import rounded, widened
from plax._core.operation import operation
from plax._core.promotion import cast, promote
from plax._core.static_arguments import as_axis, as_ints
from plax.errors import ArgumentError
from txpr.types import real_dtype

__all__ = ["detrend"]


@operation
def detrend(
    data: ArrayLike,
    axis: int = -1,
    type: str = "linear",
    bp: int | Sequence[int] = 0,
    overwrite_data: None = None,
) -> Array:
    """Subtract from a signal its mean, or the straight line that fits it best by least squares.

    Args:
        data: The signal, sampled at equal intervals.
        axis: The axis of time.
        type: "linear" (also "l") subtracts a line, and "constant" (also "c") the mean.
        bp: Break points, as Python ints from 0 to the length. Each starts a part with a line of its
            own. Only "linear" uses them.
        overwrite_data: Ignored: no operand is overwritten.

    Returns:
        What is left, with the shape of `data`. Integers give floats.

    Examples:
        >>> import plax.numpy as np
        >>> from plax.scipy.signal import detrend
        >>> print(detrend(np.array([0.0, 4.0, 2.0])))
        [-1.  2. -1.]
    """
    (x,) = promote("detrend", [data], "f")
    axis = as_axis(axis, x.ndim, "detrend")
    if type in ("constant", "c"):
        return rounded(widened(x) - xp.mean(widened(x), axis, keepdims=True), x.dtype)
    if type not in ("linear", "l"):
        raise ArgumentError(f'detrend: type must be "linear" or "constant", got {type!r}.')
    length = x.shape[axis]
    breaks = sorted({0, *as_ints(bp, "detrend"), length})
    if (breaks[0], breaks[-1]) != (0, length):
        raise ArgumentError(f"detrend: break points must be from 0 to {length}, got {bp}.")
    rows = widened(xp.moveaxis(x, axis, -1))
    parts = [_without_line(rows[..., start:stop]) for start, stop in itertools.pairwise(breaks)]
    return cast(xp.moveaxis(xp.concatenate(parts, -1), -1, axis), x.dtype) if parts else x


def _without_line(x: Array) -> Array:
    """`x` less its least-squares line along the last axis."""
    # Time that is counted from the middle is orthogonal to a constant, so each is fitted alone.
    count = x.shape[-1]
    time = xp.arange(count, dtype=real_dtype(x.dtype)) - (count - 1) / 2
    centred = x - xp.mean(x, -1, keepdims=True)
    squares = (count**3 - count) / 12 or 1
    return centred - time * (xp.sum(centred * time, -1, keepdims=True) / squares)
