"""Building a tape. Rules record on the innermost open builder of their thread or task."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self, cast

from txpr.errors import Error
from txpr.factors import Refuse, accept
from txpr.primitive import PRIMITIVES, Primitive, Types, Values
from txpr.sharding import Sharding, names_of
from txpr.source import Source
from txpr.tape import Op, Params, Region, Tape
from txpr.types import ArrayType
from txpr.values import Literal, Value, recorder

_infers_shardings = ContextVar("infers_shardings", default=True)
# `Op(...)` without its frame of Python, which is a tenth of the time to record an operation.
_new_tuple = tuple.__new__
_has_plain_edges = operator.attrgetter("has_plain_edges")


class Builder:
    """Collects the operations of a tape, and checks their types. Use it in a `with` block.

    Each operation gets the source line that the attribute `source` has when it is recorded.
    """

    # For results of a tape that is being recorded again, the types that they are to have.
    expected: Mapping[Value, ArrayType] = {}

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
        types, is_plain = [], not primitive.states_sharding
        for x in operands:
            types.append(type := x.type)
            if not type.is_plain:
                is_plain = False
        if regions and is_plain:
            is_plain = all(map(_has_plain_edges, regions))
        if not is_plain and _infers_shardings.get():
            op = Op(primitive, tuple(operands), params, regions, (), self.source)
            return self.record_sharded(op, self.refuse)
        results = tuple(map(Value, primitive.infer_types(types, regions, **params)))
        self.ops.append(
            _new_tuple(Op, (primitive, tuple(operands), params, regions, results, self.source))
        )
        return results

    def refuse(self, error: Error) -> None:
        """Told of an operation whose sharding is ambiguous. A pass takes the rule's choice."""

    def record_sharded(self, op: Op, refuse: Refuse = accept) -> tuple[Value, ...]:
        """Record `op` with new results, whose types have the shardings that its rules give."""
        before, self.source = self.source, op.source
        if op.regions:
            op, needs = op.primitive.retype_op(op, [self.expected.get(x) for x in op.results])
            op = op._replace(operands=tuple(map(self.cast, op.operands, needs)))
        op = op._replace(results=tuple(map(Value, result_types(op, refuse))))
        self.ops.append(op)
        self.source = before
        return op.results

    def cast(self, x: Value, type: ArrayType) -> Value:
        """`x` with the sharding of `type`. Where that varies less, the devices must agree."""
        have, want = x.type.sharding, type.sharding
        if have == want:
            return x
        if isinstance(x, Literal):
            return x.of_type(x.type.with_sharding(want))
        before, after = _manual_states(have), _manual_states(want)
        for state in ("same", "varying", "unreduced", "reduced"):
            pairs = ((axis, after.get(axis, "same")) for axis in sorted(before | after))
            axes = tuple(axis for axis, new in pairs if state == new != before.get(axis))
            if axes:
                x = self._record_cast("pcast", x, {"axes": axes, "to": state})
        if have.explicit != want.explicit:
            x = self._record_cast("reshard", x, reshard_params(want.explicit))
        return x

    def _record_cast(self, name: str, x: Value, params: Params) -> Value:
        primitive = PRIMITIVES[name]
        op = Op(primitive, (x,), {**primitive.defaults, **params}, (), (), self.source)
        return self.record_sharded(op)[0]

    def bind(self, name: str, operands: tuple[Value, ...], params: dict[str, Any]) -> Value:
        return self.record(PRIMITIVES[name], operands, params)[0]

    def repeat(self, op: Op, operands: Values) -> tuple[Value, ...]:
        """Record `op` again, on other operands of the same shapes and dtypes."""
        primitive, before, params, regions, results, source = op
        position = 0
        for x in operands:
            if x.type is not before[position].type and _differ_in_sharding(x, before[position]):
                return self.record_sharded(op._replace(operands=tuple(operands)))
            position += 1  # noqa: SIM113  (quicker than `enumerate` or `zip` on so few)
        if len(results) == 1:
            results = (Value(results[0].type),)
        else:
            results = tuple([Value(result.type) for result in results])
        self.ops.append(
            _new_tuple(Op, (primitive, tuple(operands), params, regions, results, source))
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


def _differ_in_sharding(x: Value, y: Value) -> bool:
    return x.type.sharding != y.type.sharding and _infers_shardings.get()


def _manual_states(sharding: Sharding) -> dict[tuple[str, int], str]:
    """For each axis along which a value varies, the `to` of a `pcast` that makes it so."""
    states = dict.fromkeys(sharding.varying, "varying")
    states.update(dict.fromkeys(sharding.varying & sharding.unreduced, "unreduced"))
    states.update(dict.fromkeys(sharding.varying & sharding.reduced, "reduced"))
    return states


def reshard_params(sharding: Sharding) -> Params:
    """The parameters of a `reshard` that gives a type this `sharding`, and asks for no more."""
    mesh = tuple(sorted(sharding.axes))
    return {
        "dims": tuple(map(names_of, sharding.dims)),
        "mesh": mesh,
        "explicit": names_of(mesh),
        "unreduced": names_of(sorted(sharding.unreduced)),
        "reduced": names_of(sorted(sharding.reduced)),
    }


def result_types(op: Op, refuse: Refuse = accept) -> Types:
    """The types that the rules of its primitive give the results of `op`, with their shardings."""
    primitive, types = op.primitive, [x.type for x in op.operands]
    if primitive.has_typed_regions:
        return primitive.infer_types(types, op.regions, **op.params)
    inferred = primitive.infer_types([x.plain for x in types], op.regions, **op.params)
    op = op._replace(results=tuple([Value(x.plain) for x in inferred]))
    return list(map(ArrayType.with_sharding, inferred, primitive.shard_op(op, refuse)))


@contextlib.contextmanager
def plain_types() -> Iterator[None]:
    """Have builders give no result a sharding, for work on tapes whose types leave those out."""
    token = _infers_shardings.set(False)
    try:
        yield
    finally:
        _infers_shardings.reset(token)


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
