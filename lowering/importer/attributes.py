"""MLIR's types and attributes as ours."""

import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from lowering.emit.syntax import element_type
from txpr.errors import DTypeError, ShapeError
from txpr.types import DTYPES, GENERATORS, KINDS, ArrayType, NDArray, accumulator, real_dtype
from txpr.values import Constant, Fixed, Literal

_DTYPES = {element_type(dtype): dtype for dtype in DTYPES.values() if dtype not in GENERATORS}
_DTYPES["index"] = DTYPES["i64"]
_ENUMERATED = re.compile(r"#\w+<\w+ (\w+)>")
_NUMBER = re.compile(r"[^\s\[\](),]+")
_WRAPPERS = (ir.BoolAttr, ir.IntegerAttr, ir.FloatAttr, ir.StringAttr, ir.FlatSymbolRefAttr)


def arrays_in(type: Any) -> tuple[ArrayType, ...]:
    """The arrays that a value of an MLIR type holds: one, those of a tuple, or none in a token."""
    if isinstance(type, ir.TupleType):
        return sum((arrays_in(type.get_type(i)) for i in range(type.num_types)), ())
    if isinstance(type, ir.ShapedType):
        return (_array_type(type),)
    text = str(type)
    if text == "!stablehlo.token":
        return ()
    if future := re.fullmatch(r"!stablehlo\.future(<.*>)", text):
        return arrays_in(ir.Type.parse(f"tuple{future[1]}", type.context))
    raise DTypeError(f"the type {text} is not a tensor, a tuple or a token.")


def _array_type(type: Any) -> ArrayType:
    if not type.has_static_shape:
        raise ShapeError(
            f"{type} has a dynamic shape, and a tape's shapes are static.\n"
            "Export the program for the sizes that you will use."
        )
    element = str(type.element_type)
    if element.startswith("!quant."):
        raise DTypeError(quantised(type))
    if element not in _DTYPES:
        raise DTypeError(f"plax has no dtype for the elements of {type}.")
    return ArrayType(tuple(type.shape), _DTYPES[element])


def quantised(type: object) -> str:
    """The message that refuses a quantised type."""
    return (
        f"{type} is a quantised (quantized) type, which plax does not have.\n"
        "Export the program in floating point, or with integers and explicit scales."
    )


def plain(attribute: Any) -> Any:
    """A number, a string, a tuple or a dict where that says it all; otherwise the attribute."""
    if isinstance(attribute, _WRAPPERS):
        return attribute.value
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
        return tuple(attribute)
    if isinstance(attribute, ir.ArrayAttr):
        return tuple(map(plain, attribute))
    if isinstance(attribute, ir.DictAttr):
        entries = map(attribute.__getitem__, range(len(attribute)))
        return {entry.name: plain(entry.attr) for entry in entries}
    if isinstance(attribute, ir.DenseElementsAttr):
        return as_tuples(fixed(attribute).to_numpy())
    enumerated = _ENUMERATED.fullmatch(str(attribute))
    return enumerated[1] if enumerated else attribute


def as_tuples(array: NDArray) -> Any:
    return tuple(map(as_tuples, array)) if array.ndim else array.item()


def fixed(dense: Any) -> Fixed:
    """The value of a `dense<...>` attribute."""
    type = _array_type(dense.type)
    # The buffer protocol has no letter for most narrow floats.
    if not type.size or dense.is_splat or accumulator(type.dtype) != type.dtype:
        return from_text(type, str(dense))
    return from_elements(type, np.array(dense).view(type.dtype))


def texts(attributes: Any) -> dict[str, str]:
    """The text of each attribute, even of complex elements, which the bindings cannot give."""
    entries = map(attributes.__getitem__, range(len(attributes)))
    return {x.name: repr(x)[len(f"NamedAttribute({x.name}=") : -1] for x in entries}


def from_elements(type: ArrayType, elements: NDArray) -> Fixed:
    if elements.size == 1:
        return Literal(type, elements.reshape(()))
    elements = elements.reshape(type.shape)
    elements.flags.writeable = False
    return Constant(type, elements)


def from_text(type: ArrayType, text: str) -> Fixed:
    """The value of a `dense<...>` attribute from its text.

    MLIR prints many elements as their bytes, and few as numbers that round back to them.
    """
    if type.size == 0:
        return Literal(type, 0)
    body, dtype = text[len("dense<") : text.index(">")], type.dtype
    if body.startswith('"0x'):
        return from_elements(type, np.frombuffer(bytes.fromhex(body[3:-1]), dtype))
    part = real_dtype(dtype)

    def number(word: str) -> NDArray:
        if word.startswith("0x"):  # a float's bits
            return np.array(int(word, 16), f"u{part.itemsize}").view(part)
        if KINDS[part] in "biu":
            return np.array(word == "true" if part.kind == "b" else int(word), part)
        return np.array(float(word)).astype(part)

    return from_elements(type, np.stack(list(map(number, _NUMBER.findall(body)))).view(dtype))
