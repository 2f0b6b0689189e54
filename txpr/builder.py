"""Building a tape. Rules record on the innermost open builder of their thread or task."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import TracebackType
from typing import Any, Self, cast

from txpr.errors import Error
from txpr.primitive import PRIMITIVES, Primitive, Values
from txpr.source import Source
from txpr.tape import Op, Params, Region, Tape
from txpr.types import ArrayType
from txpr.values import Value, recorder


class Builder:
    """Collects the operations of a tape, and checks their types. Use it in a `with` block.

    Each operation gets the source line that the attribute `source` has when it is recorded.
    """

    def __init__(self, name: str, inputs: Iterable[Value] = (), ops: Iterable[Op] = ()) -> None:
        self.name = name
        self.inputs = list(inputs)
        self.ops = list(ops)
        self.source: Source | None = None

    def __enter__(self) -> Self:
        self._token = recorder.set(self)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        recorder.reset(self._token)
        if isinstance(error, Error):
            # A pass runs long after the line that it works on has left the call stack.
            error.locate(self.source)

    def input(self, type: ArrayType, name: str = "") -> Value:
        """Add an input to the tape."""
        value = Value(type, name)
        self.inputs.append(value)
        return value

    def record(
        self,
        primitive: Primitive,
        operands: Values,
        params: Params,
        regions: tuple[Region, ...] = (),
    ) -> tuple[Value, ...]:
        """Add an operation, and return its results, whose types come from the type rule."""
        if primitive.defaults:
            params = {**primitive.defaults, **params}
        types = primitive.infer_types([x.type for x in operands], regions, **params)
        results = tuple(map(Value, types))
        self.ops.append(Op(primitive, tuple(operands), params, regions, results, self.source))
        return results

    def bind(self, name: str, operands: tuple[Value, ...], params: dict[str, Any]) -> Value:
        return self.record(PRIMITIVES[name], operands, params)[0]

    def repeat(self, op: Op, operands: Values) -> tuple[Value, ...]:
        """Record `op` again, on other operands of the same types."""
        results = tuple([Value(result.type) for result in op.results])
        self.ops.append(
            Op(op.primitive, tuple(operands), op.params, op.regions, results, op.source)
        )
        return results

    def replay(self, tape: Tape, operands: Values) -> list[Value]:
        """Record the operations of `tape` on `operands`, and return its outputs."""
        new = dict(zip(tape.inputs, operands, strict=True))
        for op in tape.ops:
            results = self.repeat(op, [new.get(x, x) for x in op.operands])
            new.update(zip(op.results, results, strict=True))
        return [new.get(x, x) for x in tape.outputs]

    def finish(self, outputs: Iterable[Value]) -> Tape:
        """The tape of all that has been recorded, with these `outputs`."""
        return Tape(self.name, self.inputs, self.ops, outputs)


def current() -> Builder:
    """The innermost open builder."""
    return cast(Builder, recorder.get())


def bind(name: str, /, *operands: Value, **params: Any) -> Value:
    """Record a primitive that has one result."""
    return recorder.get().bind(name, operands, params)


def bind_all(
    name: str, operands: Values, regions: tuple[Region, ...] = (), /, **params: Any
) -> tuple[Value, ...]:
    """Record a primitive that has regions or any number of results."""
    return current().record(PRIMITIVES[name], operands, params, regions)


def build(
    name: str,
    types: Iterable[ArrayType],
    function: Callable[..., Iterable[Value]],
    source: Source | None = None,
) -> Tape:
    """The tape of a function from values to a sequence of values."""
    with Builder(name) as builder:
        builder.source = source
        return builder.finish(function(*[builder.input(type) for type in types]))
