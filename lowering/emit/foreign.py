"""Code that users supply: native kernels, and StableHLO text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowering.emit.emitter import Emitter, Ssa, lowering_rule, types_of
from lowering.emit.syntax import (
    commas,
    dense,
    element_type,
    layout,
    number,
    output_aliases,
    row_major,
    string,
    tensor,
)
from lowering.runtime.bindings.lapack import load_lapack
from lowering.runtime.bindings.mlir import functions_of
from txpr.errors import ArgumentError
from txpr.tape import Op
from txpr.types import KINDS, REAL, ArrayType, Axes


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


def _layouts(types: Sequence[ArrayType], orders: Sequence[Axes]) -> str:
    """The layout of each of `types`, given the order of its last axes, or row-major without any."""

    def of(type: ArrayType, order: Axes) -> str:
        leading = type.ndim - len(order)
        return layout([*range(leading), *(leading + axis for axis in order)][::-1])

    return f"[{commas(map(of, types, orders))}]" if orders else row_major(types)


@lowering_rule("custom_call", "custom_call_effect")
def _custom_call(
    emitter: Emitter,
    op: Op,
    *operands: Ssa,
    function: str,
    attributes: str,
    api_version: int,
    layouts: tuple[Axes, ...],
    aliases: tuple[tuple[int, int], ...],
    **params: Any,
) -> list[Ssa]:
    types, count = [x.type for x in op.results], len(operands)
    entries = [
        f"api_version = {api_version} : i32",
        f"backend_config = {f'{{{attributes}}}' if api_version >= 4 else string(attributes)}",
        f"operand_layouts = {_layouts([x.type for x in operands], layouts[:count])}",
        f"result_layouts = {_layouts(types, layouts[count:])}",
    ]
    if op.primitive.has_effect:
        entries.append("has_side_effect = true")
    if aliases:
        entries.append(output_aliases(aliases, len(types)))
    return emitter.define_all(
        f"stablehlo.custom_call @{string(function)}({commas(operands)}) {{{commas(entries)}}} "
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
