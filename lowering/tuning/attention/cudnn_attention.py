"""Give attention and its gradient to cuDNN's fused kernels, which never store the scores.

It applies only to what cuDNN takes on every GPU that has them, and to the whole of an attention or
none of it. The kernels know a causal mask. Any other becomes a bias.
"""

import functools
import math
import operator
from typing import Literal as Choice
from typing import NamedTuple

from lowering.tuning.attention import formulas
from lowering.tuning.attention.axes import Axis, Labelled, Order, joined, sizes
from lowering.tuning.attention.formulas import Polynomial
from lowering.tuning.attention.fused_calls import Options, backward, forward
from lowering.tuning.attention.index import Index
from lowering.tuning.attention.masks import Condition, causal_reach
from lowering.tuning.attention.scores import Scores, Use, has_scores, scores_by_use
from lowering.tuning.graph import Graph
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Declined, Match, Outcome, Phase, Proposal, rewrite
from txpr.compose import broadcast, convert, reshape, select, total
from txpr.text.parameters import Exact
from txpr.types import DTYPES, F32
from txpr.values import Literal, Value

_MAX_DEPTH, _DEPTH_STEP = 128, 8
# cuDNN works on blocks of this side, and some versions refuse less.
_MIN_LENGTH = 64
# A kernel's grid has an axis for the batch and one for the heads, which CUDA limits to this.
_MAX_GRID = 2**16 - 1
# Some of the kernels count elements in 32 bits.
_MAX_ELEMENTS = 2**31 - 1
# The bias that leaves a key out. cuDNN goes wrong with the lowest float, and with infinity.
_LEFT_OUT = -(2.0**41)

Role = Choice["out", "dq", "dk", "dv"]


class _DeclinedError(Exception):
    """Why an attention stays as it is."""


def _require(holds: object, reason: str) -> None:
    if not holds:
        raise _DeclinedError(reason)


class _Result(NamedTuple):
    """A product that is `factor` times a result of the kernels."""

    role: Role
    factor: float


