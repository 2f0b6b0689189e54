"""A call of a native kernel that is registered with XLA."""

from collections.abc import Sequence
from typing import Any

from txpr.errors import ArgumentError
from txpr.primitive import Types, declared_types, primitive
from txpr.primitives.foreign import Foreign, VmapMethod
from txpr.types import DType, NDArray, Shape


@primitive("custom_call")
class CustomCall(Foreign):
    """`attributes` is the kernel's configuration, as MLIR writes a dictionary's entries."""

    has_numpy_rule = False

    def infer_types(
        self,
        types: Types,
        regions: tuple[()],
        *,
        function: str,
        shapes: tuple[Shape, ...],
        dtypes: tuple[DType, ...],
        attributes: str = "",
        vmap_method: VmapMethod = "sequential",
    ) -> Types:
        return declared_types(self.name, shapes, dtypes)

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], **params: Any
    ) -> Sequence[NDArray]:
        raise ArgumentError(
            f"{self.name}: only XLA can run the native kernel {params['function']}.\n"
            "Compile the program, or make the kernel a plax.extend.Primitive with a NumPy rule."
        )


@primitive("verbatim", "verbatim_effect")
class Verbatim(CustomCall):
    """An imported `operation` with all its `attributes`, which goes back to XLA as it came."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.has_effect = name == "verbatim_effect"

    def infer_types(  # type: ignore[override]
        self,
        types: Types,
        regions: tuple[()],
        *,
        function: str,
        operation: str,
        attributes: str,
        shapes: tuple[Shape, ...],
        dtypes: tuple[DType, ...],
        vmap_method: VmapMethod = "sequential",
    ) -> Types:
        return declared_types(self.name, shapes, dtypes)
