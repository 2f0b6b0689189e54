"""Finding the scores of attention, and following them to the products that they end in.

Any product of 16-bit floats may make scores. A walk from it gives each array of their size, or of
their rows, an order of axes and a formula. It takes in the backward pass if that is on the tape.
"""

import heapq
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lowering.tuning.attention import formulas
from lowering.tuning.attention.axes import (
    MOVES,
    Axis,
    Labelled,
    Mixing,
    Order,
    grouped,
    is_half,
    joined,
    mixing,
    operand_orders,
)
from lowering.tuning.attention.formulas import Bias, Formula, Logits, Polynomial
from lowering.tuning.attention.index import Index
from lowering.tuning.attention.masks import Condition, conditions_of, highest_fill
from lowering.tuning.graph import Graph
from txpr.lists import at, without
from txpr.primitives.elementwise import Elementwise
from txpr.tape import Op
from txpr.types import FLOAT
from txpr.values import Value

# With no maximum of a row within so many operations, a product makes no scores.
_MAX_TO_PEAK = 24
_MAX_OPERATIONS = 256
# A fill that is scaled by less may be a logit like any other.
_MIN_SCALE_OF_FILL = 2**-8


class Use(NamedTuple):
    """A product `op` that sums over an axis of the scores, with a `thin` array."""

    op: Op
    formula: Formula
    axes: Mixing
    thin: Labelled


class Total(NamedTuple):
    """A sum `op` of the scores that keeps the keys, as the gradient of a shared bias is."""

    op: Op
    formula: Formula
    order: Order


