"""Sorting by a comparator."""

from collections.abc import Sequence

import numpy as np

from txpr.builder import bind_all, build
from txpr.compose import all_batched
from txpr.cost import total_flops
from txpr.interpret import run
from txpr.primitive import Primitive, Types, Values, primitive
from txpr.primitives.by_region.model import check_alike, check_region, scalars
from txpr.primitives.checks import check_axes
from txpr.primitives.sliding import (
    on_elements,
)
from txpr.primitives.sort import indices_along, take_along
from txpr.tangents import Tangent, through
from txpr.tape import Op, Tape
from txpr.types import BOOL, ArrayType, Flags, NDArray
from txpr.values import Value


@primitive("sort_by")
class SortBy(Primitive):
    """Stable. The region takes two elements of each array, and says if the first precedes."""

    def infer_types(self, types: Types, regions: tuple[Tape], *, axis: int) -> Types:
        check_alike(self.name, types)
        check_axes(self.name, "axis", (axis,), types[0].ndim)
        pairs = [x for x in scalars(types) for _ in range(2)]
        check_region(self.name, regions[0], pairs, [ArrayType((), BOOL)])
        return types

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[Tape], *, axis: int
    ) -> Sequence[NDArray]:
        """A merge sort of all rows at once. Each element searches the other run for its rank."""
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
        region, axis = op.body, op.params["axis"]
        indices = indices_along(primals[0], axis)
        ignored = [Value(indices.type.with_shape(())) for _ in range(2)]
        region = Tape(region.name, [*region.inputs, *ignored], region.ops, region.outputs)
        *results, order = bind_all(self.name, [*primals, indices], (region,), axis=axis)
        return results, [through(lambda d: take_along(d, order, axis), dx) for dx in tangents]

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        arrays, axis = all_batched(operands, batched, size), op.params["axis"] + 1
        return bind_all(self.name, arrays, op.regions, axis=axis), (True,) * len(arrays)

    def count_flops(self, op: Op) -> int:
        x = op.operands[0]
        return x.type.size * x.shape[op.params["axis"]].bit_length() * total_flops(op.body)
