"""Recognising outer products, and what is made from them by scaling and moving."""

import math
from collections.abc import Callable
from typing import NamedTuple

from lowering.tuning.graph import Graph
from lowering.tuning.idioms import is_summed_as_it_is
from lowering.tuning.shapes import Spread, spread, spread_of
from txpr.lists import at
from txpr.primitive import Producers, Values
from txpr.primitives.dot import free_axes
from txpr.tape import Op, Tape, cached_on_tape
from txpr.types import BOOL, FLOAT, Axes
from txpr.values import Value, is_literal

# A smaller product costs less than the kernels that its factors would need.
MIN_SIZE = 2**14
# How many operations may lie between an outer product and its reduction.
_MAX_STEPS = 16
# The same with the movements among them.
_MAX_SEARCH = 2 * _MAX_STEPS


class Outer(NamedTuple):
    """A product with no sum. Both factors have its batch axes, and each has some of the others."""

    left: Spread
    right: Spread

    @property
    def sides(self) -> tuple[Axes, Axes]:
        return self.left.axes, self.right.axes


def _outer_of(op: Op, producer: Producers) -> Outer | None:
    """The factors of `op`, if it is an outer product of floats that is larger than they are."""
    if op.name == "dot_general":
        factors = _factors_of_dot(op)
    elif op.name == "mul":
        spreads = (spread_of(x, producer(x)) for x in op.operands)
        factors = [x for x in spreads if x is not None]
    else:
        return None
    (result,) = op.results
    if len(factors) != 2 or result.type.kind != FLOAT:
        return None
    left, right = sorted(factors, key=lambda factor: factor.axes)
    sizes = [math.prod(at(result.shape, axes)) for axes in (left.axes, right.axes)]
    is_covered = math.prod(at(result.shape, {*left.axes, *right.axes})) == result.type.size
    return Outer(left, right) if is_covered and result.type.size > sum(sizes) else None


def _factors_of_dot(op: Op) -> list[Spread]:
    contracting, batch = op.params["contracting"], op.params["batch"]
    if math.prod(at(op.operands[0].shape, contracting[0])) != 1:
        return []
    factors, start = [], len(batch[0])
    for side, x in enumerate(op.operands):
        free = free_axes(x.ndim, side, contracting, batch)
        places = [*enumerate(batch[side]), *enumerate(free, start)]
        factors.append(spread(x, {axis: place for place, axis in places}))
        start += len(free)
    return factors


def _is_scaling(op: Op) -> bool:
    """Whether `op` may keep the form of an outer product, given such products and small scales."""
    if op.name == "add":
        return any(is_literal(x, 0) for x in op.operands)
    return op.name in ("mul", "div", "neg", "abs", "select", "stop_gradient", "name")


def _answer_if_finite(op: Op) -> bool | None:
    """For a test for NaN or infinity, as in `nan_to_num`: what it gives for a finite operand."""
    if op.name not in ("eq", "ne"):
        return True if op.name == "is_finite" else None
    x, y = op.operands
    if x is y:
        return op.name == "eq"
    return op.name == "ne" if is_literal(y, math.inf) or is_literal(y, -math.inf) else None


