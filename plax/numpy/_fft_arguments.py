"""The lengths, axes and norms that Fourier and cosine transforms take."""

from collections.abc import Sequence
from typing import Any

from plax import lax
from plax._core.array import Array
from plax._core.static_arguments import as_axes, as_int, as_ints
from plax.errors import ArgumentError, ShapeError
from txpr.lists import at
from txpr.types import Axes, Shape

_EXPONENTS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def norm_exponent(name: str, norm: str | None) -> float:
    """The power of the signal's length by which a forward transform with this `norm` divides."""
    if norm not in _EXPONENTS:
        raise ArgumentError(f'{name}: norm must be "backward", "ortho" or "forward", got {norm!r}.')
    return _EXPONENTS[norm]


def as_lengths_and_axes(
    name: str, n: int | None, axis: int
) -> tuple[Sequence[int] | None, Sequence[int]]:
    """The `n` and `axis` of a transform along one axis, as the `s` and `axes` of several."""
    if n is not None and as_int(n, name) < 1:
        raise ShapeError(f"{name}: the length must be positive, got {n}.")
    return None if n is None else [n], [as_int(axis, name)]


def axes_and_lengths(
    name: str, x: Array, s: Any, axes: Any, is_halved: bool = False
) -> tuple[Axes, Shape]:
    """The axes to transform, and the signal's length along each. A length of -1 is that of `x`.

    If `is_halved`, `x` holds only the non-negative frequencies along the last of the axes.
    """
    given = None if s is None else as_ints(s, name)
    axes = as_axes(
        range(-len(given), 0) if axes is None and given is not None else axes, x.ndim, name
    )
    lengths = at(x.shape, axes)
    if given is not None:
        if len(given) != len(axes):
            raise ShapeError(f"{name}: needs a length for each of the axes {axes}, got {given}.")
        lengths = tuple(own if n == -1 else n for n, own in zip(given, lengths, strict=True))
    elif is_halved and axes:
        lengths = (*lengths[:-1], 2 * (lengths[-1] - 1))
    if any(length < 1 for length in lengths):
        raise ShapeError(f"{name}: the lengths must be positive, got {lengths} for {x.type}.")
    return axes, lengths


def cropped_or_padded(x: Array, axes: Axes, sizes: Shape) -> Array:
    """`x` with these `sizes` along `axes`, each cropped at its end or padded there with zeros."""
    missing = {axis: size - x.shape[axis] for axis, size in zip(axes, sizes, strict=True)}
    if not any(missing.values()):
        return x
    return lax.pad(x, 0, [(0, missing.get(axis, 0), 0) for axis in range(x.ndim)])
