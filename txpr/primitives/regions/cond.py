"""A choice of one of several tapes, by an index that is clamped to their number.

The branches must agree on the form of their outputs. So each rule transforms them once to see what
any of them needs, and again to have all give that.
"""

import functools
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from txpr.axes import ArrayAxes, Outline, PaddedValues, Padder, tie
from txpr.builder import Builder, bind_all, build, current
from txpr.closures import padded_region, switch
from txpr.compose import batched_as, broadcast, convert, total
from txpr.cost import total_flops
from txpr.errors import ShapeError
from txpr.interpret import run
from txpr.lists import chosen, either, others, split_list, spread
from txpr.passes.batch import batch
from txpr.passes.catch import blanks, catch, renumbered
from txpr.passes.jvp import are_nonzero, jvp, nonzero
from txpr.passes.linearity import dependences
from txpr.passes.prune import keep_inputs, prune, used_inputs
from txpr.passes.retype import common_types, retype
from txpr.passes.split import Split, split
from txpr.passes.transpose import Form, pack, pack_as, transpose, unpack
from txpr.primitive import (
    Caught,
    Cotangents,
    Expected,
    Halves,
    Operands,
    Primitive,
    Producers,
    Retyped,
    Types,
    Values,
    primitive,
)
from txpr.primitives.regions.call import check_takes
from txpr.primitives.regions.lanes import (
    batch_sequentially,
    by_lane,
    for_all,
    has_visible_effects,
    is_harmless,
    per_lane,
    shadowing,
)
from txpr.sharding import Sharding
from txpr.tangents import ZERO, Cotangent, Dependence, Linear, Tangent, joined
from txpr.tape import Op, Params, Tape
from txpr.types import I32, ArrayType, Flags, NDArray, describe
from txpr.values import Literal, Value

T = TypeVar("T")

# Where a residual stands among those of all branches: its type, and which of that type it is.
_Slot = tuple[ArrayType, int]


