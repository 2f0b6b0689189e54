"""What the primitives that apply a region to scalars have in common.

XLA runs the region as it is. The interpreter and the JVP use an equivalent in other primitives, the
model.
"""

import abc
import functools
from collections.abc import Sequence
from typing import Any

from txpr.builder import build
from txpr.cost import total_flops
from txpr.errors import ShapeError
from txpr.interpret import run
from txpr.passes.jvp import push_forward
from txpr.primitive import Primitive, Types, Values
from txpr.primitives.checks import check_same_shape
from txpr.primitives.regions.call import check_takes
from txpr.tangents import Tangent
from txpr.tape import Op, Tape
from txpr.types import ArrayType, NDArray, describe


def scalars(types: Types) -> list[ArrayType]:
    return [type.with_shape(()) for type in types]


def check_region(name: str, region: Tape, takes: Types, gives: Types) -> None:
    check_takes(name, region, takes)
    if [x.plain for x in region.output_types] != list(gives):
        raise ShapeError(
            f"{name}: {region.name} must give {describe(gives)}, "
            f"got {describe(region.output_types)}."
        )


def check_alike(name: str, types: Types) -> None:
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
        model = self._tape([x.type for x in primals], op.body, op.params, op.source)
        return push_forward(model, primals, tangents)

    def count_flops(self, op: Op) -> int:
        return op.operands[0].type.size * total_flops(op.body)
