"""Sorting, and taking the largest."""

import functools
import math

from lowering.importer.elementwise import total_order
from lowering.importer.forms import computes
from lowering.importer.reader import Operation, import_rule
from txpr.builder import bind, bind_all
from txpr.compose import convert, select
from txpr.primitive import Values
from txpr.primitives.sort import take_along
from txpr.tape import Tape
from txpr.types import I32
from txpr.values import Value


def _ranks(key: Value) -> list[Value]:
    """What JAX compares of a key. It makes all zeros alike, and all NaNs, as our `sort` does."""
    parts = [bind("real", key), bind("imag", key)] if key.type.kind == "c" else [key]
    if key.type.is_inexact:
        parts = [select(x.differs(x), math.nan, select(x.equals(0), 0, x)) for x in parts]
    return list(map(total_order, parts))


def _precedes(keys: int, *scalars: Value) -> Values:
    these, those = ([x for key in scalars[side::2][:keys] for x in _ranks(key)] for side in (0, 1))
    precedes = these[-1] < those[-1]
    for this, that in zip(these[-2::-1], those[-2::-1], strict=True):
        precedes = (this < that) | (this.equals(that) & precedes)
    return [precedes]


def sort(comparator: Tape, operands: Values, axis: int) -> Values:
    used = {x for op in comparator.ops for x in op.operands}
    keys = sum(x in used for x in comparator.inputs[::2])
    if keys and computes(comparator, functools.partial(_precedes, keys)):
        return bind_all("sort", operands, axis=axis, keys=keys)
    return bind_all("sort_by", operands, (comparator,), axis=axis)


@import_rule("sort")
def _sort(op: Operation, *operands: Value) -> Values:
    return sort(op.scalar_function(), operands, op.get("dimension", -1) % op.type.ndim)


@import_rule("top_k", dialect="chlo")
def top_k(op: Operation, x: Value) -> Values:
    """XLA's top k, by the total order, in which a NaN with a minus sign is the least of all."""
    ranks = total_order(x)
    if x.type.kind == "f" and ranks.dtype.itemsize < I32.itemsize:
        ranks = convert(ranks, I32)
    _, indices = bind_all("top_k", [ranks], k=op.type.shape[-1], largest=True)
    return take_along(x, indices, x.ndim - 1), convert(indices, op.types[1].dtype)
