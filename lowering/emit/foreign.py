"""Code that users supply: native kernels, and StableHLO text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowering.emit.emitter import Emitter, Ssa, lowering_rule, types_of
from lowering.emit.syntax import commas, dense, element_type, number, row_major, string, tensor
from lowering.runtime.bindings.lapack import load_lapack
from lowering.runtime.bindings.mlir import functions_of
from txpr.errors import ArgumentError
from txpr.tape import Op
from txpr.types import KINDS, REAL, ArrayType


def attributes_text(values: Mapping[str, Any]) -> str:
    """A kernel's attributes. Each keeps its NumPy dtype; Python's numbers have 64 bits."""

    def as_attribute(name: str, value: Any) -> str:
        if isinstance(value, str | bool | np.bool_):
            return string(value) if isinstance(value, str) else str(value).lower()
        if isinstance(value, Mapping):
            return f"{{{attributes_text(value)}}}"
        array = np.asarray(value)
        if KINDS.get(array.dtype, "O") not in REAL or array.ndim > 1:
            raise ArgumentError(
                f"the attribute {name} must be a string, a bool, a real number, a vector of those "
                f"numbers or a dict, got {value!r:.60}."
            )
        if array.ndim:
            return f"{dense(array)} : {tensor(ArrayType(array.shape, array.dtype))}"
        return f"{number(array)} : {element_type(array.dtype)}"

    return commas(f"{string(name)} = {as_attribute(name, x)}" for name, x in sorted(values.items()))


@lowering_rule("custom_call")
def _custom_call(
    emitter: Emitter, op: Op, *operands: Ssa, function: str, attributes: str, **params: Any
) -> list[Ssa]:
    types = [x.type for x in op.results]
    return emitter.define_all(
        f"stablehlo.custom_call @{string(function)}({commas(operands)}) "
        f"{{api_version = 4 : i32, backend_config = {{{attributes}}}, "
        f"operand_layouts = {row_major([x.type for x in operands])}, "
        f"result_layouts = {row_major(types)}}} "
        f": ({types_of(operands)}) -> ({commas(map(tensor, types))})",
        types,
    )


@lowering_rule("verbatim", "verbatim_effect")
def _verbatim(
    emitter: Emitter, op: Op, *operands: Ssa, operation: str, attributes: str, **params: Any
) -> list[Ssa]:
    if params["function"].startswith("lapack_"):
        load_lapack()
    types = [x.type for x in op.results]
    return emitter.define_all(
        f"{string(operation)}({commas(operands)}) {{{attributes}}} "
        f": ({types_of(operands)}) -> ({commas(map(tensor, types))})",
        types,
    )


def call_text(emitter: Emitter, op: Op, operands: Sequence[Ssa], text: str) -> list[Ssa]:
    """Call the function `@main` of `text`, which must have the types of `op`."""
    types = [x.type for x in op.results]
    wanted = [tensor(x.type) for x in operands], list(map(tensor, types))
    try:
        functions = functions_of(text)
    except ValueError as error:
        raise ArgumentError(f"{op.name}: its StableHLO is not valid: {error}") from None
    signature = f"({commas(wanted[0])}) -> ({commas(wanted[1])})"
    if "main" not in functions or functions["main"][1:] != wanted:
        raise ArgumentError(
            f"{op.name}: its StableHLO must have a function @main of type {signature}."
        )
    prefix = f"@function{len(emitter.unit.functions)}_"
    symbols = re.compile(f"@({'|'.join(map(re.escape, functions))})(?![\\w$.])")
    for body, *_ in functions.values():
        private = re.sub(r"func\.func (public |private )?", "func.func private ", body, count=1)
        emitter.unit.functions.append(symbols.sub(rf"{prefix}\1", private))
    return emitter.define_all(f"func.call {prefix}main({commas(operands)}) : {signature}", types)
