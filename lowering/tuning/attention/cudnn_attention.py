"""Give attention and its gradient to cuDNN's fused kernels, which never store the scores.

It applies only to what cuDNN takes on every GPU that has them, and to the whole of an attention or
none of it. The kernels know a causal mask. Any other becomes part of the bias.
"""

import functools
import math
from typing import Literal as Choice
from typing import NamedTuple

from lowering.tuning.attention import formulas
from lowering.tuning.attention.axes import Axis, Labelled, Order, joined, sizes
from lowering.tuning.attention.bias import CombinedBias
from lowering.tuning.attention.formulas import Formula, Polynomial
from lowering.tuning.attention.fused_calls import Options, backward, forward
from lowering.tuning.attention.index import Index
from lowering.tuning.attention.masks import Condition, causal_reach
from lowering.tuning.attention.scores import Scores, Total, Use, has_scores, scores_by_use
from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.compose import convert, reshape, total
from txpr.text.parameters import Exact
from txpr.types import DTYPES, F32
from txpr.values import Value

_MAX_DEPTH, _DEPTH_STEP = 128, 8
# cuDNN works on blocks of this side, and some versions refuse less.
_MIN_LENGTH = 64
# A kernel's grid has an axis for the batch and one for the heads, which CUDA limits to this.
_MAX_GRID = 2**16 - 1
# Some of the kernels count elements in 32 bits.
_MAX_ELEMENTS = 2**31 - 1
_NO_GRADIENT = "it has a derivative that is not a plain gradient"

Role = Choice["out", "dq", "dk", "dv", "dbias"]


class _DeclinedError(Exception):
    """Why an attention stays as it is."""


def _require(holds: object, reason: str) -> None:
    if not holds:
        raise _DeclinedError(reason)


class _Result(NamedTuple):
    """A product or a sum that is `factor` times a result of the kernels."""

    role: Role
    factor: float
    order: Order


