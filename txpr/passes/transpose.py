"""Run a linear tape backwards: from cotangents of its outputs to cotangents of its inputs.

A missing cotangent is zero. See `Cotangent` for the mask that one may carry. The tape must have
been pruned, as a user's rule is run even if all its cotangents are zero.

On a mesh, each cotangent is given the type that goes with its value's. Where a value that is the
same on all devices has met one that varies, it was in effect broadcast over them. Its cotangent
then comes out varying, and is summed here, so no rule need know of meshes.
"""

import enum
import functools
from collections.abc import Iterable

from txpr.builder import Builder, bind, current
from txpr.compose import convert
from txpr.lists import chosen, merge, others
from txpr.primitive import Cotangents, Operands, Types
from txpr.sharding import Sharding
from txpr.source import as_backward
from txpr.tangents import Cotangent, Linear, is_zero
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import BOOL, ArrayType, DType, Flags, accumulator
from txpr.values import Literal, Value


class Form(enum.IntEnum):
    """How many values carry a cotangent across a tape's edge: none, itself, or its mask too."""

    ZERO = 0
    PLAIN = 1
    MASKED = 2


@cached_on_tape
def transpose(tape: Tape, linear: Flags, forms: tuple[Form, ...]) -> tuple[Tape, tuple[Form, ...]]:
    """The tape `(*other inputs, *output cotangents) -> cotangents of the linear inputs`.

    `forms` describes the cotangents that it takes, and the second result those that it gives.
    """
    with Builder(f"transposed_{tape.name}") as builder:
        known = [builder.input(x.type, x.name) for x in others(tape.inputs, linear)]
        start = len(builder.inputs)
        for output, form in zip(tape.outputs, forms, strict=True):
            if form is not Form.ZERO:
                builder.input(output.type.cotangent)
            if form is Form.MASKED:
                builder.input(output.type.with_dtype(BOOL))
        operands = merge(linear, [Linear(x.type) for x in chosen(tape.inputs, linear)], known)
        cotangents = pull_back(tape, operands, unpack(builder.inputs[start:], forms))
        outputs, out_forms = pack(chosen(cotangents, linear))
        return builder.finish(outputs), out_forms


def pull_back(tape: Tape, operands: Operands, cotangents: Cotangents) -> Cotangents:
    """Record the transpose of `tape` on the current builder. Gives a cotangent for each input."""
    builder = current()
    start = len(builder.ops)
    known = {x: new for x, new in zip(tape.inputs, operands, strict=True) if isinstance(new, Value)}
    linear = {x for x in tape.inputs if x not in known}
    linear_ops: list[Op] = []
    for op in tape.ops:
        if linear.isdisjoint(op.operands):
            results = builder.repeat(op, [known.get(x, x) for x in op.operands])
            known.update(zip(op.results, results, strict=True))
        else:
            linear_ops.append(op)
            linear.update(op.results)

    totals = _Totals()
    masked = _wanting_masks(linear_ops)

    def accumulate(values: Iterable[Value], parts: Cotangents) -> None:
        for value, part in zip(values, parts, strict=True):
            if part is None or value not in linear:
                continue
            if part.mask is None and value in masked:
                part = Cotangent(part.value, Literal(value.type.with_dtype(BOOL), True), True)
            totals.add(value, part)

    accumulate(tape.outputs, cotangents)
    for op in reversed(linear_ops):
        incoming = [totals.pop(result, op) for result in op.results]
        if any(incoming) or op.primitive.transposes_zeros(op):
            builder.source = op.source and as_backward(op.source)
            stand_ins = [Linear(x.type) if x in linear else known.get(x, x) for x in op.operands]
            accumulate(op.operands, op.primitive.transpose_op(op, stand_ins, incoming))
    # What is computed again, and what a user's rule computes, has come with a source of its own.
    for position, op in enumerate(builder.ops[start:], start):
        if op.source and not op.source.is_backward:
            builder.ops[position] = op._replace(source=as_backward(op.source))
    return [totals.pop(x) for x in tape.inputs]


def _wanting_masks(ops: Iterable[Op]) -> set[Value]:
    """The values from which a mask would reach a primitive that `needs_masks`.

    Their cotangents start with a full mask, so that a slice on the way marks what it leaves out.
    """
    values: set[Value] = set()
    for op in ops:
        if _needs_masks(op) or (op.primitive.carries_masks and not values.isdisjoint(op.operands)):
            values.update(op.results)
    return values


