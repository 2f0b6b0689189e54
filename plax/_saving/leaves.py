"""What a checkpoint records about each leaf: its type, and which files hold which parts."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from plax._saving.tensors import as_counts
from txpr.types import DTYPE_NAMES, DTYPES, ArrayType, Shape

_FORMS = ("array", "weak", "numpy", "numpy_scalar", "python")


class Leaf(NamedTuple):
    """An array or a number, divided into equal tiles.

    `form` is what it was in Python, and `grid` the number of tiles along each dimension. `writers`
    has the process whose file holds each tile, row by row, or nothing if the main file has it all.
    """

    type: ArrayType
    form: str
    grid: Shape
    writers: tuple[int, ...] = ()

    @classmethod
    def whole(cls, type: ArrayType, form: str) -> Self:
        return cls(type.plain, form, (1,) * type.ndim)

    @property
    def tile(self) -> ArrayType:
        """The type of one tile."""
        return self.type.with_shape(x // n for x, n in zip(self.type.shape, self.grid, strict=True))

    def tiles_in(self, start: Sequence[int], shape: Shape) -> Iterator[tuple[int, Shape]]:
        """The number and first index of each tile that overlaps a non-empty block of the leaf."""
        sizes = self.tile.shape
        spans = [
            range(x // n, -(-(x + m) // n)) for x, m, n in zip(start, shape, sizes, strict=True)
        ]
        for position in itertools.product(*spans):
            corner = tuple(i * size for i, size in zip(position, sizes, strict=True))
            yield self.number_at(corner), corner

    def number_at(self, corner: Sequence[int]) -> int:
        """The number of the tile that starts at `corner`."""
        number = 0
        for x, size, count in zip(corner, self.tile.shape, self.grid, strict=True):
            number = number * count + x // (size or 1)
        return number

    def encode(self) -> dict[str, Any]:
        data = {"dtype": DTYPE_NAMES[self.type.dtype], "shape": self.type.shape, "form": self.form}
        return {**data, "grid": self.grid, "writers": self.writers} if self.writers else data

    @classmethod
    def decode(cls, data: Any) -> Self:
        type = ArrayType(as_counts(data["shape"]), DTYPES[data["dtype"]])
        leaf = cls.whole(type, data["form"])
        if "writers" in data:
            leaf = leaf._replace(grid=as_counts(data["grid"]), writers=as_counts(data["writers"]))
        is_covered = leaf.tile.size * math.prod(leaf.grid) == type.size
        if (
            leaf.form not in _FORMS
            or not is_covered
            or math.prod(leaf.grid) != (len(leaf.writers) or 1)
        ):
            raise ValueError(f"no leaf is {data}")
        return leaf


def tile_name(name: str, number: int) -> str:
    return f"{name}#{number}"


def corner_of(index: Sequence[slice]) -> Shape:
    return tuple(part.start or 0 for part in index)
