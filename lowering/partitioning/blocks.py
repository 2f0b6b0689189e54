"""One device's part of an array, and the communication that changes which part that is."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from txpr.builder import bind
from txpr.compose import broadcast, convert, merge_first, select
from txpr.mesh import Dims, MeshAxes, names_in
from txpr.types import I32, ArrayType, DType
from txpr.values import Literal, Value


class Block(NamedTuple):
    """One device's part of an array that is sharded as `dims`.

    Along the mesh axes `partial`, the devices have terms that are yet to be added up, which may
    be of a wider dtype than the array.
    """

    value: Value
    dims: Dims
    partial: frozenset[str] = frozenset()


def common_start(a: tuple[str, ...], b: tuple[str, ...]) -> tuple[str, ...]:
    count = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(b))
    return a[:count]


class Devices:
    """Records what each device of a mesh does with its blocks."""

    def __init__(self, mesh: MeshAxes) -> None:
        self.mesh, self._sizes = mesh, dict(mesh)

    def axes(self, names: Iterable[str]) -> MeshAxes:
        return tuple([(name, self._sizes[name]) for name in names])

    def count(self, names: Iterable[str]) -> int:
        return math.prod([self._sizes[name] for name in names])

    def block_type(self, whole: ArrayType, dims: Dims) -> ArrayType:
        if not any(dims):
            return whole
        return whole.with_shape(n // self.count(x) for n, x in zip(whole.shape, dims, strict=True))

    def offset(self, names: Iterable[str], size: int) -> Value:
        """Where this device's `size` elements begin, on an axis that is sharded by `names`."""
        index: Value = Literal(ArrayType((), I32), 0)
        for axis in self.axes(names):
            index = index * axis[1] + bind("axis_index", axes=(axis,))
        return index * size

    def as_term(self, x: Value, partial: frozenset[str]) -> Value:
        """A term of `x` for each device along the axes `partial`: all but the first get zeros."""
        if not partial or (isinstance(x, Literal) and not x.scalar):
            return x
        return select(broadcast(self.offset(sorted(partial), 1).equals(0), x.shape, ()), x, 0)

    def combined(self, x: Value, names: Iterable[str], by: str) -> Value:
        axes = tuple(axis for axis in self.mesh if axis[0] in names)
        return bind("all_reduce", x, by=by, axes=axes) if axes else x

    def resharded(self, block: Block, wanted: Dims, dtype: DType) -> Value:
        """This device's block of the same array in the sharding `wanted`, with no sum pending."""
        x = convert(self.combined(block.value, block.partial, "sum"), dtype)
        if block.dims == wanted:
            return x
        kept = list(map(common_start, block.dims, wanted))
        # Slicing first leaves less to gather, but would mix up blocks that are yet to be gathered.
        is_early = [
            own == start and set(names[len(start) :]).isdisjoint(names_in(block.dims))
            for own, names, start in zip(block.dims, wanted, kept, strict=True)
        ]
        for axis in (i for i, flag in enumerate(is_early) if flag):
            x = self._sliced(x, axis, wanted[axis][len(kept[axis]) :])
        for axis, names in enumerate(block.dims):
            x = self._gathered(x, axis, names[len(kept[axis]) :])
        for axis in (i for i, flag in enumerate(is_early) if not flag):
            x = self._sliced(x, axis, wanted[axis][len(kept[axis]) :])
        return x

    def _gathered(self, x: Value, axis: int, names: tuple[str, ...]) -> Value:
        if not names:
            return x
        return merge_first(bind("all_gather", x, axes=self.axes(names)), axis)

    def _sliced(self, x: Value, axis: int, names: tuple[str, ...]) -> Value:
        if not names:
            return x
        sizes = (*x.shape[:axis], x.shape[axis] // self.count(names), *x.shape[axis + 1 :])
        if isinstance(x, Literal):
            return x.of_type(x.type.with_shape(sizes))
        starts: list[Value] = [Literal(ArrayType((), I32), 0)] * x.ndim
        starts[axis] = self.offset(names, sizes[axis])
        return bind("dynamic_slice", x, *starts, sizes=sizes)