class Scores:
    """The walk from the product `dot`, and what it has found.

    Attributes:
        order: The axes of the product's result, by their positions there.
        keys: The one of those along which a maximum is taken.
        factors: The product's operands.
        logits: Those of the softmax, if they are known.
        cotangent_factors: The operands of the product that gives the cotangents of the weights.
        uses: The products in which the scores end.
        totals: The sums in which they end.
        other_reader: What else reads an array of the scores' size, so that it must be stored.
    """

    def __init__(self, dot: Op, index: Index) -> None:
        self.dot, self._index, (result,) = dot, index, dot.results
        self.order = tuple(Axis(i, size) for i, size in enumerate(result.shape) if size > 1)
        self.batch = tuple(x for x in self.order if x.number < len(dot.params["batch"][0]))
        self.depth = Axis(-1, math.prod(at(dot.operands[0].shape, dot.params["contracting"][0])))
        self.keys: Axis | None = None
        self.logits: Logits | None = None
        self.factors = self._factors(dot, self.order)
        self.cotangent_factors: list[Labelled] = []
        self.uses: list[Use] = []
        self.totals: list[Total] = []
        self.other_reader: str | None = None
        self._known: dict[Value, tuple[Order, Formula]] = {}
        self._pending: list[int] = []
        if self.factors and all(is_half(x.value) for x in self.factors):
            self._learn(result, self.order, Logits())
            self._walk()

    @property
    def values(self) -> Collection[Value]:
        """The arrays that the walk has passed."""
        return self._known.keys()

    @property
    def ends(self) -> list[Value]:
        """The results of the `uses` and the `totals`."""
        return [x.op.results[0] for ends in (self.uses, self.totals) for x in ends]

    def _factors(self, dot: Op, result: Order) -> list[Labelled]:
        orders = operand_orders(dot, result, self.depth)
        return list(map(self._index.origin, dot.operands, orders)) if orders else []

    def _learn(self, x: Value, order: Order, formula: Formula) -> None:
        self._known[x] = order, formula
        for position in self._index.read_at[x]:
            heapq.heappush(self._pending, position)
        if x in self._index.outputs:
            self.other_reader = "the tape's results"

    def _walk(self) -> None:
        done: set[int] = set()
        while self._pending:
            if (position := heapq.heappop(self._pending)) in done:
                continue
            if len(done) > (_MAX_OPERATIONS if self.keys else _MAX_TO_PEAK):
                self.uses.clear()
                return
            op = self._index.ops[position]
            if self._finds_cotangents(op):  # which are followed up to here first
                heapq.heappush(self._pending, position)
                continue
            done.add(position)
            if not self._follow(op):
                self.other_reader = op.name
        if self.keys is None:
            self.uses.clear()

    def _finds_cotangents(self, op: Op) -> bool:
        """Learn the product from which `op` takes the cotangents of the weights, if it does."""
        if self.cotangent_factors or op.name not in ("mul", "div"):
            return False
        known = [self._known[x] for x in op.operands if x in self._known]
        if len(known) != 1 or not isinstance(known[0][1], Polynomial):
            return False
        x, maker = self._made(next(x for x in op.operands if x not in self._known), known[0][0])
        if maker is None or maker.name != "dot_general" or set(x.order) != set(self.order):
            return False
        self.cotangent_factors = self._factors(maker, x.order)
        if self.cotangent_factors:
            self._learn(x.value, x.order, formulas.COTANGENTS)
        return bool(self.cotangent_factors)

    def _made(self, value: Value, order: Order) -> tuple[Labelled, Op | None]:
        """An array as it was before it was moved, scaled or masked, and what makes that."""
        x = self._index.origin(value, order)
        op = self._index.producer(x.value)
        if op is None or op.name not in ("convert_element_type", "select", "mul", "div", "neg"):
            return x, op
        floats = [y for y in op.operands if y.type.kind == FLOAT and self._index.number(y) is None]
        return self._made(floats[0], x.order) if len(floats) == 1 else (x, op)

    def _follow(self, op: Op) -> bool:
        """Learn the result of `op`, or note it as a use. False if it is neither."""
        side = next(i for i, x in enumerate(op.operands) if x in self._known)
        order, formula = self._known[op.operands[side]]
        if op.name == "dot_general":
            axes, thin = mixing(op, side, order, self.depth), op.operands[1 - side]
            if axes is None or thin in self._known or len(order) < len(self.order):
                return False
            self.uses.append(Use(op, formula, axes, self._index.origin(thin, axes.thin)))
        elif op.name in MOVES:
            if (moved := self._moved(op, order)) is None:
                return False
            self._learn(op.results[0], moved, formula)
        elif op.name in ("reduce_max", "reduce_sum"):
            return self._follow_reduction(op, order, formula)
        elif isinstance(op.primitive, Elementwise) or op.name == "stop_gradient":
            if any(self._known[x][0] != order for x in op.operands if x in self._known):
                return False
            self._learn(op.results[0], order, self._formula(op, order))
        else:
            return False
        return True

    def _moved(self, op: Op, order: Order) -> Order | None:
        if op.name == "reshape":
            return order
        if (groups := grouped(order, op.operands[0].shape)) is None:
            return None
        if op.name == "transpose":
            return joined(at(groups, op.params["permutation"]))
        # A broadcast may only give a row's value back to each of its keys.
        placed = dict(zip(op.params["dims"], groups, strict=True))
        shape = op.results[0].shape
        new = {i: size for i, size in enumerate(shape) if size > 1 and not placed.get(i)}
        if new and (self.keys is None or self.keys in order or [*new.values()] != [self.keys.size]):
            return None
        return joined(
            (self.keys,) if self.keys and i in new else placed.get(i, ()) for i in range(len(shape))
        )

    def _follow_reduction(self, op: Op, order: Order, formula: Formula) -> bool:
        groups, axes = grouped(order, op.operands[0].shape), op.params["axes"]
        reduced = () if groups is None else joined(at(groups, axes))
        if self.keys is None and op.name == "reduce_max" and len(reduced) == 1:
            (self.keys,) = reduced
        if groups is None:
            return False
        if reduced not in ((), (self.keys,)):
            is_total = op.name == "reduce_sum" and len(order) == len(self.order)
            if not is_total or self.keys in reduced:
                return False
            self.totals.append(Total(op, formula, joined(without(groups, axes))))
            return True
        if reduced and op.name == "reduce_sum":
            formula = formula.summed() if isinstance(formula, Polynomial) else None
        elif reduced and isinstance(formula, Logits) and formula.stage == "plain":
            formula = formula._replace(stage="peak")
        elif reduced:
            formula = None
        self._learn(op.results[0], joined(without(groups, axes)), formula)
        return True

    def _formula(self, op: Op, order: Order) -> Formula:
        given = [self._known[x][1] if x in self._known else self._constant(x) for x in op.operands]
        if op.name in ("stop_gradient", "convert_element_type"):
            (result,) = op.results
            return given[0] if result.type.kind == FLOAT and result.dtype.itemsize > 1 else None
        if any(isinstance(x, Logits) for x in given):
            return self._of_logits(op, order, given)
        if op.name == "select":
            return self._selected(op, order, given)
        return _of_polynomials(op, given)

    def _constant(self, x: Value) -> Formula:
        number = self._index.number(x)
        return None if number is None or not math.isfinite(number) else formulas.ONE.scaled(number)

    def _of_logits(self, op: Op, order: Order, given: Sequence[Formula]) -> Formula:
        side, logits = next((i, x) for i, x in enumerate(given) if isinstance(x, Logits))
        if op.name == "exp" and logits.stage == "shifted" and self.logits in (None, logits):
            self.logits = logits
            return formulas.EXPONENTIALS
        if (
            op.name == "sub"
            and logits.stage == "plain"
            and given[1] == logits._replace(stage="peak")
        ):
            return logits._replace(stage="shifted")
        others = without(op.operands, [side])
        if not others or any(x in self._known for x in others):
            return None
        number = self._index.number(others[-1])
        if logits.stage != "plain":
            return logits if (op.name, logits.stage, number) == ("max", "peak", -math.inf) else None
        if op.name == "add":
            added = Bias(self._index.origin(others[0], order), 1.0, logits.conditions)
            return logits._replace(biases=(*logits.biases, added))
        if number is None:
            return None
        if op.name == "mul" or (op.name, side) == ("div", 0):
            return _scaled(logits, number, op.name == "div")
        if op.name == "select" and number <= highest_fill(op.results[0].dtype):
            conditions = logits.conditions | self._conditions(op, order, side)
            return logits._replace(conditions=conditions, fills=logits.fills | {number})
        return None

    def _conditions(self, select: Op, order: Order, side: int) -> set[Condition]:
        """Those under which `select` takes its operand `side`."""
        mask = Labelled(select.operands[0], order)
        return set(conditions_of(mask, side == 2, self._index.producer))

    def _selected(self, op: Op, order: Order, given: Sequence[Formula]) -> Formula:
        """Zeroing the masked keys changes no term that has the exponentials as a factor."""
        side = 2 if _is_zero(given[1]) else 1
        kept = given[side]
        if not (isinstance(kept, Polynomial) and _is_zero(given[3 - side])):
            return None
        if _is_zero(kept):
            return formulas.ZERO
        is_own = self.logits and self._conditions(op, order, side) <= self.logits.conditions
        return kept._replace(is_masked=True) if is_own else None


