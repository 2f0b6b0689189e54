"""Constants, and operations that move elements to fixed positions.

The `dynamic_` operations are read too where their results have static shapes.
"""

import re

import numpy as np
from jaxlib.mlir import ir

from lowering.importer.attributes import as_tuples, fixed, from_elements, from_text, texts
from lowering.importer.reader import Operation, import_rule, known
from txpr import compose
from txpr.builder import bind
from txpr.errors import ArgumentError
from txpr.primitive import Values
from txpr.types import dilated
from txpr.values import Fixed, Literal, Value

# The bytes of a resource follow four that give their alignment.
_RESOURCE = re.compile(r'^\s*("[^"]*"|[^\s:]+): "0x[0-9A-F]{8}([0-9A-F]*)"', re.MULTILINE)


@import_rule("constant")
@import_rule("constant", dialect="chlo")
@import_rule("constant", dialect="sdy")
@import_rule("constant", dialect="arith")
def _constant(op: Operation) -> Fixed:
    value = texts(op.attributes)["value"] if op.type.kind == "c" else op.attributes["value"]
    if isinstance(value, ir.DenseElementsAttr):
        return fixed(value)
    if str(value).startswith("dense<"):
        return from_text(op.type, value)
    notes, name = op.reader.notes, re.match(r"dense_resource<(.*)> :", str(value))
    if "resources" not in notes:  # which the bindings give out only as text
        text = op.reader.module.operation.get_asm()
        notes["resources"] = dict(_RESOURCE.findall(text.rpartition("\n{-#")[2]))
    contents = bytes.fromhex(notes["resources"].get(name and name[1], ""))
    if len(contents) != op.type.nbytes:
        raise ArgumentError(
            f"the module does not hold the elements of {value!s:.80}.\n"
            "Export it without eliding large constants."
        )
    return from_elements(op.type, np.frombuffer(contents, op.type.dtype))


@import_rule("iota", "dynamic_iota")
def _iota(op: Operation, *shape: Value) -> Value:
    return compose.iota(op.type.shape, op["iota_dimension"], op.type.dtype)


@import_rule("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast_in_dim(op: Operation, x: Value, *shape: Value) -> Value:
    return compose.broadcast(x, op.type.shape, op["broadcast_dimensions"])


@import_rule("broadcast")
def _broadcast(op: Operation, x: Value) -> Value:
    return compose.broadcast(x, op.type.shape, range(op.type.ndim - x.ndim, op.type.ndim))


@import_rule("reshape", "dynamic_reshape")
def _reshape(op: Operation, x: Value, *shape: Value) -> Value:
    return compose.reshape(x, op.type.shape)


@import_rule("transpose")
def _transpose(op: Operation, x: Value) -> Value:
    return compose.transpose(x, op["permutation"])


@import_rule("reverse")
def _reverse(op: Operation, x: Value) -> Value:
    return bind("rev", x, axes=op["dimensions"])


@import_rule("concatenate")
def _concatenate(op: Operation, *parts: Value) -> Value:
    return compose.concatenate(parts, op["dimension"])


@import_rule("slice")
def _slice(op: Operation, x: Value) -> Value:
    starts, stops = op["start_indices"], op["limit_indices"]
    return bind("slice", x, starts=starts, stops=stops, strides=op["strides"])


@import_rule("real_dynamic_slice")
def _real_dynamic_slice(op: Operation, x: Value, starts: Value, _: Value, steps: Value) -> Value:
    strides = as_tuples(known(steps, "the strides"))
    sizes = tuple(map(dilated, op.type.shape, strides))
    corner = [compose.reshape(compose.slice_axis(starts, i, i + 1, 0), ()) for i in range(x.ndim)]
    window = bind("dynamic_slice", x, *corner, sizes=sizes)
    return bind("slice", window, starts=(0,) * x.ndim, stops=sizes, strides=strides)


@import_rule("pad")
def _pad(op: Operation, x: Value, filler: Value) -> Value:
    sides = op["edge_padding_low"], op["edge_padding_high"], op["interior_padding"]
    return bind("pad", x, filler, padding=tuple(zip(*sides, strict=True)))


@import_rule("dynamic_pad")
def _dynamic_pad(op: Operation, x: Value, filler: Value, *amounts: Value) -> Value:
    sides = (as_tuples(known(amount, "the padding")) for amount in amounts)
    return bind("pad", x, filler, padding=tuple(zip(*sides, strict=True)))


@import_rule("get_dimension_size")
def _size(op: Operation, x: Value) -> Value:
    return Literal(op.type, x.shape[op["dimension"]])


@import_rule("tuple", "create_token", "after_all", "async_done")
def _regrouped(op: Operation, *operands: Value) -> Values:
    return operands


@import_rule("get_tuple_element")
def _element(op: Operation, *elements: Value) -> Values:
    whole = op.mlir.operands[0].type
    start = sum(len(op.reader.arrays_in(whole.get_type(i))) for i in range(op["index"]))
    return elements[start : start + len(op.types)]


@import_rule("optimization_barrier")
def _barrier(op: Operation, *operands: Value) -> Values:
    return [bind("barrier", x) for x in operands]
