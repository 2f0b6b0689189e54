"""Move out of a `scan`, to after it, the products that no later step waits for.

A backward loop adds a small product to each weight's gradient at each step, and so reads and writes
the whole gradient each time. With the factors stacked, the sum over the steps is one product. An
output layer that only feeds the results becomes one product too.
"""

import functools
import operator
from collections.abc import Iterator

from lowering.tuning.loops.before_loop import weights_side
from lowering.tuning.loops.body import CARRIED, NO_ROOM, SAME, Body, Stacks, is_plain
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import Builder, bind, current
from txpr.compose import convert
from txpr.cost import cost
from txpr.lists import shifted, split_list
from txpr.passes.prune import prune
from txpr.primitive import Values
from txpr.tape import Op, Tape, use_counts
from txpr.types import accumulator
from txpr.values import Value

# A product whose sums have this many terms runs at full speed inside the loop.
_DEEP = 128
# A smaller total is read and written in less time than its factors are stacked.
_MIN_TOTAL = 2**8


@rewrite(made_by("scan", where=lambda op: op.params["length"] > 1), Phase.LOOPS)
def after_loop(match: Match) -> Outcome:
    plan = _Plan(Body(match.op, match.target))
    if plan.terms or plan.late:
        return Proposal(lambda: plan.recorded(match.op.operands))
    return Declined(NO_ROOM) if plan.stacks.has_refused else None


def _are_summed_alike(x: Value, y: Value) -> bool:
    return accumulator(x.dtype) == accumulator(y.dtype)


def _rearranges(op: Op) -> bool:
    """Whether `op` only moves or negates elements, so that a sum may come before it."""
    return op.name == "neg" or (op.primitive.is_view and not op.primitive.is_expansion)