class _Attention:
    """Scores that cuDNN can take. It records each kernel once, when a result is first asked for."""

    def __init__(self, scores: Scores, graph: Graph) -> None:
        self._scores, self._graph, self._index = scores, graph, graph.survey(Index)
        if scores.logits is None or scores.keys is None:
            raise _DeclinedError("its logits have more than a fixed scale and masks")
        self._logits, self._keys = scores.logits, scores.keys
        self._sort_axes()
        self._read_mask()
        self._values: Labelled | None = None
        self._cotangents: Labelled | None = None
        for x in scores.cotangent_factors:
            self._meet(x, is_values=self._keys in x.order)
        self.results = {use.op.results[0]: self._result_of(use) for use in scores.uses}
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
        conditions, length = self._logits.conditions, self._keys.size
        key = conditions, self._queries, self._keys
        reaches = self._graph.survey(_reaches)
        if conditions and key not in reaches:
            reaches[key] = causal_reach(*key, self._graph.producer)
        reach = reaches.get(key)
        window = reach if reach and reach < length else 0
        self._options = Options(Exact(self._logits.scale), bool(reach), window)
        self._has_bias = bool(conditions) and not reach
        if self._has_bias:
            _require(all(x.counts_if != "zero" for x in conditions), "its logits have a bias")
            _require(len(self._logits.fills) == 1, "its masks have different fills")
            _require(
                self._q.value.dtype == DTYPES["bf16"], "float16 cannot hold its mask as a bias"
            )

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
            _require(not (self._has_bias and formula.is_masked), "its weights are masked again")
            self._meet(use.thin, is_values=over_keys)
            return _Result("out" if over_keys else "dv", factor)
        factor = formula.multiple_of(formulas.GRADIENT)
        is_masked = formula.is_masked or not self._has_bias
        if not (factor and is_masked and use.thin == (self._k if over_keys else self._q)):
            raise _DeclinedError("it has a derivative that is not a plain gradient")
        return _Result("dq" if over_keys else "dk", factor / self._logits.scale)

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
        _require(
            is_even or not (backward or self._has_bias), "it has an odd number of queries or keys"
        )

    def _check_sizes(self) -> None:
        batch, _, heads, _ = self._of_queries
        _require(
            all(math.prod(sizes(x)) <= _MAX_GRID for x in (batch, heads)),
            f"it has over {_MAX_GRID:,} examples or heads",
        )
        arrays = [self._of_queries, self._of_keys, *([self._of_mask] if self._has_bias else [])]
        _require(
            all(math.prod(sizes(joined(x))) <= _MAX_ELEMENTS for x in arrays),
            "an operand has 2**31 elements or more",
        )

    @property
    def _of_mask(self) -> list[Order]:
        """`[batch, heads, queries, keys]`, of which the mask need not depend on the first two."""
        used = {axis for x in self._logits.conditions for axis in x.mask.order}
        batch, queries, heads, _ = self._of_queries
        outer = (x if used.intersection(x) else () for x in (batch, heads))
        return [*outer, queries, (self._keys,)]

    def _arranged(self, x: Labelled | None, groups: list[Order]) -> Value:
        assert x is not None
        return x._replace(value=self._graph.current(x.value)).arranged(groups)

    @functools.cached_property
    def _allowed(self) -> Value:
        """The whole mask, with the axes `_of_mask`."""
        conditions = sorted(self._logits.conditions, key=self._place_of)
        masks = ((self._arranged(x.mask, self._of_mask), x.counts_if) for x in conditions)
        allowed: Value = functools.reduce(
            operator.and_, (mask if counts_if == "true" else ~mask for mask, counts_if in masks)
        )
        return allowed

    def _place_of(self, condition: Condition) -> tuple[int, int, Order]:
        """Where its mask is first read, which orders conditions alike in every process."""
        mask, order = condition.mask
        first = self._index.read_at[mask][0]
        return first, self._index.ops[first].operands.index(mask), order

    def _only_with_keys(self, x: Value, otherwise: float) -> Value:
        """`x`, which has a row for each query, but for the queries that see no key."""
        if not self._has_bias:
            return x
        return select(broadcast(total(self._allowed, [3]), x.shape, (0, 2, 1)), x, otherwise)

    @functools.cached_property
    def _operands(self) -> list[Value]:
        q = self._arranged(self._q, self._of_queries)
        k, v = (self._arranged(x, self._of_keys) for x in (self._k, self._values))
        if not self._has_bias:
            return [q, k, v]
        allowed = self._allowed
        # A bias would not hide a NaN, such as padding may hold.
        k = select(broadcast(total(allowed, [1, 2]), k.shape, (0, 1)), k, 0)
        # A query that sees no key gets the mean of the values: it is zero, and sees them all.
        is_blind = ~broadcast(total(allowed, [3]), allowed.shape, range(3))
        bias = select(allowed | is_blind, Literal(allowed.type.with_dtype(q.dtype), 0), _LEFT_OUT)
        return [self._only_with_keys(q, 0), k, v, bias]

    @functools.cached_property
    def _forward(self) -> tuple[Value, ...]:
        return forward(self._operands, self._options, self._is_trained)

    @functools.cached_property
    def _backward(self) -> dict[str, Value]:
        cotangents = self._arranged(self._cotangents, self._of_queries)
        dq, dk, dv = backward(self._operands, *self._forward, cotangents, options=self._options)
        return {"dq": self._only_with_keys(dq, 0), "dk": dk, "dv": dv}

    def record(self, use: Use) -> list[Value]:
        """Record what takes the place of one of the products."""
        (old,) = use.op.results
        role, factor = self.results[old]
        new = self._forward[0] if role == "out" else self._backward[role]
        if role == "out" and -math.inf in self._logits.fills:
            new = self._only_with_keys(new, math.nan)
        if not math.isclose(factor, 1):
            new = convert(new, F32) * factor
        order = joined(self._of_queries if role in ("out", "dq") else self._of_keys)
        return [
            reshape(convert(Labelled(new, order).arranged([use.axes.result]), old.dtype), old.shape)
        ]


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


@rewrite(made_by("dot_general"), Phase.FUSION, when=_may_fuse)
def cudnn_attention(match: Match) -> Outcome:
    found = match.graph.survey(scores_by_use).get(match.op.results[0])
    if found is None:
        return None
    scores, use = found
    attention = match.graph.survey(_attentions)[scores]
    if isinstance(attention, Declined):
        return attention
    objection = scores.other_reader and f"the scores are stored anyway, for {scores.other_reader}"
    return Proposal(functools.partial(attention.record, use), objection)