def _needs_masks(op: Op) -> bool:
    return any(map(_returns_masked, op.tapes)) if op.regions else op.primitive.needs_masks


@cached_on_tape
def _returns_masked(tape: Tape) -> bool:
    return not _wanting_masks(tape.ops).isdisjoint(tape.outputs)


class _Totals:
    """For each value, the sum of the cotangents from its uses.

    From its third term on, a sum of narrow floats is kept in float32. A weight that an unrolled
    loop uses a thousand times would otherwise lose most of its gradient to rounding.
    """

    def __init__(self) -> None:
        self._sums: dict[Value, Cotangent] = {}
        self._with_several_terms: set[Value] = set()
        # On a mesh, the terms of each sharding have a sum of their own, under a stand-in's name.
        self._stand_ins: dict[Value, dict[Sharding, Value]] = {}

    def add(self, value: Value, term: Cotangent) -> None:
        if not (value.type.is_plain and term.value.type.is_plain):
            by_sharding = self._stand_ins.setdefault(value, {})
            value = by_sharding.setdefault(term.value.type.sharding, Value(value.type))
        if (earlier := self._sums.get(value)) is None:
            self._sums[value] = term
            return
        if value in self._with_several_terms:
            earlier, term = (_converted(x, accumulator(value.dtype)) for x in (earlier, term))
        self._with_several_terms.add(value)
        self._sums[value] = earlier.plus(term)

    def pop(self, value: Value, maker: Op | None = None) -> Cotangent | None:
        """The whole cotangent of `value`, which is an input or a result of `maker`."""
        total = self._sums.pop(value, None)
        if value in self._stand_ins:
            return self._gathered(value, total, maker)
        return None if total is None else _converted(total, value.dtype)

    def _gathered(self, value: Value, plain: Cotangent | None, maker: Op | None) -> Cotangent:
        sums = [self._sums.pop(x) for x in self._stand_ins.pop(value).values()]
        sums = [_converted(x, value.dtype) for x in (*sums, plain) if x is not None]
        if maker is not None:
            current().source = maker.source and as_backward(maker.source)
        have, want = sums[0].value.type.sharding, value.type.sharding
        is_delayed = maker and maker.primitive.is_expansion and have.varying >= want.varying
        if len(sums) == 1 and is_delayed:  # communicate the small cotangent, and not the large one
            return sums[0]
        return functools.reduce(Cotangent.plus, [_fitted(x, value.type.cotangent) for x in sums])


def _fitted(x: Cotangent, type: ArrayType) -> Cotangent:
    """`x` with the sharding of `type`, summed over the devices along which only `x` varies."""
    spare = x.value.type.sharding.varying - type.sharding.varying
    if spare or type.sharding.marked:  # no one mask is right for all the terms of a sum
        x = Cotangent(x.settled())
    if spare and not is_zero(x.value):
        x = Cotangent(bind("all_reduce", x.value, by="sum", axes=tuple(sorted(spare))))
    mask = x.mask and current().cast(x.mask, type)
    return Cotangent(current().cast(x.value, type), mask, x.is_settled)


def _converted(x: Cotangent, dtype: DType) -> Cotangent:
    return x if x.value.dtype == dtype else x._replace(value=convert(x.value, dtype))


def pack(cotangents: Cotangents) -> tuple[list[Value], tuple[Form, ...]]:
    """Flatten cotangents and their masks to values, to pass them into or out of a tape."""
    forms = tuple(
        Form.ZERO if x is None else Form.PLAIN if x.mask is None else Form.MASKED
        for x in cotangents
    )
    present = [x for x in cotangents if x is not None]
    return pack_as(present, filter(None, forms), [x.value.type for x in present]), forms


def pack_as(cotangents: Cotangents, forms: Iterable[Form], types: Types) -> list[Value]:
    """As `pack`, in given forms, which may be fuller than the cotangents need."""
    values: list[Value] = []
    for x, form, type in zip(cotangents, forms, types, strict=True):
        value = Literal(type.cotangent, 0) if x is None else x.settled()
        mask = (x and x.mask) or Literal(type.with_dtype(BOOL), x is not None)
        values += (value, mask)[:form]
    return values


def unpack(values: Iterable[Value], forms: Iterable[Form]) -> list[Cotangent | None]:
    """Undo `pack`."""
    remaining = iter(values)
    return [
        None
        if form is Form.ZERO
        else Cotangent(next(remaining), next(remaining) if form is Form.MASKED else None, True)
        for form in forms
    ]