def _is_zero(formula: Formula) -> bool:
    return isinstance(formula, Polynomial) and not formula.coefficients


def _scaled(logits: Logits, number: float, divides: bool) -> Logits | None:
    if not 0 < number < math.inf:
        return None
    factor = 1 / number if divides else number
    if (logits.conditions or logits.biases) and factor < _MIN_SCALE_OF_FILL:
        return None
    return logits._replace(
        scale=logits.scale * factor,
        biases=tuple(x._replace(factor=x.factor * factor) for x in logits.biases),
        fills=frozenset(x * factor for x in logits.fills),
    )


def _of_polynomials(op: Op, given: Sequence[Formula]) -> Formula:
    # The derivative of the maximum is a zero, shared among a number of ties that has no formula.
    if (op.name == "mul" and any(map(_is_zero, given))) or (
        op.name == "div" and _is_zero(given[0])
    ):
        return formulas.ZERO
    match op.name, given:
        case "neg", [Polynomial() as x]:
            return x.scaled(-1)
        case "add", [Polynomial() as x, Polynomial() as y]:
            return x.plus(y)
        case "sub", [Polynomial() as x, Polynomial() as y]:
            return x.plus(y.scaled(-1))
        case "mul", [Polynomial() as x, Polynomial() as y]:
            return x.times(y)
        case "div", [Polynomial() as x, Polynomial() as y]:
            reciprocal = y.reciprocal()
            return None if reciprocal is None else x.times(reciprocal)
    return None


def scores_by_use(graph: Graph) -> dict[Value, tuple[Scores, Use]]:
    """For the result of each product in which scores end, those scores and that use."""
    if not (graph.has("exp") and graph.has("reduce_max") and graph.has("dot_general")):
        return {}
    index = graph.survey(Index)
    found = (Scores(op, index) for op in graph.tape.ops if op.name == "dot_general")
    return {use.op.results[0]: (scores, use) for scores in found for use in scores.uses}


def has_scores(graph: Graph) -> bool:
    return bool(graph.survey(scores_by_use))
