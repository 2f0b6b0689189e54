"""Reducing, scattering and sorting by any function of scalars, which is a region.

XLA runs these as they are. Each also has a model in other primitives, which gives the interpreter
its values and the passes its derivative.
"""

import abc
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from txpr.builder import bind, bind_all, build, current
from txpr.compose import all_batched, broadcast, iota, reshape, select, transpose
from txpr.cost import total_flops
from txpr.errors import ShapeError
from txpr.interpret import run
from txpr.lists import cut, shifted, without
from txpr.passes.jvp import push_forward
from txpr.primitive import PRIMITIVES, Primitive, Types, Values, primitive
from txpr.primitives.checks import check_axes, check_same_shape
from txpr.primitives.regions.call import check_takes
from txpr.primitives.scatter import Places
from txpr.primitives.slicing import Padding
from txpr.primitives.sliding import (
    check_positive,
    dilated,
    fold_padded_windows,
    on_elements,
    window_counts,
)
from txpr.primitives.sort import places_along, take_along
from txpr.primitives.windows import Windows
from txpr.tangents import Tangent, through
from txpr.tape import Op, Tape
from txpr.types import BOOL, ArrayType, Axes, Flags, NDArray, Shape, counter_dtype, describe
from txpr.values import Literal, Value

# Up to this many elements XLA's CPU combines one after another, and above it in a tree.
_IN_TURN = 32


def _scalars(types: Types) -> list[ArrayType]:
    return [type.with_shape(()) for type in types]


def _check_region(name: str, region: Tape, takes: Types, gives: Types) -> None:
    check_takes(name, region, takes)
    if region.output_types != tuple(gives):
        raise ShapeError(
            f"{name}: {region.name} must give {describe(gives)}, "
            f"got {describe(region.output_types)}."
        )


def _check_alike(name: str, types: Types) -> None:
    if not types:
        raise ShapeError(f"{name}: needs an array.")
    for type in types:
        check_same_shape(name, types[0], type)


class Modelled(Primitive):
    @abc.abstractmethod
    def model(self, *args: Any, **params: Any) -> Values:
        """`(region, *operands, **params)`: the results, by primitives without such a region."""

    def _tape(self, types: Types, region: Tape, params: Any, source: Any = None) -> Tape:
        return build(self.name, types, functools.partial(self.model, region, **params), source)

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[Tape], **params: Any
    ) -> Sequence[NDArray]:
        types = [ArrayType(x.shape, x.dtype) for x in arrays]
        return run(self._tape(types, regions[0], params), arrays)

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        model = self._tape([x.type for x in primals], op.regions[0], op.params, op.source)
        return push_forward(model, primals, tangents)

    def count_flops(self, op: Op) -> int:
        return op.operands[0].type.size * total_flops(op.regions[0])


