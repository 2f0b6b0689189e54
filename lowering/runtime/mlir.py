"""Reading StableHLO. MLIR's bindings load on first use, as they add a third to plax's start."""

from typing import Any


def parse(text: str) -> Any:
    """The module that `text` spells. Raises ValueError."""
    from jaxlib.mlir import ir
    from jaxlib.mlir._mlir_libs import _jax_mlir_ext
    from jaxlib.mlir.dialects import chlo, sdy, stablehlo

    context, registry = ir.Context(), ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    for dialect in (stablehlo, chlo, sdy):
        dialect.register_dialect(context)
    try:
        return ir.Module.parse(text, context)
    except ir.MLIRError as error:
        raise ValueError(str(error)) from None


def functions_of(text: str) -> dict[str, tuple[str, list[str], list[str]]]:
    """The text, the argument types and the result types of each function, by name."""
    functions = {}
    for op in parse(text).body.operations:
        if op.operation.name == "func.func":
            type = op.attributes["function_type"].value
            spelled = list(map(str, type.inputs)), list(map(str, type.results))
            functions[op.attributes["sym_name"].value] = str(op), *spelled
    return functions
