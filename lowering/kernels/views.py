"""Where the elements of a value lie in the array that it was sliced, transposed or broadcast from.

A kernel reads an operand through such operations, and writes a result through them, by strides.
An axis may need several: merging two axes that do not lie together gives one of two `Factor`s.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from txpr.primitive import Producers
from txpr.tape import Op
from txpr.types import DTYPES, F32, I32, Shape
from txpr.values import Fixed, Value

NARROW_FLOATS = (DTYPES["bf16"], DTYPES["f16"])
FLOATS = (DTYPES["f32"], *NARROW_FLOATS)


class Factor(NamedTuple):
    size: int
    stride: int


# The digits of an index, of which the last varies fastest. None has size 1.
Axis: TypeAlias = tuple[Factor, ...]


class Shift(NamedTuple):
    """A dynamic slice moves a view by `stride` times `start`, clamped from 0 to `limit`."""

    start: Value
    limit: int
    stride: int


class View(NamedTuple):
    """The elements of `array` at `start`, plus an offset for the index along each of `axes`.

    Without an array, each element is its own offset, as in an `iota`. `ops` are the operations that
    the view stands for, in order.
    """

    array: Value | None
    axes: tuple[Axis, ...]
    start: int = 0
    shifts: tuple[Shift, ...] = ()
    ops: tuple[Op, ...] = ()

    @property
    def flat(self) -> Axis:
        """All its axes as one."""
        return _flat(self.axes)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its array, in the order in which that lies in memory."""
        if self.array is None or self.shifts:
            return False
        return self.flat == contiguous((self.array.type.size,))[0]

    def reshaped(self, shape: Sequence[int]) -> "View | None":
        """The same elements in another shape, unless an axis would end inside a factor."""
        factors, axes = list(self.flat), []
        for size in reversed(shape):
            axis: list[Factor] = []
            while size > 1:
                whole, stride = factors.pop()
                part = min(size, whole)
                if size % part or whole % part:
                    return None
                if part < whole:
                    factors.append(Factor(whole // part, stride * part))
                axis.append(Factor(part, stride))
                size //= part
            axes.append(tuple(axis[::-1]))
        return self._replace(axes=tuple(axes[::-1]))

    def grouped(self, *groups: Iterable[int]) -> "View":
        """The view with one axis for each of these groups of its axes."""
        return self._replace(axes=tuple(merged(self.axes[i] for i in group) for group in groups))


def size_of(axis: Axis) -> int:
    return math.prod(factor.size for factor in axis)


def merged(axes: Iterable[Axis]) -> Axis:
    """`axes` as one, with as few factors as it can have."""
    factors: list[Factor] = []
    for axis in axes:
        for size, stride in axis:
            if factors and factors[-1].stride == size * stride:
                size *= factors.pop().size
            factors.append(Factor(size, stride))
    return tuple(factors)


_flat = functools.lru_cache(maxsize=1024)(merged)


def _regular(size: int, stride: int) -> Axis:
    return () if size == 1 else (Factor(size, stride),)


@functools.lru_cache(maxsize=1024)
def contiguous(shape: Shape) -> tuple[Axis, ...]:
    """The axes of an array that lies in row-major order."""
    return tuple(_regular(size, math.prod(shape[i + 1 :])) for i, size in enumerate(shape))


def stored(x: Value) -> View:
    """`x` as an array of its own."""
    return View(x, contiguous(x.shape))


class Views:
    """Finds the views of the values of one tape. No view passes through an empty array."""

    def __init__(self, producer: Producers) -> None:
        self._producer = producer
        self._found: dict[Value, View] = {}

    def __getitem__(self, x: Value) -> View:
        """`x`, as a view of the earliest array that it is one of, which may be `x` itself."""
        chain, source = [], x
        while source not in self._found:
            op = self._producer(source)
            if op is not None and is_view(op):
                chain.append((op, source))
                source = op.operands[0]
            else:
                self._found[source] = _counted(op) or stored(source)
        for op, result in reversed(chain):
            operand = op.operands[0]
            view = _moved(op, result, self._found[operand]) or _moved(op, result, stored(operand))
            assert view is not None  # an array of its own has one stride for each axis
            self._found[result] = view._replace(ops=(*view.ops, op))
        return self._found[x]


def written(x: Value, ops: Sequence[Op]) -> View | None:
    """Where `x` goes in the result of `ops`, which reshape and transpose it in turn."""
    view: View | None = stored(ops[-1].results[0] if ops else x)
    for op in reversed(ops):
        if view is None:
            break
        if op.name == "transpose":
            order = op.params["permutation"]
            view = view.grouped(*([order.index(i)] for i in range(len(order))))
        else:
            view = view.reshaped(op.operands[0].shape)
    return view and view._replace(ops=tuple(ops))


def part_of(concatenation: Op, index: int) -> View:
    """Where an operand of a concatenation goes in its result."""
    operands, axis = concatenation.operands, concatenation.params["axis"]
    x, before = operands[index], sum(y.shape[axis] for y in operands[:index])
    starts = [before if i == axis else 0 for i in range(x.ndim)]
    view = _sliced(stored(concatenation.results[0]), x.shape, starts, [1] * x.ndim)
    assert view is not None
    return view


def _counted(op: Op | None) -> View | None:
    if op is None or op.name != "iota" or op.params["dtype"] not in (I32, DTYPES["u32"]):
        return None
    shape, axis = op.params["shape"], op.params["axis"]
    axes = tuple(_regular(size, 1 if i == axis else 0) for i, size in enumerate(shape))
    return View(None, axes, ops=(op,))


_MOVING = frozenset("reshape transpose broadcast_in_dim slice split rev stop_gradient".split())


def is_view(op: Op) -> bool:
    """Whether `op` gives a view of its first operand. Widening a float counts, as reading does."""
    name = op.primitive.name
    if name == "dynamic_slice":
        is_moving = all(x.dtype == I32 for x in op.operands[1:])
    elif name == "convert_element_type":
        is_moving = op.operands[0].dtype in NARROW_FLOATS and op.params["dtype"] == F32
    else:
        is_moving = name in _MOVING
    return is_moving and all(x.type.size for x in op.results)


def _moved(op: Op, result: Value, view: View) -> View | None:
    """The view of `result`, given that of the operand of `op`."""
    params, axes = op.params, view.axes
    match op.primitive.name:
        case "reshape":
            return view.reshaped(result.shape)
        case "transpose":
            return view._replace(axes=tuple(axes[i] for i in params["permutation"]))
        case "broadcast_in_dim":
            own = dict(zip(params["dims"], axes, strict=True))
            spread = (own.get(i) or _regular(size, 0) for i, size in enumerate(result.shape))
            return view._replace(axes=tuple(spread))
        case "slice":
            return _sliced(view, result.shape, params["starts"], params["strides"])
        case "split":
            before = sum(params["sizes"][: op.results.index(result)])
            starts = [before if i == params["axis"] else 0 for i in range(result.ndim)]
            return _sliced(view, result.shape, starts, [1] * result.ndim)
        case "rev":
            steps = [-1 if i in params["axes"] else 1 for i in range(result.ndim)]
            starts = [n - 1 if step < 0 else 0 for n, step in zip(result.shape, steps, strict=True)]
            return _sliced(view, result.shape, starts, steps)
        case "dynamic_slice":
            return _shifted(view, result.shape, op.operands[1:])
    return view


def _sliced(view: View, shape: Shape, starts: Sequence[int], steps: Sequence[int]) -> View | None:
    axes, offset = [], view.start
    for axis, size, start, step in zip(view.axes, shape, starts, steps, strict=True):
        if size != size_of(axis) or (step != 1 and axis):
            if len(axis) > 1:
                return None
            offset += start * axis[0].stride
            axis = _regular(size, step * axis[0].stride)
        axes.append(axis)
    return view._replace(axes=tuple(axes), start=offset)


def _shifted(view: View, shape: Shape, indices: Sequence[Value]) -> View | None:
    first = _sliced(view, shape, [0] * len(shape), [1] * len(shape))
    if first is None:
        return None
    start, shifts = first.start, list(first.shifts)
    for axis, size, index in zip(view.axes, shape, indices, strict=True):
        if (limit := size_of(axis) - size) and isinstance(index, Fixed):
            start += min(max(int(index.to_numpy()), 0), limit) * axis[0].stride
        elif limit:
            shifts.append(Shift(index, limit, axis[0].stride))
    return first._replace(start=start, shifts=tuple(shifts))
