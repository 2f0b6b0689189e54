"""A call of a native kernel that is registered with XLA."""

from collections.abc import Sequence
from typing import Any

from txpr.compose import all_batched
from txpr.errors import ArgumentError
from txpr.primitive import Types, Values, declared_types, primitive
from txpr.primitives.foreign import Foreign, VmapMethod
from txpr.tape import Op
from txpr.types import Axes, DType, Flags, NDArray, Shape


@primitive("custom_call", "custom_call_effect")
class CustomCall(Foreign):
    """`attributes` is the kernel's configuration, as MLIR writes a dictionary's entries.

    A kernel with an `api_version` under 4 gets it as one string. The `layouts`, if there are any,
    are those of the operands and then the results. Each orders an array's last axes from major to
    minor, so that it still holds behind a batch axis. `aliases` pairs an operand with the result
    that takes its memory.
    """

    has_numpy_rule = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.has_effect = name.endswith("_effect")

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
        api_version: int = 4,
        layouts: tuple[Axes, ...] = (),
        aliases: tuple[tuple[int, int], ...] = (),
    ) -> Types:
        results = declared_types(self.name, shapes, dtypes)
        _check_layouts(function, layouts, (*types, *results))
        _check_aliases(function, aliases, types, results, layouts)
        return results

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        """An operand whose memory a result takes must have the whole batch."""
        if op.params["vmap_method"] == "expand_dims" and (aliases := op.params.get("aliases")):
            operands, whole = list(operands), list(batched)
            for i, _ in aliases:
                (operands[i],), whole[i] = all_batched([operands[i]], (batched[i],), size), True
            batched = tuple(whole)
        return super().batch_op(op, operands, batched, size)

    def evaluate(
        self, arrays: Sequence[NDArray], regions: tuple[()], **params: Any
    ) -> Sequence[NDArray]:
        raise ArgumentError(
            f"{self.name}: only XLA can run the native kernel {params['function']}.\n"
            "Compile the program, or make the kernel a plax.extend.Primitive with a NumPy rule."
        )


def _check_layouts(function: str, layouts: Sequence[Axes], types: Types) -> None:
    if layouts and len(layouts) != len(types):
        raise ArgumentError(f"{function}: has {len(types)} arrays, but {len(layouts)} layouts.")
    for layout, type in zip(layouts, types, strict=False):
        if sorted(layout) != list(range(len(layout))) or len(layout) > type.ndim:
            raise ArgumentError(f"{function}: {layout} is not an order of the axes of {type}.")


def _check_aliases(
    function: str,
    aliases: Sequence[tuple[int, int]],
    operands: Types,
    results: Types,
    layouts: Sequence[Axes],
) -> None:
    for i, j in aliases:
        subject = f"{function}: result {j} cannot take the memory of operand {i}"
        if not (0 <= i < len(operands) and 0 <= j < len(results)):
            raise ArgumentError(
                f"{subject}, of {len(operands)} operands and {len(results)} results."
            )
        if operands[i] is not results[j]:
            raise ArgumentError(f"{subject}, as they are {results[j]} and {operands[i]}.")
        if layouts and layouts[i] != layouts[len(operands) + j]:
            raise ArgumentError(f"{subject}, as their layouts differ.")
    if any(len(set(side)) < len(side) for side in zip(*aliases, strict=True)):
        raise ArgumentError(f"{function}: an array is in two of the aliases {list(aliases)}.")


@primitive("verbatim", "verbatim_effect")
class Verbatim(CustomCall):
    """An imported `operation` with all its `attributes`, which goes back to XLA as it came."""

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