class Terms:
    """The operations that make the terms of a reduction from outer products and scales."""

    def __init__(self, producer: Producers) -> None:
        self._producer = producer
        # By their results, each after its operands. The broadcasts of scales are among them.
        self.ops: dict[Value, Op] = {}
        self.outers: dict[Value, Outer] = {}
        self.scales: dict[Value, Spread] = {}
        # The tests for NaN or infinity, with what each gives wherever the factors serve.
        self.tests: dict[Value, bool] = {}

    def add(self, x: Value, depth: int = 0) -> bool:
        """Add the operations that lead to `x`, and say whether it is made in that way."""
        if x in self.ops or x in self.scales:
            return True
        op = self._producer(x)
        if scale := spread_of(x, op):
            self.scales[x] = scale
        elif op is None or depth > _MAX_STEPS:
            return False
        elif outer := _outer_of(op, self._producer):
            self.outers[x] = outer
            for y in op.operands if op.name == "mul" else ():
                self.add(y)
        elif not self._add_operands(op, depth + 1):
            return False
        if op is not None:
            self.ops[x] = op
        return True

    def _add_operands(self, op: Op, depth: int) -> bool:
        if (answer := _answer_if_finite(op)) is not None:
            self.tests[op.results[0]] = answer
        elif not _is_scaling(op):
            return False
        is_step = all(self.add(y, depth) for y in op.operands)
        return is_step and not all(y in self.scales for y in op.operands)

    def steps(self) -> list[Op]:
        """The operations that have an outer product, or what was made from one, as an operand."""
        return [op for x, op in self.ops.items() if x not in self.scales and x not in self.outers]

    def taken_if_finite(self, choice: Op) -> Value:
        """The branch that a `select` on one of the tests takes wherever the factors serve."""
        mask, if_true, if_false = choice.operands
        return if_true if self.tests[mask] else if_false

    def obstacle(self) -> str | None:
        """Why the terms are not an outer product of two factors, if they are not."""
        sides = {outer.sides for outer in self.outers.values()}
        if len(sides) > 1:
            return "it multiplies outer products whose factors have different axes"
        for x, outer in self.outers.items():
            if not is_summed_as_it_is(x) or outer.left.x.dtype != x.dtype:
                return "a narrow float has too little range and too few digits to be regrouped"
        left, right = map(set, sides.pop())
        for op in self.steps():
            scales = [self.scales.get(x) for x in op.operands]
            if op.results[0].dtype == BOOL and op.results[0] not in self.tests:
                return "a condition varies within an outer product"
            if op.name == "div" and scales[1] is None:
                return "it divides by an outer product"
            if op.name == "select" and op.operands[0] in self.tests:
                if self.taken_if_finite(op) in self.scales:
                    return "it replaces the finite elements"
            elif op.name == "select" and not (scales[0] and set(scales[0].axes) <= left & right):
                return "a condition varies within an outer product"
            if any(x and not (set(x.axes) <= left or set(x.axes) <= right) for x in scales):
                return "a scale varies along the axes of both factors"
        return None


def _passes_on(op: Op, is_from_outer: Callable[[Value], bool], producer: Producers) -> bool:
    """Whether the results of `op` are outer products that were only scaled, moved or tested."""
    if op.primitive.is_movement:
        is_copied = op.primitive.is_expansion and op.results[0].type.size > op.operands[0].type.size
        return not is_copied and any(map(is_from_outer, op.operands))
    if not (
        _is_scaling(op) or op.name in ("integer_pow", "pow") or _answer_if_finite(op) is not None
    ):
        return False
    large = [x for x in op.operands if x.dtype != BOOL and not spread_of(x, producer(x))]
    return bool(large) and all(map(is_from_outer, large))


def reduces_outer_product(graph: Graph) -> bool:
    """Whether a large outer product reaches a sum, a norm or a product with a vector."""
    return not graph.target.has_thresholds or _reduces_outer_product(graph.tape)


@cached_on_tape
def _reduces_outer_product(tape: Tape) -> bool:
    found: set[Value] = set()
    broadcasts: dict[Value, Op] = {}
    for op in tape.ops:
        name = op.primitive.name
        if found and not found.isdisjoint(op.operands):
            is_dot_with_vector = name == "dot_general" and vector_side(op) is not None
            if is_dot_with_vector or name in ("reduce_sum", "reduce_norm"):
                return True
            if _passes_on(op, found.__contains__, broadcasts.get):
                found.update(op.results)
        elif name == "broadcast_in_dim":
            broadcasts[op.results[0]] = op
        elif name == "dot_general" or (name == "mul" and op.operands[0] in broadcasts):
            found.update(op.results if _is_large_outer(op, broadcasts.get) else ())
    return False


def _is_large_outer(op: Op, producer: Producers) -> bool:
    return op.results[0].type.size >= MIN_SIZE and _outer_of(op, producer) is not None


def vector_side(product: Op) -> int | None:
    """The operand of a `dot_general` whose free axes all have size 1, if there is one."""
    contracting, batch = product.params["contracting"], product.params["batch"]
    for side in (1, 0):
        x = product.operands[side]
        if set(at(x.shape, free_axes(x.ndim, side, contracting, batch))) <= {1}:
            return side
    return None


def unless_from_outer_product(values: Values, graph: Graph) -> str | None:
    """The objection to a canonical form of `values`, unless all come from large outer products."""
    known = graph.survey(_no_answers)

    def is_from_outer(x: Value, depth: int = 0) -> bool:
        if x not in known:
            op = graph.producer(x) if depth < _MAX_SEARCH and x.type.size >= MIN_SIZE else None
            known[x] = op is not None and (
                _is_large_outer(op, graph.producer)
                or _passes_on(op, lambda y: is_from_outer(y, depth + 1), graph.producer)
            )
        return known[x]

    return None if all(map(is_from_outer, values)) else "it is not made from a large outer product"


def _no_answers(graph: Graph) -> dict[Value, bool]:
    """Where a walk notes which values come from outer products, as it finds that out."""
    return {}