class _Plan:
    """What can leave one loop, and the recording of that loop without it."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.next_carry, self.ys = body.loop.outputs(body.tape.outputs)
        self.stacks, self._stacked = Stacks(body), {y for y in self.ys if body.level(y) == CARRIED}
        # What the work after the loop reads of each step.
        self._read: list[Value] = []
        # For each carry that is a running total: the terms that leave.
        self.terms: dict[int, list[Value]] = {}
        # The values that are computed after the loop on the way to its stacked results.
        self.late: set[Value] = set()
        for position in range(len(body.carry)):
            self._plan_total(position)
        self._plan_outputs()

    def _admits(self, values: Values) -> bool:
        """Note that `values` are read after the loop, if there is room for their stacks."""
        if not self.stacks.admit([x for x in values if x not in self._stacked]):
            return False
        self._read += values
        return True

    def _sole_producer(self, x: Value) -> Op | None:
        return self.body.producers.get(x) if use_counts(self.body.tape)[x] == 1 else None

    def _way_to_product(self, x: Value) -> list[Op]:
        """The product that `x` is a rearrangement of, then the rearrangements; or nothing."""
        way = []
        while (op := self._sole_producer(x)) and _rearranges(op):
            way.append(op)
            x = op.operands[0]
        if op is None or op.name != "dot_general" or SAME in map(self.body.level, op.operands):
            return []
        is_shallow = cost(op).flops < 2 * _DEEP * x.type.size
        is_large = x.type.size >= self.body.target.threshold(_MIN_TOTAL)
        return [op, *way[::-1]] if is_shallow and is_large else []

    def _terms(self, result: Value) -> Iterator[tuple[Value, bool]]:
        """The terms of a sum, and whether each reaches it with all the digits that it has.

        Narrow floats are widened to be added, and such a sum may be narrowed and added again.
        """
        pending = [(result, {result.dtype})]
        while pending:
            x, dtypes = pending.pop()
            op = self._sole_producer(x)
            if op and op.name == "add":
                pending.extend((y, dtypes) for y in op.operands)
            elif op and op.name == "convert_element_type" and _are_summed_alike(x, *op.operands):
                pending.append((op.operands[0], dtypes | {op.operands[0].dtype}))
            else:
                yield x, dtypes <= {x.dtype, accumulator(x.dtype)}

    def _plan_total(self, position: int) -> None:
        total, terms = self.body.carry[position], dict(self._terms(self.next_carry[position]))
        if (
            not terms.get(total)
            or use_counts(self.body.tape)[total] != 1
            or not total.type.is_inexact
        ):
            return
        ways = {x: self._way_to_product(x) for x, is_intact in terms.items() if is_intact}
        leaving = [x for x, way in ways.items() if way and self._admits(way[0].operands)]
        if leaving:
            self.terms[position] = leaving

    def _next_carry_without(self, terms: Values) -> list[Value]:
        """Record the totals without `terms`. The other terms stay grouped as they were written."""
        left: dict[Value, Value | None] = dict.fromkeys(terms)
        for op in self.body.tape.ops:
            if not left.keys().isdisjoint(op.operands):
                rest = [y for x in op.operands if (y := left.get(x, x)) is not None]
                if len(rest) == len(op.operands):
                    rest = list(current().repeat(op, rest))
                left[op.results[0]] = rest[0] if rest else None
        return [left.get(x) or x for x in self.next_carry]

    def _plan_outputs(self) -> None:
        body = self.body
        needed = prune(
            Tape("next", body.tape.inputs, body.tape.ops, [*self.next_carry, *self._read])
        )
        staying = {x for op in needed.ops for x in op.results}
        late: dict[Value, Op] = {}
        for op in body.tape.ops:
            if not staying.isdisjoint(op.results):
                continue
            is_product = weights_side(body, op) is not None and body.level(op.results[0]) == CARRIED
            if is_product or not late.keys().isdisjoint(op.operands):
                if not is_plain(op):
                    return
                late.update(dict.fromkeys(op.results, op))
        read = [x for op in late.values() for x in op.operands if x not in late]
        products = [x for x, op in late.items() if op.name == "dot_general"]
        fits = all(map(self.stacks.fits, late)) and Stacks(body).admit(products)
        if late and fits and self._admits(read):
            self.late = set(late)

    def recorded(self, operands: Values) -> Values:
        body = self.body
        carried = [x for x in dict.fromkeys(self._read) if body.level(x) == CARRIED]
        staying = list(dict.fromkeys([*(y for y in self.ys if y not in self.late), *carried]))
        terms = [x for leaving in self.terms.values() for x in leaving]
        with Builder(body.tape.name, body.tape.inputs, body.tape.ops) as builder:
            builder.source = body.loop.op.source
            next_carry = self._next_carry_without(terms)
            tape = prune(builder.finish([*next_carry, *staying]))
        last, stacked = split_list(
            body.loop.bind(tape, *body.loop.inputs(operands)), len(next_carry)
        )
        stacks = dict(zip(staying, stacked, strict=True))
        known = {x: stacks[x] for x in carried}

        late = [y for y in self.ys if y in self.late]
        stacks.update(zip(late, body.outside(late, known, self.late), strict=True))
        factors = [x for term in terms for x in self._way_to_product(term)[0].operands]
        outside = dict(zip(factors, body.outside(factors, known), strict=True))
        totals = list(last)
        for position, leaving in self.terms.items():
            sums = functools.reduce(
                operator.add, (self._over_all_steps(x, outside) for x in leaving)
            )
            totals[position] = convert(
                convert(last[position], sums.dtype) + sums, last[position].dtype
            )
        return [*totals, *(stacks[y] for y in self.ys)]

    def _over_all_steps(self, term: Value, outside: dict[Value, Value]) -> Value:
        product, *rearrangements = self._way_to_product(term)
        contracting = tuple((0, *shifted(axes)) for axes in product.params["contracting"])
        batch = tuple(shifted(axes) for axes in product.params["batch"])
        params = {**product.params, "contracting": contracting, "batch": batch}
        if (wide := accumulator(term.dtype)) != term.dtype:
            params["dtype"] = wide
        x = bind("dot_general", *(outside[x] for x in product.operands), **params)
        for op in rearrangements:
            x = bind(op.name, x, **op.params)
        return x
