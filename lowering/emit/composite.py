"""A composite: a call that carries a name and attributes."""

from typing import Any

import numpy as np

from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from lowering.emit.regions import call_of
from lowering.emit.syntax import commas, dense, element_type, number, string, tensor
from txpr.tape import Op
from txpr.types import ArrayType, DType, Shape


def _attribute(value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int():
            return f"{value} : i64"
        case float():
            return f"{number(np.array(float(value)))} : f64"
        case str():
            return string(value)
        case tuple():
            return f"[{commas(map(_attribute, value))}]"
        case np.ndarray():
            return f"{dense(value)} : {tensor(ArrayType(value.shape, value.dtype))}"
        case np.dtype():
            return element_type(value)
    return "unit"


@lowering_rule("composite")
def _composite(
    emitter: Emitter,
    op: Op,
    *operands: Ssa,
    label: str,
    version: int,
    attributes: tuple[tuple[str, object], ...],
    tensors: tuple[tuple[str, DType, Shape, tuple[float, ...]], ...],
) -> list[Ssa]:
    arrays = [(key, np.array(items, dtype).reshape(shape)) for key, dtype, shape, items in tensors]
    entries = commas(f"{string(key)} = {_attribute(x)}" for key, x in (*attributes, *arrays))

    def operation(function: str, arguments: str) -> str:
        fields = [f"composite_attributes = {{{entries}}}"] if entries else []
        fields += [
            f"decomposition = {function}",
            *([f"version = {version} : i32"] if version else []),
        ]
        return f"stablehlo.composite {string(label)} {arguments} {{{commas(fields)}}}"

    return call_of(emitter, op.body, operands, operation)
