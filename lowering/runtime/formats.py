"""The order of an array's axes in memory. plax keeps every array in row-major order."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from lowering.runtime.sharding import Sharding
from txpr.errors import ShardingError


class _Choice(enum.Enum):
    AUTO = enum.auto()

    def __repr__(self) -> str:
        return self.name


@dataclasses.dataclass(frozen=True)
class Layout:
    """How an array lies in a device's memory. Arrays can be given only the row-major one.

    Args:
        major_to_minor: The axes, from the one with the longest stride to the one with the shortest.
        tiling: The shapes of the tiles in which elements are grouped, if any.
        sub_byte_element_size_in_bits: The bits of an element that is packed with others, or 0.
    """

    major_to_minor: Sequence[int]
    tiling: Sequence[Sequence[int]] | None = None
    sub_byte_element_size_in_bits: int = 0

    # Leaves the choice to plax.
    AUTO: ClassVar[_Choice] = _Choice.AUTO

    def __post_init__(self) -> None:
        tiling = None if self.tiling is None else tuple(map(tuple, self.tiling))
        vars(self).update(major_to_minor=tuple(self.major_to_minor), tiling=tiling)

    def update(self, **changes: Any) -> Self:
        """A copy with some fields changed.

        Args:
            **changes: Any of the constructor's arguments.

        Returns:
            A new layout. This one stays as it is.
        """
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Format:
    """A sharding together with a layout. It is accepted wherever a sharding is.

    Args:
        layout: A `Layout`. None and `Layout.AUTO` leave it to plax.
        sharding: A sharding, which must be given with a `Layout`.
    """

    layout: Layout | _Choice | None = None
    sharding: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.layout, Layout | _Choice | None):
            raise ShardingError(f"Format: {self.layout!r:.60} is not a Layout.")
        may_lack_sharding = self.sharding is None and not isinstance(self.layout, Layout)
        if not (may_lack_sharding or isinstance(self.sharding, Sharding)):
            raise ShardingError(f"Format: needs a sharding, got {self.sharding!r:.60}.")


def row_major(rank: int) -> Layout:
    return Layout(range(rank), tiling=())


def without_layout(where: Any, name: str) -> Any:
    """The sharding of a `Format` whose layout plax can honour. Anything else stays as it is."""
    if not isinstance(where, Format):
        return where
    if isinstance(layout := where.layout, Layout):
        is_in_order = list(layout.major_to_minor) == sorted(layout.major_to_minor)
        if layout.tiling or layout.sub_byte_element_size_in_bits or not is_in_order:
            raise ShardingError(
                f"{name}: plax keeps arrays in row-major order, and cannot give one {layout}.\n"
                "Pass the sharding alone."
            )
    return where.sharding
