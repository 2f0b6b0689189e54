"""What pooling and convolution take alike: sizes for each axis, and padding by name or in pairs."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from plax._core.operation import operation
from plax._core.static_arguments import as_ints
from plax.errors import ArgumentError
from txpr.primitives.conv import Edges
from txpr.primitives.sliding import check_positive
from txpr.types import Shape, dilated

__all__ = ["padtype_to_pads"]

Padding: TypeAlias = str | Sequence[Sequence[int]]


def per_axis(name: str, count: int, **settings: Sequence[int] | None) -> list[Shape]:
    """Each setting as `count` positive integers. None stands for ones."""
    sizes = {
        role: (1,) * count if entries is None else as_ints(entries, f"{name}: {role}")
        for role, entries in settings.items()
    }
    check_positive(name, count, **sizes)
    return list(sizes.values())


def as_edges(
    name: str, padding: Padding, shape: Shape, window: Shape, strides: Shape, dilation: Shape
) -> Edges:
    """The padding before and after each axis of `shape`."""
    if not isinstance(padding, str):
        pairs = [as_ints(p, name) for p in padding] if isinstance(padding, Iterable) else [()]
        if len(pairs) != len(shape) or any(len(pair) != 2 for pair in pairs):
            raise ArgumentError(
                f'{name}: padding must be "SAME", "SAME_LOWER", "VALID" or {len(shape)} pairs '
                f"(before, after), got {padding!r}."
            )
        return tuple((before, after) for before, after in pairs)
    style = padding.upper()
    if style == "VALID":
        return ((0, 0),) * len(shape)
    if style not in ("SAME", "SAME_LOWER"):
        raise ArgumentError(
            f'{name}: there is no padding {padding!r}.\nUse "SAME", "SAME_LOWER" or "VALID".'
        )
    # Enough for a window at every stride that starts inside the array.
    totals = [
        max((whole - 1) // stride * stride + span - whole, 0)
        for whole, span, stride in zip(shape, map(dilated, window, dilation), strides, strict=True)
    ]
    befores = [total // 2 if style == "SAME" else total - total // 2 for total in totals]
    return tuple((before, total - before) for before, total in zip(befores, totals, strict=True))


@operation
def padtype_to_pads(
    in_shape: Sequence[int],
    window_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: str,
) -> list[tuple[int, int]]:
    """The padding, in numbers, that a name such as "SAME" stands for in a convolution or a pool.

    Args:
        in_shape: The sizes of the axes along which the window slides.
        window_shape: The size of the window along each of them, after any dilation.
        window_strides: The step between windows along each of them.
        padding: "VALID" for none, or "SAME" for enough to give `ceil(size / stride)` windows, with
            an odd element after the array. "SAME_LOWER" puts it before.

    Returns:
        A pair `(before, after)` for each axis.

    Examples:
        >>> from plax import lax
        >>> lax.padtype_to_pads((8, 8), (3, 3), (1, 2), "SAME")
        [(1, 1), (0, 1)]
    """
    name, shape = "padtype_to_pads", as_ints(in_shape, "padtype_to_pads")
    sizes = per_axis(
        name, len(shape), window_shape=window_shape, window_strides=window_strides, dilation=None
    )
    return list(as_edges(name, padding, shape, *sizes))