@primitive("cond")
class Cond(Primitive):
    """The first operand is the index, and each branch takes all the others."""

    has_typed_regions = True

    def infer_types(self, types: Types, regions: tuple[Tape, ...]) -> Types:
        if not regions or not types or (types[0].shape, types[0].dtype) != ((), I32):
            raise ShapeError(f"cond: needs a branch and an i32[] index, got {describe(types)}.")
        for branch in regions:
            check_takes(self.name, branch, types[1:])
            if branch.output_types != regions[0].output_types:
                raise ShapeError(
                    f"cond: {regions[0].name} gives {describe(regions[0].output_types)}, "
                    f"but {branch.name} gives {describe(branch.output_types)}."
                )
        return regions[0].output_types

    def evaluate(self, arrays: Sequence[NDArray], regions: tuple[Tape, ...]) -> Sequence[NDArray]:
        return run(taken(regions, int(arrays[0])), arrays[1:])

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        perturbed = are_nonzero(tangents[1:])
        wanted = _in_any(jvp(branch, perturbed)[1] for branch in op.tapes)
        branches = tuple(jvp(branch, perturbed, wanted)[0] for branch in op.tapes)
        both = bind_all(self.name, [*primals, *nonzero(tangents)], branches)
        results, out_tangents = split_list(both, len(op.results))
        return results, spread(wanted, out_tangents, ZERO)

    def split_op(self, op: Op, unknown: Flags) -> Halves:
        """The branches share slots for residuals, and put zeros in those that they do not use."""
        if unknown[0]:
            return super().split_op(op, unknown)
        index, operands, unknown = op.operands[0], op.operands[1:], unknown[1:]
        deferred = _in_any(split(branch, unknown).unknown_outputs for branch in op.tapes)
        halves = [split(branch, unknown, deferred) for branch in op.tapes]
        reread = _in_any(parts.reread for parts in halves)
        residuals = {slot: Value(slot[0]) for parts in halves for slot in _slotted(parts)}

        early, late = [], []
        for branch, parts in zip(op.tapes, halves, strict=True):
            own, first, second = _slotted(parts), parts.known, parts.unknown
            outputs = others(branch.outputs, deferred)
            outputs += [own.get(slot, Literal(slot[0], 0)) for slot in residuals]
            early.append(Tape(first.name, first.inputs, first.ops, outputs))
            inputs = [own.get(slot, Value(slot[0])) for slot in residuals]
            inputs += [*chosen(branch.inputs, reread), *chosen(branch.inputs, unknown)]
            late.append(Tape(second.name, inputs, second.ops, second.outputs))
        saved = [*residuals.values()]
        early_results = [*others(op.results, deferred), *saved]
        late_operands = [index, *saved, *chosen(operands, reread), *chosen(operands, unknown)]
        return Halves(
            [_like(op, [index, *others(operands, unknown)], early, early_results)],
            [_like(op, late_operands, late, chosen(op.results, deferred))],
        )

    def transpose_op(self, op: Op, operands: Operands, cotangents: Cotangents) -> Cotangents:
        index, *rest = operands
        if isinstance(index, Linear):
            raise self.not_linear()
        linear = tuple(isinstance(x, Linear) for x in rest)
        packed, forms = pack(cotangents)
        backwards = [transpose(branch, linear, forms) for branch in op.tapes]
        columns = list(zip(*(own for _, own in backwards), strict=True))
        shared = tuple(map(max, columns))
        types = [x.type for x in chosen(rest, linear)]

        def widened(tape: Tape, own: tuple[Form, ...]) -> Tape:
            def body(*values: Value) -> Values:
                return pack_as(unpack(current().replay(tape, values), own), shared, types)

            return tape if own == shared else build(tape.name, tape.input_types, body, op.source)

        branches = tuple(widened(*backward) for backward in backwards)
        results = bind_all(self.name, [index, *others(rest, linear), *packed], branches)  # type: ignore[list-item]
        given = [
            _from_some(x, index, column)
            for x, column in zip(unpack(results, shared), columns, strict=True)
        ]
        return [None, *spread(linear, given, None)]

    def batch_op(self, op: Op, operands: Values, batched: Flags, size: int) -> tuple[Values, Flags]:
        if not batched[0]:
            wanted = _in_any(batch(branch, size, batched[1:])[1] for branch in op.tapes)
            branches = tuple(batch(branch, size, batched[1:], wanted)[0] for branch in op.tapes)
            return bind_all(self.name, operands, branches), wanted
        if size == 0 or any(map(has_visible_effects, op.tapes)):
            return batch_sequentially(op, operands, batched, size)
        results: Values = ()
        for number, branch in enumerate(op.tapes):
            active = _takes(operands[0], number, len(op.tapes))
            own = _where_active(active, branch, operands[1:], batched[1:])
            pairs = zip(own, results, strict=True)
            results = [by_lane(active, *pair) for pair in pairs] if number else own
        return results, (True,) * len(results)

    def prune_op(self, op: Op, used: Flags) -> Op:
        branches = [prune(branch, used) for branch in op.tapes]
        needed = _in_any(map(used_inputs, branches))
        branches = [keep_inputs(branch, needed) for branch in branches]
        return _like(op, chosen(op.operands, (True, *needed)), branches, chosen(op.results, used))

    def simplify_op(self, op: Op, operands: Values, producer: Producers) -> Values | None:
        index, *rest = operands
        if not isinstance(index, Literal):
            return None
        return current().replay(taken(op.tapes, int(index.scalar)), rest)

    def retype_op(self, op: Op, expected: Expected) -> Retyped:
        # Cast outside: a sum over devices cannot be in a branch that only some of them take.
        index = op.operands[0].type
        varying = Sharding(varying=index.sharding.varying)
        inputs = [x.type.joined(varying) for x in op.operands[1:]]
        outputs = common_types([retype(branch, inputs).output_types for branch in op.tapes])
        outputs = [x.joined(varying) for x in outputs]
        branches = tuple(retype(branch, inputs, outputs) for branch in op.tapes)
        return Retyped(op._replace(regions=branches), [index, *inputs])

    def catch_op(self, op: Op, operands: Values, faults: frozenset[str]) -> Caught:
        """Each branch gives blanks for the checks of the others."""
        caught = [catch(branch, faults) for branch in op.tapes]
        checks = tuple(check for _, own in caught for check in own)
        branches, start, count = [], 0, len(op.results)
        for branch, own in caught:
            with Builder(branch.name, branch.inputs, branch.ops) as builder:
                outputs, (number,), shown = split_list(branch.outputs, count, 1)
                before, after = blanks(checks[:start]), blanks(checks[start + len(own) :])
                branches.append(
                    builder.finish([*outputs, renumbered(number, start), *before, *shown, *after])
                )
            start += len(own)
        results, failure = split_list(bind_all(self.name, operands, tuple(branches)), count)
        return Caught(results, checks, failure)

    def dependence_op(self, op: Op, operands: Sequence[Dependence]) -> Sequence[Dependence]:
        columns = zip(*(dependences(branch, operands[1:]) for branch in op.tapes), strict=True)
        return [joined(column, "a branch returns") for column in columns]

    def twinned_params(self, op: Op) -> Params:
        return op.params

    def with_shared_operand(self, op: Op, value: Value) -> Op:
        return op._replace(operands=(op.operands[0], value, *op.operands[1:]))

    def count_flops(self, op: Op) -> int:
        return max(map(total_flops, op.tapes))

    def axes_op(self, op: Op, operands: ArrayAxes, outline: Outline) -> ArrayAxes:
        branches = [outline.enter(branch, operands[1:]) for branch in op.tapes]
        return [tie(*outputs) for outputs in zip(*branches, strict=True)]

    def pad_op(self, op: Op, operands: PaddedValues, results: ArrayAxes, padder: Padder) -> Values:
        index, *rest = (x.value for x in operands)
        branches = [padded_region(padder, i, branch) for i, branch in enumerate(op.tapes)]
        return switch(index, branches, rest)