class Folding(Modelled):
    """The operands are arrays of one shape, then a scalar for each that is used once, first."""

    @abc.abstractmethod
    def with_batch(self, **params: Any) -> dict[str, Any]:
        """The parameters for arrays with a new first axis."""

    def arrays(self, types: Types, region: Tape) -> Types:
        arrays, starts = cut(types, len(types) // 2)
        _check_alike(self.name, arrays)
        if list(starts) != _scalars(arrays):
            raise ShapeError(f"{self.name}: {describe(starts)} do not start {describe(arrays)}.")
        _check_region(self.name, region, starts * 2, starts)
        return arrays

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        count, params = len(op.results), self.with_batch(**op.params)
        operands = [*all_batched(operands[:count], batched[:count], size), *operands[count:]]
        if any(batched[count:]):  # XLA starts every result from one scalar
            return self.model(op.regions[0], *operands, **params), (True,) * count
        return bind_all(self.name, operands, op.regions, **params), (True,) * count


@primitive("reduce_window_by")
class ReduceWindowBy(Folding):
    """Padding, and the holes that it makes between elements, add nothing to a window."""

    def infer_types(
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        padding: Padding,
        window: Shape,
        strides: Shape,
        dilation: Shape,
    ) -> Types:
        arrays = self.arrays(types, regions[0])
        check_positive(self.name, arrays[0].ndim, window=window, strides=strides, dilation=dilation)
        (padded,) = PRIMITIVES["pad"].infer_types(types[:: len(arrays)], (), padding=padding)
        counts = window_counts(padded.shape, window, strides, dilation)
        return [x.with_shape(counts) for x in arrays]

    def model(self, region: Tape, *operands: Value, padding: Padding, **geometry: Shape) -> Values:
        arrays, starts = cut(operands, len(operands) // 2)
        return _fold(region, arrays, starts, padding, **geometry)

    def with_batch(self, **params: Any) -> dict[str, Any]:
        return {name: ((0, 0, 0) if name == "padding" else 1, *x) for name, x in params.items()}

    def count_flops(self, op: Op) -> int:
        return op.results[0].type.size * math.prod(op.params["window"]) * total_flops(op.regions[0])


@primitive("reduce_by")
class ReduceBy(Folding):
    def infer_types(self, types: Types, regions: tuple[Tape], *, axes: Axes) -> Types:
        arrays = self.arrays(types, regions[0])
        check_axes(self.name, "axes", axes, arrays[0].ndim)
        return [x.with_shape(without(x.shape, axes)) for x in arrays]

    def model(self, region: Tape, *operands: Value, axes: Axes) -> Values:
        arrays, starts = cut(operands, len(operands) // 2)
        shape, ones = arrays[0].shape, (1,) * arrays[0].ndim
        if 0 in shape:
            return [broadcast(x, without(shape, axes), range(x.ndim)) for x in starts]
        window = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
        folded = _fold(region, arrays, starts, ((0, 0, 0),) * len(shape), window, ones, ones)
        return [reshape(x, without(shape, axes)) for x in folded]

    def with_batch(self, **params: Any) -> dict[str, Any]:
        return {"axes": shifted(params["axes"])}


def _fold(
    region: Tape,
    arrays: Values,
    starts: Values,
    padding: Padding,
    window: Shape,
    strides: Shape,
    dilation: Shape,
) -> Values:
    """Each start is a scalar, or has one for each place along the first axes."""

    def combine(earlier: Values, later: Values) -> Values:
        return on_elements(region, (), [*earlier, *later])

    if math.prod(window) > _IN_TURN:
        return fold_padded_windows(combine, arrays, starts, padding, window, strides, dilation)
    there = Literal(arrays[0].type.with_dtype(BOOL), True)
    padded = [
        bind("pad", x, Literal(x.type.with_shape(()), x is not there), padding=padding)
        for x in (*arrays, there)
    ]
    counts = window_counts(padded[0].shape, window, strides, dilation)
    totals: Values = [broadcast(x, counts, range(x.ndim)) for x in starts]
    for offset in np.ndindex(window) if all(counts) else ():
        first = tuple(int(i) * apart for i, apart in zip(offset, dilation, strict=True))
        stops = tuple(map(sum, zip(first, map(dilated, counts, strides), strict=True)))
        *later, is_there = (
            bind("slice", x, starts=first, stops=stops, strides=strides) for x in padded
        )
        pairs = zip(combine(totals, later), totals, strict=True)
        totals = [select(is_there, new, old) for new, old in pairs]
    return totals


@primitive("scatter_by")
class ScatterBy(Modelled):
    """The operands are arrays, the indices, and updates for each array. Otherwise as `scatter`."""

    def infer_types(
        self,
        types: Types,
        regions: tuple[Tape],
        *,
        unique: bool = False,
        window_dims: Axes = (),
        collapsed: Axes = (),
        index_map: Axes = (),
        operand_batch: Axes = (),
        index_batch: Axes = (),
    ) -> Types:
        arrays, indices, updates = cut(types, len(types) // 2, 1)
        for group in (arrays, updates):
            _check_alike(self.name, group)
        _check_region(self.name, regions[0], _scalars([*arrays, *updates]), _scalars(updates))
        _check_region(self.name, regions[0], _scalars(arrays) * 2, _scalars(arrays))
        axes = Windows(window_dims, collapsed, index_map, operand_batch, index_batch)._asdict()
        first = [arrays[0], *indices, updates[0]]
        PRIMITIVES["scatter"].infer_types(first, (), update="set", **axes)
        return arrays

    def model(self, region: Tape, *operands: Value, unique: bool, **axes: Axes) -> Values:
        arrays, (indices,), updates = cut(operands, len(operands) // 2, 1)
        places = Places(arrays[0].type, indices, updates[0].type, Windows(**axes), unique)
        if unique:
            combined = on_elements(region, (), [*map(places.read, arrays), *updates])
            return [places.write("set", *pair) for pair in zip(arrays, combined, strict=True)]
        return _one_at_a_time(region, places, arrays, updates)

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        count, params = len(op.results), dict(op.params)
        wanted = [has or position == count for position, has in enumerate(batched)]
        windows = Windows(*(params[name] for name in Windows._fields))
        params.update(windows.with_batch(True, batched[count])._asdict())
        operands = all_batched(operands, tuple(wanted), size)
        return bind_all(self.name, operands, op.regions, **params), (True,) * count

    def count_flops(self, op: Op) -> int:
        return op.operands[-1].type.size * total_flops(op.regions[0])


def _one_at_a_time(region: Tape, places: Places, arrays: Values, updates: Values) -> Values:
    """A loop over the elements of the updates, window after window."""
    size, length, windows = places.operand.size, places.updates.size, places.windows
    numbers = reshape(iota((size,), 0, counter_dtype(size)), places.operand.shape)
    order = (*windows.index_dims(places.updates.ndim), *windows.window_dims)
    rows = [
        reshape(transpose(x, order), [length])
        for x in (places.read(numbers), places.kept(), *updates)
    ]
    flat = [reshape(x, [size]) for x in arrays]

    def step(*values: Value) -> Values:
        held, (place, is_kept), given = cut(values, len(flat), 2)
        old = [reshape(bind("dynamic_slice", x, place, sizes=(1,)), ()) for x in held]
        new = current().replay(region, [*old, *given])
        return [
            bind("dynamic_update_slice", x, reshape(select(is_kept, after, before), [1]), place)
            for x, after, before in zip(held, new, old, strict=True)
        ]

    types = [*(x.type for x in flat), *_scalars([x.type for x in rows])]
    body = build("update", types, step, current().source)
    results = bind_all("scan", [*flat, *rows], (body,), length=length, shared=0, carried=len(flat))
    return [reshape(x, places.operand.shape) for x in results]


@primitive("sort_by")
class SortBy(Primitive):
    """Stable. The region takes two elements of each array, and says if the first precedes."""

    def infer_types(self, types: Types, regions: tuple[Tape], *, axis: int) -> Types:
        _check_alike(self.name, types)
        check_axes(self.name, "axis", (axis,), types[0].ndim)
        pairs = [x for x in _scalars(types) for _ in range(2)]
        _check_region(self.name, regions[0], pairs, [ArrayType((), BOOL)])
        return types

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[Tape], *, axis: int
    ) -> Sequence[NDArray]:
        """A merge sort of all rows at once. Each element searches the other run for its place."""
        rows = [np.moveaxis(x, axis, -1) for x in arrays]
        shape = rows[0].shape
        types = [ArrayType(shape, x.dtype) for x in rows for _ in range(2)]
        comparison = build("precedes", types, lambda *xs: on_elements(regions[0], (), xs))
        own = np.broadcast_to(np.arange(shape[-1]), shape)
        for level in range(max(shape[-1] - 1, 0).bit_length()):
            width = 1 << level
            is_left, other = own & width == 0, (own ^ width) >> level << level
            passed = np.zeros(shape, int)
            for bit in reversed(range(level + 1)):
                trial = passed + (1 << bit)
                last = np.minimum(other + trial, shape[-1]) - 1
                pairs = np.where(is_left, last, own), np.where(is_left, own, last)
                elements = [np.take_along_axis(x, i, -1) for x in rows for i in pairs]
                (precedes,) = run(comparison, elements)
                exists = (trial <= width) & (other + trial <= shape[-1])
                passed = np.where(exists & (precedes == is_left), trial, passed)
            order = np.argsort((own & ~width) + passed, stable=True)
            rows = [np.take_along_axis(x, order, -1) for x in rows]
        return [np.moveaxis(x, -1, axis) for x in rows]

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        (region,), axis = op.regions, op.params["axis"]
        places = places_along(primals[0], axis)
        ignored = [Value(places.type.with_shape(())) for _ in range(2)]
        region = Tape(region.name, [*region.inputs, *ignored], region.ops, region.outputs)
        *results, order = bind_all(self.name, [*primals, places], (region,), axis=axis)
        return results, [through(lambda d: take_along(d, order, axis), dx) for dx in tangents]

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        arrays, axis = all_batched(operands, batched, size), op.params["axis"] + 1
        return bind_all(self.name, arrays, op.regions, axis=axis), (True,) * len(arrays)

    def count_flops(self, op: Op) -> int:
        x = op.operands[0]
        return x.type.size * x.shape[op.params["axis"]].bit_length() * total_flops(op.regions[0])
