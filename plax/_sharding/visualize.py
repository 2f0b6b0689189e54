"""Drawing which devices hold which block of an array."""

import itertools
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from lowering.runtime.sharding import Sharding
from plax._base.tracebacks import public
from plax._core.array import Array, is_traced
from plax._core.static_arguments import as_ints
from plax._sharding.inference import inferred_sharding
from plax.errors import ArgumentError, ShapeError
from txpr.types import Shape

_Block = tuple[tuple[int, int], ...]


def _holders(shape: Shape, sharding: Sharding) -> dict[_Block, list[int]]:
    """The ids of the devices that have each block, which is a start and a stop by dimension."""
    holders = defaultdict(list)
    for device, index in sharding.devices_indices_map(shape).items():
        block = tuple(x.indices(size)[:2] for x, size in zip(index, shape, strict=True))
        holders[block].append(device.id)
    return holders


def _label(block: _Block) -> str:
    return ", ".join(f"{start}:{stop}" for start, stop in block)


def _grid(shape: Shape, sharding: Sharding, max_width: int) -> str:
    """Draw the blocks as a table, with the last dimension across and the others down."""
    holders, platform = _holders(shape, sharding), sharding.device_list[0].platform.upper()
    split = max(len(shape) - 1, 0)
    rows, columns = sorted({x[:split] for x in holders}), sorted({x[split:] for x in holders})
    longest_label = max(len(_label(row)) for row in rows)
    margin = longest_label + 1 if longest_label else 0
    texts = {x: f"{platform} {', '.join(map(str, sorted(ids)))}" for x, ids in holders.items()}
    needed = [*texts.values(), *map(_label, columns)]
    longest_word = max(len(word) for text in needed for word in text.split())
    room = (max_width - margin - 1) // len(columns) - 3
    width = max(min(max(map(len, needed)), room), longest_word)

    def line(label: str, cells: Sequence[str], edge: str) -> str:
        return label.ljust(margin) + edge.join(["", *(f" {x:^{width}} " for x in cells), ""])

    rule = " " * margin + "+".join(["", *["-" * (width + 2)] * len(columns), ""])
    lines = [line("", list(map(_label, columns)), " ").rstrip(), rule] if shape else [rule]
    for row in rows:
        wrapped = [textwrap.wrap(texts[row + column], width) for column in columns]
        for i, cells in enumerate(itertools.zip_longest(*wrapped, fillvalue="")):
            lines.append(line("" if i else _label(row), cells, "|"))
        lines.append(rule)
    return "\n".join(lines)


@public
def visualize_sharding(
    shape: Sequence[int],
    sharding: Sharding,
    *,
    use_color: bool = True,
    scale: float = 1.0,
    min_width: int = 9,
    max_width: int = 80,
    color_map: Any = None,
) -> None:
    """Print which devices would hold which block of an array.

    The last dimension runs across, and the others down.

    Args:
        shape: The shape of the array.
        sharding: Its sharding.
        use_color, scale, min_width, color_map: These change nothing, as the drawing is plain text.
        max_width: The width in characters past which the text in a block is wrapped.

    Examples:
        >>> import plax
        >>> mesh = plax.make_mesh((2, 2), ("x", "y"))
        >>> plax.debug.visualize_sharding((8, 6), plax.NamedSharding(mesh, plax.P("x")))
                0:6
            +----------+
        0:4 | CPU 0, 1 |
            +----------+
        4:8 | CPU 2, 3 |
            +----------+
    """
    if not isinstance(sharding, Sharding):
        raise ArgumentError(
            f"visualize_sharding: {sharding!r:.60} is not a sharding.\n"
            "Pass an array's .sharding, or make a plax.NamedSharding."
        )
    sizes = as_ints(shape, "visualize_sharding")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"visualize_sharding: sizes cannot be negative, got {sizes}.")
    print(_grid(sizes, sharding, max_width))


@public
def visualize_array_sharding(arr: Array, **kwargs: Any) -> None:
    """Print which devices hold which block of an array.

    Args:
        arr: The array. A traced one is shown while it is traced, with the sharding of
            `plax.typeof`.
        **kwargs: The options of `visualize_sharding`.

    Examples:
        >>> import plax, plax.numpy as np
        >>> columns = plax.NamedSharding(plax.make_mesh((2,), ("i",)), plax.P(None, "i"))
        >>> plax.debug.visualize_array_sharding(plax.device_put(np.ones((4, 6)), columns))
               0:3     3:6
            +-------+-------+
        0:4 | CPU 0 | CPU 1 |
            +-------+-------+
    """
    if not isinstance(arr, Array):
        raise ArgumentError(
            f"visualize_array_sharding: needs a plax array, got a {type(arr).__name__}.\n"
            "Put it on devices with plax.device_put."
        )
    visualize_sharding(arr.shape, known_sharding(arr), **kwargs)


def known_sharding(x: Array) -> Sharding:
    """The sharding of `x`, or the one that it will have if it is traced."""
    return inferred_sharding(x) if is_traced(x) else x.sharding
