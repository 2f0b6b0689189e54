"""What the two loops share: a body that maps `(*shared, *carry, *xs)` to `(*carry, *ys)`.

A property that a carry can gain in one step (a tangent, a batch axis, being unknown, being needed)
it must have in all, so each rule starts by growing that set until it is stable.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from txpr.builder import bind_all, build, current
from txpr.compose import batched_as, broadcast, select
from txpr.lists import chosen, either, split_list, spread
from txpr.passes.catch import NO_FAILURE, blanks, catch
from txpr.passes.jvp import are_nonzero, jvp
from txpr.passes.prune import keep_inputs, prune, used_inputs
from txpr.passes.retype import common_types, retype
from txpr.passes.widen import count_with_twins
from txpr.primitive import Caught, Primitive, Retyped, Values
from txpr.sharding import Sharding
from txpr.tangents import ZERO, Tangent, instantiate
from txpr.tape import Op, Params, Tape
from txpr.types import Flags
from txpr.values import Value

T = TypeVar("T")


class Loop(NamedTuple):
    """A `scan` or a `while`, with ways to take its lists apart and to make a like one."""

    op: Op

    @property
    def body(self) -> Tape:
        return self.op.body

    def inputs(self, items: Sequence[T]) -> list[tuple[T, ...]]:
        """Split a list with an item for each input into the shared values, the carry and the xs."""
        return split_list(items, self.op.params["shared"], self.op.params["carried"])

    def outputs(self, items: Sequence[T]) -> list[tuple[T, ...]]:
        """Split a list with an item for each output into the carry and the ys."""
        return split_list(items, self.op.params["carried"])

    def stable(self, flags: Flags, step: Callable[[Flags], Flags]) -> tuple[Flags, Flags]:
        """Grow the inputs' `flags` until `step` gives the carry no more.

        Also gives the outputs that must then have the flag: the same carries, and no ys.
        """
        shared, carry, xs = self.inputs(flags)
        while True:
            out_carry, ys = self.outputs(step((*shared, *carry, *xs)))
            grown = either(carry, out_carry)
            if grown == carry:
                return (*shared, *carry, *xs), (*carry, *[False] * len(ys))
            carry = grown

    def _params(self, shared: Values, carry: Values, changes: dict[str, Any]) -> dict[str, Any]:
        return {**self.op.params, "shared": len(shared), "carried": len(carry), **changes}

    def bind(self, body: Tape, shared: Values, carry: Values, xs: Values, **changes: Any) -> Values:
        """Record a loop like this one, with another body, operands and perhaps parameters."""
        params = self._params(shared, carry, changes)
        return bind_all(self.op.name, [*shared, *carry, *xs], (body,), **params)

    def like(self, body: Tape, shared: Values, carry: Values, xs: Values, results: Values) -> Op:
        """As `bind`, but the operation is returned unrecorded, and defines these `results`."""
        operands, params = (*shared, *carry, *xs), self._params(shared, carry, {})
        return Op(self.op.primitive, operands, params, (body,), tuple(results), self.op.source)

    def batched(
        self, operands: Values, have: Flags, need: Flags, size: int
    ) -> list[tuple[Value, ...]]:
        """The groups of operands, with the batch axis added to those that `need` it."""
        return self.inputs(batched_as(operands, have, need, size))

    def jvp(self, primals: Values, tangents: Sequence[Tangent]) -> tuple[Values, Sequence[Tangent]]:
        perturbed, wanted = self.stable(
            are_nonzero(tangents), lambda flags: jvp(self.body, flags)[1]
        )
        body, has_tangent = jvp(self.body, perturbed, wanted if any(wanted) else None)
        filled = [
            instantiate(dx, x.type)
            for x, dx in chosen(zip(primals, tangents, strict=True), perturbed)
        ]

        # The JVP has all primals before all tangents; a loop needs each beside its own kind.
        in_counts = [sum(group) for group in self.inputs(perturbed)]

        def paired(primal: Values, tangent: Values) -> list[tuple[Value, ...]]:
            groups = zip(self.inputs(primal), split_list(tangent, *in_counts[:2]), strict=True)
            return [values + more for values, more in groups]

        outputs, out_tangents = split_list(body.outputs, len(self.op.results))
        (carry, ys), (dcarry, dys) = self.outputs(outputs), split_list(out_tangents, in_counts[1])
        inputs = sum(paired(*split_list(body.inputs, len(primals))), ())
        body = Tape(body.name, inputs, body.ops, [*carry, *dcarry, *ys, *dys])
        both = self.bind(body, *paired(primals, filled))
        carry, dcarry, ys, dys = split_list(both, len(carry), len(dcarry), len(ys))
        return [*carry, *ys], spread(has_tangent, [*dcarry, *dys], ZERO)

    def retyped(self, has_condition: bool) -> Retyped:
        """The loop for its operands' types. If it `has_condition`, all vary as that does too.

        They are cast outside, as a sum over devices cannot be in a step that only some take.
        """
        shared, carry, xs = self.inputs([x.type for x in self.op.operands])
        carry = tuple(common_types([self.inputs(self.body.input_types)[1], carry]))
        types = (*shared, *carry, *xs)
        while True:
            shared, carry, xs = self.inputs(types)
            rows = (*shared, *carry, *(x.row for x in xs))
            after, ys = self.outputs(retype(self.body, rows).output_types)
            grown = (*shared, *common_types([carry, after]), *xs)
            if has_condition:
                varying = Sharding(varying=grown[len(shared)].sharding.varying)
                grown = tuple(x.joined(varying) for x in grown)
            if grown == types:
                body = retype(self.body, rows, (*carry, *ys))
                return Retyped(self.op._replace(regions=(body,)), types)
            types = grown

    def pruned(self, used: Flags) -> Op:
        """The loop without the carries, xs and ys that the `used` results do not need."""
        carried, ys = self.outputs(used)
        while True:
            body = prune(self.body, (*carried, *ys))
            shared, read, xs = self.inputs(used_inputs(body))
            if either(carried, read) == carried:
                break
            carried = either(carried, read)
        groups = zip(self.inputs(self.op.operands), (shared, carried, xs), strict=True)
        kept = [chosen(*group) for group in groups]
        body = keep_inputs(body, (*shared, *carried, *xs))
        return self.like(body, kept[0], kept[1], kept[2], chosen(self.op.results, (*carried, *ys)))


class LoopPrimitive(Primitive):
    """The rules that are the same for `scan` and `while`."""

    shared_parameter = "shared"
    has_typed_regions = True

    def jvp_op(
        self, op: Op, primals: Values, tangents: Sequence[Tangent]
    ) -> tuple[Values, Sequence[Tangent]]:
        return Loop(op).jvp(primals, tangents)

    def catch_op(self, op: Op, operands: Values, faults: frozenset[str]) -> Caught:
        """The first failure is carried to the end, after the loop's own carry."""
        loop = Loop(op)
        body, checks = catch(op.body, faults)
        shared, carry, xs = loop.inputs(operands)
        no_failure = [NO_FAILURE, *blanks(checks)]

        def step(*inputs: Value) -> Values:
            state, before, rows = split_list(inputs, len(shared) + len(carry), len(no_failure))
            outputs, now = split_list(current().replay(body, [*state, *rows]), len(op.results))
            has_failed = before[0] >= 0
            pairs = zip(before, now, strict=True)
            after = [select(broadcast(has_failed, old.shape, ()), old, new) for old, new in pairs]
            next_carry, ys = loop.outputs(outputs)
            return [*next_carry, *after, *ys]

        types = [x.type for x in (*shared, *carry, *no_failure, *loop.inputs(body.inputs)[2])]
        both = loop.bind(
            build(body.name, types, step, op.source), shared, [*carry, *no_failure], xs
        )
        last_carry, failure, ys = split_list(both, len(carry), len(no_failure))
        return Caught([*last_carry, *ys], checks, failure)

    def twinned_params(self, op: Op) -> Params:
        shared, carried, _ = map(count_with_twins, Loop(op).inputs(op.operands))
        return {**op.params, "shared": shared, "carried": carried}


def invariant_part(body: Tape, shared: Values) -> Tape:
    """The pure operations of `body` that depend only on `shared`, with all their results."""
    varying = set(body.inputs).difference(shared)
    ops = []
    for op in body.ops:
        if op.has_effects or not varying.isdisjoint(op.operands):
            varying.update(op.results)
        else:
            ops.append(op)
    return Tape(f"invariant_{body.name}", shared, ops, [x for op in ops for x in op.results])
