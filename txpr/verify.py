"""Checking that a tape is well formed: SSA, and true to every type rule."""

import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

from txpr.builder import result_types
from txpr.errors import Error, VerifyError
from txpr.primitive import Primitive, Simple
from txpr.tape import Op, Tape, definitions
from txpr.types import describe
from txpr.values import Fixed, Value


def verify(tape: Tape) -> None:
    """Raise `VerifyError` unless a tape and all its regions are well formed.

    Each value must be defined once and before it is used, and each operation must have the
    operands, parameters, regions and result types that its primitive's type rule lays down.

    Args:
        tape: The tape to check. Its custom derivative rules are traced and checked too, except
            for one that raises when it is traced.

    Examples:
        >>> import plax, txpr
        >>> tape = plax.make_tape(lambda x: -(x * x))(1.0)
        >>> txpr.verify(tape)
        >>> txpr.verify(txpr.Tape("broken", tape.inputs, tape.ops[1:], tape.outputs))
        Traceback (most recent call last):
        txpr.errors.VerifyError: operation 0 of broken: a value of type f32[] is used but not yet...
    """
    for _, contents in definitions(tape):
        if contents is not None:
            _verify_body(contents)


def _verify_body(tape: Tape) -> None:
    defined: set[Value] = set()

    def define(values: tuple[Value, ...]) -> None:
        for value in values:
            if value in defined or isinstance(value, Fixed):
                raise VerifyError(f"a value of type {value.type} is defined twice.")
            defined.add(value)

    def use(values: tuple[Value, ...]) -> None:
        for value in values:
            if value not in defined and not isinstance(value, Fixed):
                raise VerifyError(f"a value of type {value.type} is used but not yet defined.")

    define(tape.inputs)
    for position, op in enumerate(tape.ops):
        try:
            use(op.operands)
            verify_op(op)
            define(op.results)
        except Error as cause:
            error = VerifyError(f"operation {position} of {tape.name}: {cause.message}")
            error.locate(op.source)
            raise error from None
    use(tape.outputs)


def verify_op(op: Op) -> None:
    """Check one operation against its primitive, trusting nothing about it."""
    _verify_params(op)
    signature = _signature(op.primitive)
    is_simple = isinstance(op.primitive, Simple)
    expected = tuple[()] if is_simple else signature.parameters["regions"].annotation
    if not _conforms(op.regions, expected):
        kinds = [
            "any more" if kind is Ellipsis else f"a {kind.__name__.lower()}"
            for kind in typing.get_args(expected)
        ]
        raise VerifyError(f"{op.name} takes {' and '.join(kinds) or 'no regions'}.")
    if is_simple:
        try:
            signature.bind(*op.operands, **op.params)
        except TypeError:
            raise VerifyError(f"{op.name} does not take {len(op.operands)} operands.") from None
    inferred = tuple(result_types(op))
    if all(x.type.is_plain for x in (*op.operands, *op.results)):  # a tape may leave shardings out
        inferred = tuple(x.plain for x in inferred)
    declared = tuple(result.type for result in op.results)
    if inferred != declared:
        raise VerifyError(f"{op.name} gives {describe(inferred)}, not {describe(declared)}.")


def _verify_params(op: Op) -> None:
    parameters = _signature(op.primitive).parameters.values()
    if any(p.kind is p.VAR_KEYWORD for p in parameters):  # a user's, whose type rule is the judge
        return
    declared = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
    if op.params.keys() != declared.keys():
        raise VerifyError(f"{op.name} takes the parameters {[*declared]}, got {[*op.params]}.")
    for name, value in op.params.items():
        if not _conforms(value, declared[name]):
            raise VerifyError(f"{op.name}: {name} must be {declared[name]}, got {value!r}.")


@functools.cache
def _signature(primitive: Primitive) -> inspect.Signature:
    rule: Callable[..., Any] = primitive.type_rule
    return inspect.signature(rule, eval_str=True)


def _conforms(value: Any, annotation: Any) -> bool:
    """Whether `value` is of the type that an `annotation` in a type rule declares."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is typing.Literal:
        return isinstance(value, str) and value in arguments
    if origin is tuple and isinstance(value, tuple):
        if Ellipsis in arguments:
            arguments = arguments[:1] * len(value)
        return len(value) == len(arguments) and all(map(_conforms, value, arguments))
    if annotation is int:
        return type(value) is int and abs(value) < 2**63
    return isinstance(value, origin or annotation)
