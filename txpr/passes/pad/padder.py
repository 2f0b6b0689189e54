"""Recording a tape again with its axes padded."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from txpr.axes import LENGTH, Axis, AxisList, CannotPadError, Padded, capacities, padded_type
from txpr.builder import Builder, bind, current
from txpr.compose import broadcast, slice_axis
from txpr.errors import Error
from txpr.host import Handle
from txpr.padding import resized, sharded_like
from txpr.passes.pad.early_masks import EarlyMasks
from txpr.passes.pad.guesses import Choices
from txpr.passes.pad.numbers import Numbers
from txpr.passes.pad.outline import Body, Step, TapeOutline
from txpr.primitive import Values
from txpr.tape import Op, Tape
from txpr.types import DTYPE_NAMES, ArrayType, DType
from txpr.values import Constant, Fixed, Literal, Value

# A larger constant is an input of the executable in any case.
_MAX_EMBEDDED_BYTES = 1024


class PaddedTape(NamedTuple):
    """A tape that gives the outputs of another at the start of its own.

    It takes the other's inputs and then the `extras`, each continued with any values to the shape
    of its input.
    """

    tape: Tape
    extras: list[Constant]
    # What the `extras` name by number, and so must live while the tape runs on them.
    handles: list[Handle]


class TapePadder:
    """One run of the pass. It is the `Padder` that the rules are given."""

    def __init__(self, outline: TapeOutline, choices: Choices) -> None:
        self._outline, self._choices, self._numbers = outline, choices, Numbers(outline)
        # The scalars that become inputs, with their values.
        self._scalars: dict[Value, Any] = {x.length: x.size for x in outline.axes if x.varies}
        # By the axes that vary too, as those of two sizes may be equal by chance.
        self._constants: dict[tuple[Constant, tuple[Axis | None, ...]], Value] = {}
        self._handles: list[Handle] = []
        self._regions: Sequence[Body] = ()
        # The place of a number: which step it is in, and which of that step's numbers it is.
        self._step = self._count = 0

    def finish(self) -> PaddedTape:
        body = self._outline.body
        with Builder(body.tape.name) as builder:
            pairs = zip(body.tape.inputs, body.inputs, strict=True)
            inputs = [builder.input(padded_type(x.type, own), x.name) for x, own in pairs]
            outputs = self._record(body, inputs)
        vectors, constants = _packed(self._scalars), [x for x, _ in self._constants]
        unpacking = [op for vector in vectors for op in vector.ops]
        inputs += [*(vector.input for vector in vectors), *self._constants.values()]
        tape = Tape(builder.name, inputs, [*unpacking, *builder.ops], outputs)
        extras = [*(vector.contents for vector in vectors), *constants]
        return PaddedTape(tape, extras, self._handles)

    def _record(self, body: Body, inputs: Values) -> list[Value]:
        builder, masks = current(), EarlyMasks(body.steps)
        triples = zip(body.tape.inputs, inputs, body.inputs, strict=True)
        new = {old: masks.defined(old, Padded(x, axes)) for old, x, axes in triples}
        for step in body.steps:
            op, builder.source = step.op, step.op.source
            self._step, self._count = self._step + 1, 0
            operands = [
                masks.operand(step, position, Padded(new.get(x) or self._fixed(x, axes), axes))
                for position, (x, axes) in enumerate(zip(op.operands, step.operands, strict=True))
            ]
            results = self._apply(step, operands)
            for old, x, axes in zip(op.results, results, step.results, strict=True):
                whole = sharded_like(resized(x, capacities(axes)), old)
                new[old] = masks.defined(old, Padded(whole, axes), step)
        pairs = zip(body.tape.outputs, body.outputs, strict=True)
        return [new.get(x) or self._fixed(x, axes) for x, axes in pairs]

    def _apply(self, step: Step, operands: Sequence[Padded]) -> Values:
        op = step.op
        if not any(x.type.size for x in op.results) and not op.has_effects:
            pairs = zip(op.results, step.results, strict=True)
            return [Literal(padded_type(x.type, axes), 0) for x, axes in pairs]
        outer, self._regions = self._regions, step.regions
        try:
            results = op.primitive.pad_op(op, operands, step.results, self)
        except Error as error:  # the padded sizes break a limit, such as that of an index's dtype
            raise CannotPadError(op) from error
        finally:
            self._regions = outer
        if results is None:
            pairs = zip(op.results, step.results, strict=True)
            results = tuple([Value(padded_type(x.type, axes)) for x, axes in pairs])
            values = tuple([x.value for x in operands])
            current().ops.append(op._replace(operands=values, results=results))
        return results

    def _varies(self, value: Hashable, is_likely: Callable[[], bool]) -> bool:
        self._count += 1
        return self._choices.varies((self._step, self._count), value, is_likely)

    def _input(self, type: ArrayType, number: Any) -> Value:
        self._scalars[value := Value(type)] = number
        return value

    def _fixed(self, x: Value, axes: AxisList) -> Value:
        """What stands for a literal or a constant."""
        type = padded_type(x.type, axes) if axes else x.type
        if isinstance(x, Literal):
            if self._varies(x.scalar.tobytes(), lambda: self._numbers.is_likely_to_vary(x)):
                scalar = self._input(type.with_shape(()), x.scalar)
                return sharded_like(broadcast(scalar, type.shape, ()), x)
            return x if type is x.type else x.of_type(type)
        assert isinstance(x, Constant)
        is_large = x.is_sharded or type.nbytes > _MAX_EMBEDDED_BYTES
        if is_large or any(axis.varies for axis in axes) or self._is_changing(x):
            key = x, tuple([axis if axis.varies else None for axis in axes])
            return self._constants.setdefault(key, Value(type, "constant"))
        return x

    def _is_changing(self, x: Fixed) -> bool:
        return self._varies(x.key, lambda: self._numbers.is_program_small)

    def number(self, number: int, is_likely: bool) -> Value:
        if self._varies(number, lambda: is_likely or self._numbers.is_like_a_size(number)):
            return self._input(LENGTH, number)
        return Literal(LENGTH, number)

    def handle(self, value: object) -> Value:
        self._handles.append(handle := Handle(value))
        return self._input(LENGTH, handle.number)

    def region_axes(self, position: int) -> tuple[Sequence[AxisList], Sequence[AxisList]]:
        return self._regions[position].inputs, self._regions[position].outputs

    def replay(self, position: int, inputs: Sequence[Value]) -> list[Value]:
        builder = current()
        source, outputs = builder.source, self._record(self._regions[position], inputs)
        builder.source = source
        return outputs


class _Vector(NamedTuple):
    """An input that holds many scalars, and the operations that take it apart."""

    input: Value
    contents: Constant
    ops: list[Op]


def _packed(scalars: Mapping[Value, Any]) -> list[_Vector]:
    """A vector for the `scalars` of each dtype, as each input costs a call some time."""
    by_dtype: dict[DType, list[Value]] = {}
    for x in scalars:
        by_dtype.setdefault(x.dtype, []).append(x)
    vectors = []
    for dtype, values in by_dtype.items():
        with Builder("") as builder:
            type = ArrayType((len(values),), dtype)
            input = builder.input(type, f"sizes_{DTYPE_NAMES[dtype]}")
            for position, x in enumerate(values):
                bind("reshape", slice_axis(input, position, position + 1, 0), shape=())
                builder.ops[-1] = builder.ops[-1]._replace(results=(x,))
        contents = Constant(type, np.array([scalars[x] for x in values], dtype))
        vectors.append(_Vector(input, contents, builder.ops))
    return vectors