def taken(branches: Sequence[T], index: int) -> T:
    """The branch that `index` chooses, once it is clamped."""
    return branches[min(max(index, 0), len(branches) - 1)]


def only_if(condition: Value, tape: Tape, operands: Values, otherwise: Tape) -> Values:
    """Record a choice that runs `tape` if `condition` holds, and `otherwise` if not."""
    return bind_all("cond", [convert(condition, I32), *operands], (otherwise, tape))


def _in_any(flags: Iterable[Flags]) -> Flags:
    return functools.reduce(either, flags)


def _like(op: Op, operands: Values, branches: Sequence[Tape], results: Values) -> Op:
    return op._replace(operands=tuple(operands), regions=tuple(branches), results=tuple(results))


def _slotted(parts: Split) -> dict[_Slot, Value]:
    counts: Counter[ArrayType] = Counter()
    slots = {}
    for x in parts.residuals:
        slots[x.type, counts[x.type]] = x
        counts[x.type] += 1
    return slots


def _takes(index: Value, number: int, count: int) -> Value:
    """Whether `index` chooses the branch `number` of `count`."""
    if count == 1:
        return index.equals(index)
    if number == 0:
        return index <= 0
    return index >= number if number == count - 1 else index.equals(number)


def _from_some(x: Cotangent | None, index: Value, forms: Sequence[Form]) -> Cotangent | None:
    """Mask a cotangent that only some branches give, as `select` would."""
    if x is None or x.mask is not None or all(forms):
        return x
    giving = [_takes(index, number, len(forms)) for number, form in enumerate(forms) if form]
    mask = broadcast(functools.reduce(operator.or_, giving), x.value.shape, ())
    return Cotangent(x.value, mask, is_settled=True)


def _where_active(active: Value, branch: Tape, operands: Values, batched: Flags) -> Values:
    """The outputs of `branch` in the `active` lanes, and anything in the others."""
    (size,) = active.shape
    if is_harmless(branch):
        return for_all(branch, operands, batched, size)

    def run_shadowed(active: Value, *values: Value) -> Values:
        own = per_lane(branch, batched)
        inputs = shadowing(active, batched_as(values, batched, own, size), own)
        return for_all(branch, inputs, own, size)

    types, source = [x.type for x in (active, *operands)], current().source
    some = build(f"vmap_{branch.name}", types, run_shadowed, source)
    none = build("skip", types, lambda *_: [Literal(type, 0) for type in some.output_types])
    return only_if(total(active, [0]), some, [active, *operands], none)
