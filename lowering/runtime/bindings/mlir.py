"""Reading StableHLO. MLIR's bindings load on first use, as they add a third to plax's start."""

import contextlib
from collections.abc import Iterator
from typing import Any

from lowering.runtime.bindings.versions import core

# Readers of earlier versions take no other dialect beside StableHLO's.
_FIRST_WITH_SHARDY = "1.11.0"


def new_context() -> Any:
    """An MLIR context that knows every dialect that a StableHLO program may use."""
    from jaxlib.mlir import ir
    from jaxlib.mlir._mlir_libs import _jax_mlir_ext
    from jaxlib.mlir.dialects import chlo, sdy, stablehlo

    context, registry = ir.Context(), ir.DialectRegistry()
    context.enable_multithreading(False)
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    for dialect in (stablehlo, chlo, sdy):
        dialect.register_dialect(context)
    return context


def parse(text: str) -> Any:
    """MLIR's module for `text`. Raises ValueError."""
    from jaxlib.mlir import ir

    try:
        return ir.Module.parse(text, new_context())
    except ir.MLIRError as error:
        raise ValueError(str(error)) from None


def as_hlo(text: str) -> Any:
    """jaxlib's `XlaComputation` for the StableHLO in `text`, not yet optimised."""
    return core.mlir.mlir_module_to_xla_computation(text, use_tuple_args=False)


def hlo_text(text: str, is_located: bool) -> str:
    """The StableHLO in `text` as HLO, with or without the names that locate its operations."""
    from jaxlib import _hlo

    style = _hlo.HloPrintOptions.short_parsable()
    style.print_large_constants, style.print_metadata = True, is_located
    return str(as_hlo(text).get_hlo_module().to_string(style))


def as_version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")))


def stablehlo_versions() -> tuple[str, str]:
    """The oldest and the newest version of a portable artifact that this jaxlib knows."""
    from jaxlib.mlir.dialects import stablehlo

    return stablehlo.get_minimum_version(), stablehlo.get_current_version()


@contextlib.contextmanager
def _explained(context: Any) -> Iterator[None]:
    """Raise a failure as a ValueError with what MLIR said, which it would otherwise print."""
    said: list[str] = []

    def note(diagnostic: Any) -> bool:
        with contextlib.suppress(RuntimeError):  # if it quotes bytes that are not UTF-8
            said.append(str(diagnostic.message))
        return True

    with context.attach_diagnostic_handler(note):
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise ValueError(said[0] if said else str(error)) from None


def read_bytecode(bytecode: bytes) -> bytes:
    """The text of plain bytecode or of a portable artifact. Raises ValueError.

    Damaged input may end the process instead, so only the worker in `bytecode.py` calls this.
    """
    with _explained(context := new_context()):
        module = core.mlir.deserialize_portable_artifact(bytecode, context).operation
        return bytes(
            module.get_asm(binary=True, enable_debug_info=True, print_generic_op_form=True)
        )


def serialize(text: str, version: str) -> bytes:
    """A portable artifact, in which only Shardy's dialect stays as it is. Raises ValueError."""
    module = parse(text)
    may_mix = as_version(version) >= as_version(_FIRST_WITH_SHARDY)
    if not may_mix and any(op.operation.name == "sdy.mesh" for op in module.body.operations):
        raise ValueError(f"a program on a mesh needs {_FIRST_WITH_SHARDY}.")
    with _explained(module.context):
        return bytes(core.mlir.serialize_portable_artifact(module, version, may_mix))


def functions_of(text: str) -> dict[str, tuple[str, list[str], list[str]]]:
    """The text, the argument types and the result types of each function, by name."""
    functions = {}
    for op in parse(text).body.operations:
        if op.operation.name == "func.func":
            type = op.attributes["function_type"].value
            signature = list(map(str, type.inputs)), list(map(str, type.results))
            functions[op.attributes["sym_name"].value] = str(op), *signature
    return functions
