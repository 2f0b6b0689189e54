"""Looking for NaN or an infinity in a value, and in the derivatives that pass through it."""

import math
import typing
from collections.abc import Sequence
from typing import Any

from txpr.builder import bind, bind_all
from txpr.compose import concatenate, reshape
from txpr.primitive import Caught, Cotangents, Operands, Values, primitive, sole
from txpr.primitives.casts import Identity
from txpr.primitives.regions.lanes import row
from txpr.tangents import Tangent
from txpr.tape import Op
from txpr.types import ArrayType, counter_dtype
from txpr.values import Value

Fault: typing.TypeAlias = typing.Literal["invalid", "infinite"]
# What an element with each fault is.
FOUND: dict[Fault, str] = {"invalid": "NaN", "infinite": "infinite"}


def check_all(
    ok: Value, format: str, beside: Sequence[Value], fault: str, by: str = "check"
) -> None:
    """Check every element of `ok`, `by` this primitive.

    Field 0 of `format` is the index of the first that fails. The others are the elements there of
    the arrays `beside`, which have its shape.
    """
    size = ok.type.size
    if size == 0:
        return
    flat = reshape(bind("stop_gradient", ok), [size])
    position = bind("argmin", flat, axis=0, dtype=counter_dtype(size))
    digits = [
        reshape(bind("rem", position / math.prod(ok.shape[axis + 1 :]), position * 0 + extent), [1])
        for axis, extent in enumerate(ok.shape)
    ]
    index = concatenate(digits, 0) if digits else position
    shown = [row(reshape(bind("stop_gradient", x), [size]), position) for x in beside]
    bind_all(by, [row(flat, position), index, *shown], format=format, fault=fault)


def at_index(x: Value) -> str:
    """The words for field 0 of `check_all`."""
    return " at index {0}" if x.ndim else ""


def is_infinite(x: Value) -> Value:
    """Whether each element, or either part of a complex one, is an infinity."""
    if x.type.kind == "c":
        return is_infinite(bind("real", x)) | is_infinite(bind("imag", x))
    return x.equals(x) & ~bind("is_finite", x)


def is_free_of(fault: Fault, x: Value) -> Value:
    """Whether each element is something other than what `fault` looks for."""
    return x.equals(x) if fault == "invalid" else ~is_infinite(x)


@primitive("watch")
class Watch(Identity):
    """The identity, on an operand or a result of the user's `operation`.

    It checks the tangent of a result and the cotangent of an operand, so that a `fault` is blamed
    on the operation whose derivative made it.
    """

    def infer(  # type: ignore[override]
        self,
        x: ArrayType,
        *,
        operation: str,
        side: typing.Literal["operand", "result"],
        fault: Fault = "invalid",
    ) -> ArrayType:
        return x

    def compute(self, x: Any, **params: Any) -> Any:
        return x

    def jvp(
        self, out: Value, x: Value, dx: Value, *, operation: str, side: str, fault: Fault
    ) -> Tangent:
        if side == "result":
            format = f"{operation}: in forward mode, the tangent of the result, {x.type.plain}, is "
            format += f"{FOUND[fault]}{at_index(x)}, where that is {{1}}."
            check_all(is_free_of(fault, dx), format, [x], fault)
        return bind(self.name, dx, operation=operation, side=side, fault=fault)

    def catch_op(self, op: Op, operands: Values, faults: frozenset[str]) -> Caught:
        """Drop it, as it would add checks that raise to a later derivative."""
        return Caught(operands)

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        if op.params["side"] == "operand":
            x, fault = sole(cotangents).settled(), op.params["fault"]
            format = f"{op.params['operation']}: in the backward pass, the gradient of an operand"
            format += f", {x.type.plain}, is {FOUND[fault]}{at_index(x)}."
            check_all(is_free_of(fault, x), format, [], fault)
        return cotangents
