"""The one bias that cuDNN takes, made of the masks of an attention and of its own bias.

cuDNN finds the weights of the backward pass from each row's `logsumexp`, which has no digits left
for that if the whole row is very low. So no row of the bias is.
"""

import functools
import math
import operator
from collections.abc import Callable, Collection

from lowering.tuning.attention.axes import Labelled, Order
from lowering.tuning.attention.formulas import Logits
from lowering.tuning.attention.index import Index
from lowering.tuning.attention.masks import Condition, highest_fill
from txpr.builder import bind
from txpr.compose import broadcast, convert, select, total, unreduce
from txpr.types import DTYPES, F32
from txpr.values import Literal, Value

_BF16 = DTYPES["bf16"]
# The bias that leaves a key out. cuDNN goes wrong with the lowest float, and with infinity.
_LEFT_OUT = -(2.0**41)
# A row whose greatest bias is beyond this is moved to 0. In bfloat16 that rounds none that counts.
_MAX_PEAK = 2.0**8


class CombinedBias:
    """It records each array on first use. `arranged` gives `[batch, heads, queries, keys]`."""

    def __init__(self, logits: Logits, index: Index, arranged: Callable[[Labelled], Value]) -> None:
        self._logits, self._index, self._arranged = logits, index, arranged

    def _where(self, conditions: Collection[Condition]) -> Value:
        ordered = sorted(conditions, key=self._place_of)
        masks = ((self._arranged(x.mask), x.counts_if) for x in ordered)
        holds: Value = functools.reduce(
            operator.and_, (mask if counts_if == "true" else ~mask for mask, counts_if in masks)
        )
        return holds

    def _place_of(self, condition: Condition) -> tuple[int, int, Order]:
        """Where its mask is first read, which orders conditions alike in every process."""
        mask, order = condition.mask
        first = self._index.read_at[mask][0]
        return first, self._index.ops[first].operands.index(mask), order

    @functools.cached_property
    def _allowed(self) -> Value:
        return self._where(self._logits.conditions)

    def _filled(self, x: Value, conditions: Collection[Condition]) -> Value:
        if not conditions:
            return x
        (fill,) = self._logits.fills
        return select(self._where(conditions), x, fill)

    @functools.cached_property
    def _as_written(self) -> Value:
        """The logits that products of zero would have."""
        (own,) = self._logits.biases
        added = convert(self._arranged(own.array), F32)
        earlier = self._filled(Literal(added.type, 0), own.earlier)
        return self._filled(earlier + added, self._logits.conditions - own.earlier)

    @functools.cached_property
    def _peaks(self) -> Value:
        return bind("reduce_max", self._as_written, axes=(3,))

    @functools.cached_property
    def _is_blind(self) -> Value:
        """The queries that see no key, and whose products are therefore lost in the logits."""
        if self._logits.biases:
            return self._peaks <= highest_fill(F32)
        return ~total(self._allowed, [3])

    def value(self) -> Value:
        """The operand. To a blind query it shows the keys whose values that gets the mean of."""
        if not self._logits.biases:
            is_seen = self._allowed | unreduce(self._is_blind, self._allowed.shape, (3,))
            return select(is_seen, Literal(is_seen.type.with_dtype(_BF16), 0), _LEFT_OUT)
        shifts = select(bind("abs", self._peaks) > _MAX_PEAK, self._peaks, 0)
        shifted = self._as_written - unreduce(shifts, self._as_written.shape, (3,))
        return convert(select(shifted < _LEFT_OUT, _LEFT_OUT, shifted), _BF16)

    def unless_blind(self, x: Value, otherwise: float = 0) -> Value:
        """`x`, which is laid out as the queries are, but for those that see no key."""
        return select(broadcast(self._is_blind, x.shape, (0, 2, 1)), otherwise, x)

    def of_result(self, out: Value) -> Value:
        """`out`, with NaN where all logits are -inf. A bias's shift has seen to that."""
        has_no_softmax = -math.inf in self._logits.fills and not self._logits.biases
        return self.unless_blind(out, math.nan) if has_no_softmax else out

    def of_keys(self, k: Value) -> Value:
        """`k` with zeros for the keys that no query may see. A bias would not hide a NaN there."""
        if not self._logits.conditions:
            return k
        return select(broadcast(total(self._allowed, [1, 2]), k.shape, (0, 1)), k, 0)

    def of_gradient(self, dbias: Value) -> Value:
        """`dbias` with zeros for the masked keys, as a blind query gives weight to those too."""
        return select(self._allowed, dbias, 0) if self._logits.conditions else dbias