class _Attention:
    """Scores that cuDNN can take. It records each kernel once, when a result is first asked for."""

    def __init__(self, scores: Scores, graph: Graph) -> None:
        self._scores, self._graph, self._index = scores, graph, graph.survey(Index)
        if scores.logits is None or scores.keys is None:
            raise _DeclinedError("its logits have more than a fixed scale, masks and a bias")
        self._logits, self._keys = scores.logits, scores.keys
        self._sort_axes()
        self._read_mask()
        self._values: Labelled | None = None
        self._cotangents: Labelled | None = None
        for x in scores.cotangent_factors:
            self._meet(x, is_values=self._keys in x.order)
        self.results = {use.op.results[0]: self._result_of(use) for use in scores.uses}
        self.results |= {x.op.results[0]: self._result_of_total(x) for x in scores.totals}
        self._check_operands()
        self._check_sizes()

    def _sort_axes(self) -> None:
        """Tell the queries from the keys, and find the axes of each as cuDNN has them."""
        scores, keys, depth = self._scores, self._keys, self._scores.depth
        shared = len(scores.dot.params["batch"][0])
        left = scores.dot.operands[0].ndim - 1  # the axes that the result has from it
        of_left, of_right = (
            tuple(x for x in scores.order if start <= x.number < stop)
            for start, stop in ((shared, left), (left, math.inf))
        )
        _require((keys,) in (of_left, of_right), "its keys do not lie along one axis")
        is_swapped = of_left == (keys,)
        self._q, self._k = scores.factors[::-1] if is_swapped else scores.factors
        self._rows = of_right if is_swapped else of_left
        self._queries = max(self._rows, key=lambda x: x.size, default=Axis(0, 1))
        _require(
            min(self._queries.size, keys.size) >= _MIN_LENGTH,
            f"it has under {_MIN_LENGTH} queries or keys",
        )
        _require(
            depth.size <= _MAX_DEPTH and depth.size % _DEPTH_STEP == 0,
            f"a head's size is not a multiple of {_DEPTH_STEP} up to {_MAX_DEPTH}",
        )
        # Any split into batch and heads is right. This one seldom needs a transposition.
        heads = tuple(x for x in scores.batch if x.number == shared - 1)
        batch = tuple(x for x in scores.batch if x not in heads)
        groups = tuple(x for x in self._rows if x != self._queries)
        self._of_queries = [batch, (self._queries,), heads + groups, (depth,)]
        self._of_keys = [batch, (keys,), heads, (depth,)]

    def _read_mask(self) -> None:
        logits, length = self._logits, self._keys.size
        conditions = logits.conditions | {Condition(x.array, "zero") for x in logits.biases}
        key = conditions, self._queries, self._keys
        reaches = self._graph.survey(_reaches)
        if conditions and key not in reaches:
            reaches[key] = causal_reach(*key, self._graph.producer)
        reach = reaches.get(key)
        window = reach if reach and reach < length else 0
        self._options = Options(Exact(self._logits.scale), bool(reach), window)
        self._bias: CombinedBias | None = None
        self._is_masked = bool(logits.conditions) and not reach
        if not conditions or reach:
            return
        dtype = self._q.value.dtype
        _require(dtype == DTYPES["bf16"], "float16 cannot hold a bias that leaves a key out")
        _require(len(logits.fills) <= 1, "its masks have different fills")
        _require(len(logits.biases) <= 1, "its logits have several biases")
        _require(
            all(x.factor == 1 and x.array.value.dtype == dtype for x in logits.biases),
            "its bias would have to be rounded",
        )
        # Of `[batch, heads, queries, keys]`, the bias need not depend on the first two.
        used = {axis for x in conditions for axis in x.mask.order}
        batch, queries, heads, _ = self._of_queries
        outer = (x if used.intersection(x) else () for x in (batch, heads))
        self._of_bias = [*outer, queries, (self._keys,)]
        self._bias = CombinedBias(logits, self._index, lambda x: self._arranged(x, self._of_bias))

    def _meet(self, x: Labelled, is_values: bool) -> None:
        """Note the values or the result's cotangents, which must be the same in each product."""
        known = self._values if is_values else self._cotangents
        _require(known in (None, x), "its weights mix more than one array")
        if is_values:
            self._values = x
        else:
            self._cotangents = x

    def _result_of(self, use: Use) -> _Result:
        formula, axes = use.formula, use.axes
        over_keys = axes.summed == (self._keys,)
        is_whole = over_keys or set(axes.summed) == set(self._rows)
        _require(is_whole and set(axes.batch) == set(self._scores.batch), "a product mixes heads")
        _require(self._index.is_only_rounded(use.op.results[0]), "a result is wanted in 32 bits")
        if not isinstance(formula, Polynomial):
            raise _DeclinedError("its weights are not a plain softmax, as with dropout")
        if factor := formula.multiple_of(formulas.WEIGHTS):
            _require(use.op.operands[0].dtype != F32, "its weights are wanted in 32 bits")
            _require(not (self._is_masked and formula.is_masked), "its weights are masked again")
            self._meet(use.thin, is_values=over_keys)
            return _Result("out" if over_keys else "dv", factor, axes.result)
        _require(use.thin == (self._k if over_keys else self._q), _NO_GRADIENT)
        factor = self._multiple_of_gradient(formula) / self._logits.scale
        return _Result("dq" if over_keys else "dk", factor, axes.result)

    def _result_of_total(self, x: Total) -> _Result:
        is_of_bias = self._bias and self._logits.biases and {*x.order} <= {*joined(self._of_bias)}
        _require(is_of_bias, "its weights are summed, or their derivatives")
        _require(self._index.is_only_rounded(x.op.results[0]), "a result is wanted in 32 bits")
        return _Result("dbias", self._multiple_of_gradient(x.formula), x.order)

    def _multiple_of_gradient(self, formula: Formula) -> float:
        """By what the cotangents of the logits must be multiplied to give `formula`."""
        if not isinstance(formula, Polynomial):
            raise _DeclinedError(_NO_GRADIENT)
        factor = formula.multiple_of(formulas.GRADIENT) or 0.0
        _require(factor and (formula.is_masked or not self._is_masked), _NO_GRADIENT)
        return factor

    def _check_operands(self) -> None:
        scores, made_at = self._scores, self._index.made_at
        _require(self._values, "it has no values")
        products = [scores.dot, *(use.op for use in scores.uses)]
        _require(
            all(x.params["precision"] == "default" for x in products), "it asks for a precision"
        )
        backward = [x for x, result in self.results.items() if result.role != "out"]
        for x, readers, groups in [
            (self._k, self.results, self._of_keys),
            (self._values, self.results, self._of_keys),
            (self._cotangents, backward, self._of_queries),
        ]:
            if x is not None and readers:
                _require(x.value.dtype == self._q.value.dtype, "its operands' dtypes differ")
                _require(set(x.order) <= set(joined(groups)), "a product mixes heads")
                is_ready = made_at.get(x.value, -1) < min(made_at[y] for y in readers)
                _require(is_ready, "an operand is made too late")
        self._is_trained = bool(backward)
        is_even = self._keys.size % 2 == self._queries.size % 2 == 0
        _require(is_even or not (backward or self._bias), "it has an odd number of queries or keys")

    def _check_sizes(self) -> None:
        batch, _, heads, _ = self._of_queries
        _require(
            all(math.prod(sizes(x)) <= _MAX_GRID for x in (batch, heads)),
            f"it has over {_MAX_GRID:,} examples or heads",
        )
        arrays = [self._of_queries, self._of_keys, *([self._of_bias] if self._bias else [])]
        _require(
            all(math.prod(sizes(joined(x))) <= _MAX_ELEMENTS for x in arrays),
            "an operand has 2**31 elements or more",
        )

    def _arranged(self, x: Labelled | None, groups: list[Order]) -> Value:
        assert x is not None
        return x._replace(value=self._graph.current(x.value)).arranged(groups)

    @functools.cached_property
    def _operands(self) -> list[Value]:
        q = self._arranged(self._q, self._of_queries)
        k, v = (self._arranged(x, self._of_keys) for x in (self._k, self._values))
        if (bias := self._bias) is None:
            return [q, k, v]
        return [bias.unless_blind(q), bias.of_keys(k), v, bias.value()]

    @functools.cached_property
    def _forward(self) -> tuple[Value, ...]:
        return forward(self._operands, self._options, self._is_trained)

    @functools.cached_property
    def _backward(self) -> tuple[Value, ...]:
        cotangents = self._arranged(self._cotangents, self._of_queries)
        count = 4 if self._scores.totals else 3
        return backward(
            self._operands, *self._forward, cotangents, options=self._options, count=count
        )

    def _from_kernels(self, role: Role) -> Labelled:
        bias, of_queries = self._bias, joined(self._of_queries)
        if role == "out":
            out = self._forward[0]
            return Labelled(bias.of_result(out) if bias else out, of_queries)
        dq, dk, dv, *dbias = self._backward
        if role == "dq":
            return Labelled(bias.unless_blind(dq) if bias else dq, of_queries)
        if bias and role == "dbias":
            return Labelled(bias.of_gradient(*dbias), joined(self._of_bias))
        return Labelled(dk if role == "dk" else dv, joined(self._of_keys))

    def record(self, old: Value) -> list[Value]:
        """Record what takes the place of one of the `results`."""
        role, factor, order = self.results[old]
        new = self._from_kernels(role)
        # The masks may vary along axes over which the bias's own gradient is a sum.
        if spare := tuple(x for x in new.order if x not in order):
            value = total(new.arranged([spare, order]), [0])
        else:
            value = new.arranged([order])
        if not math.isclose(factor, 1):
            value = convert(value, F32) * factor
        return [reshape(convert(value, old.dtype), old.shape)]


