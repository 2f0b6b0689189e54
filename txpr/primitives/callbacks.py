"""Calls of Python functions on NumPy arrays."""

from collections.abc import Sequence
from typing import Any

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, new_axes
from txpr.host import resolve
from txpr.primitive import Types, Values, declared_types, primitive
from txpr.primitives.effects import Report
from txpr.primitives.foreign import Foreign, VmapMethod
from txpr.primitives.padded_callbacks import call_unpadded
from txpr.tape import Op
from txpr.types import DType, NDArray, Shape


@primitive("debug_callback")
class DebugCallback(Report):
    def infer_types(self, types: Types, regions: tuple[()], *, function: str) -> Types:
        return ()

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], *, function: str
    ) -> Sequence[NDArray]:
        return resolve(function)((), *arrays)


@primitive("pure_callback", "io_callback")
class Callback(Foreign):
    """Call a Python function, which is told the types that it must return, and checks them."""

    is_on_host = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.has_effect = name == "io_callback"

    def infer_types(
        self,
        types: Types,
        regions: tuple[()],
        *,
        function: str,
        shapes: tuple[Shape, ...],
        dtypes: tuple[DType, ...],
        vmap_method: VmapMethod = "sequential",
    ) -> Types:
        return declared_types(self.name, shapes, dtypes)

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], **params: Any
    ) -> Sequence[NDArray]:
        types = declared_types(self.name, params["shapes"], params["dtypes"])
        return resolve(params["function"])(types, *arrays)

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        return [new_axes(x.shape) for x in op.results]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        return call_unpadded(op, operands, results, padder)
