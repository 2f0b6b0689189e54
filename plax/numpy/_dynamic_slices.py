"""`plax.ds`: a slice whose start may be traced."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from plax import lax
from plax._base.tracebacks import public
from plax._core.array import Array, ArrayLike
from plax._core.coercion import as_array
from plax._core.dtypes import of_kind
from plax._core.promotion import cast
from plax._core.static_arguments import as_int
from plax.errors import IndexingError
from plax.lax._indexing import wrapped
from txpr.types import INTEGER


@dataclasses.dataclass(frozen=True, eq=False)
class DynamicSlice:
    """What `ds` gives."""

    start: Array
    size: int
    stride: int

    @property
    def length(self) -> int:
        """How many positions there are from its first element to its last."""
        return max((self.size - 1) * self.stride + 1, 0)


@public
def ds(
    start: ArrayLike | None, size: int | None = None, stride: int | None = None
) -> slice | DynamicSlice:
    """An index like `start : start + size`, whose start may be traced.

    Where it goes past the end of its axis, a read is moved so that it fits, and a write is skipped.

    Args:
        start: An integer scalar. A negative one counts from the end. None gives the whole axis.
        size: How many elements to take, static under `jit`. With None, `start` is their number.
        stride: The distance between them, static and positive. None means 1.

    Returns:
        An entry for the key of an array, of its `.at`, or of a reference.

    Examples:
        >>> import plax, plax.numpy as np
        >>> print(plax.jit(lambda x, i: x[plax.ds(i, 2)])(np.arange(6), 3))
        [3 4]
    """
    if start is None:
        return slice(None)
    first = as_array(0 if size is None else start, "ds")
    count = as_int(start if size is None else size, "ds: size")
    step = 1 if stride is None else as_int(stride, "ds: stride")
    if first.ndim or first.type.kind not in INTEGER or count < 0 or step < 1:
        raise IndexingError(
            "ds: needs an integer scalar, a size of at least 0 and a stride of at least 1, "
            f"got {first.type}, {count} and {step}."
        )
    return DynamicSlice(first, count, step)


class Window(NamedTuple):
    """The block of an array within which the dynamic slices of a key lie."""

    whole: Array
    slices: dict[int, DynamicSlice]
    # Selects from the block what the key selects from the whole.
    key: tuple[Any, ...]

    @staticmethod
    def of(x: Array, entries: Sequence[Any], axes: Sequence[int]) -> "Window":
        """For the `entries` of a key, each of which begins at its own of the `axes` of `x`."""
        slices = {axis: e for axis, e in zip(axes, entries, strict=True) if type(e) is DynamicSlice}
        for axis, entry in slices.items():
            if entry.length > x.shape[axis]:
                raise IndexingError(
                    f"ds: {entry.length} positions do not fit in axis {axis} of {x.type}."
                )
        key = (slice(None, None, e.stride) if type(e) is DynamicSlice else e for e in entries)
        return Window(x, slices, tuple(key))

    def read(self) -> Array:
        block = self.whole
        for axis, entry in self.slices.items():
            block = lax.dynamic_slice_in_dim(block, entry.start, entry.length, axis)
        return block

    def written(self, block: Array) -> Array:
        """The whole, with `block` in its place if that is within range."""
        whole = cast(self.whole, block.dtype, block.weak_type)
        old = self._replace(whole=whole).read()
        starts: list[ArrayLike] = [0] * block.ndim
        dtype = of_kind("i", any(entry.start.itemsize == 8 for entry in self.slices.values()))
        for axis, entry in self.slices.items():
            start = wrapped(entry.start, whole.shape[axis], True)
            fits = (start >= 0) & (start <= whole.shape[axis] - entry.length)
            block, starts[axis] = lax.select(fits, block, old), cast(entry.start, dtype)
        return lax.dynamic_update_slice(whole, block, starts)