def _reaches(graph: Graph) -> dict[object, int | None]:
    """The masks of a tape that have been worked out, as its layers share them."""
    return {}


def _attentions(graph: Graph) -> dict[Scores, _Attention | Declined]:
    found: dict[Scores, _Attention | Declined] = {}
    for scores in dict.fromkeys(scores for scores, _ in graph.survey(scores_by_use).values()):
        try:
            found[scores] = _Attention(scores, graph)
        except _DeclinedError as error:
            found[scores] = Declined(str(error))
    return found


def fusable_scores(graph: Graph) -> set[Value]:
    """The scores, and all that is made of them, that cuDNN need not store if nothing else does."""
    found = graph.survey(_attentions).items()
    return {x for scores, taken in found if isinstance(taken, _Attention) for x in scores.values}


def _may_fuse(graph: Graph) -> bool:
    return (
        graph.target.has_fused_attention and has_scores(graph) and bool(graph.survey(_attentions))
    )


def _scores_by_result(graph: Graph) -> dict[Value, Scores]:
    found = graph.survey(_attentions)
    return {x: scores for scores in found for x in scores.ends}


@rewrite(made_by(("dot_general", "reduce_sum")), Phase.FUSION, when=_may_fuse)
def cudnn_attention(match: Match) -> Outcome:
    (result,) = match.op.results
    if (scores := match.graph.survey(_scores_by_result).get(result)) is None:
        return None
    attention = match.graph.survey(_attentions)[scores]
    if isinstance(attention, Declined):
        return attention
    objection = scores.other_reader and f"the scores are stored anyway, for {scores.other_reader}"
    return Proposal(functools.partial(attention.record, result), objection)
