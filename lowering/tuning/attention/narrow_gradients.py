"""Multiply by the cotangents of bfloat16 attention's scores in bfloat16.

The scores are float32, and so are their cotangents. As written, the queries and the keys would be
widened for the two products of the backward pass, which take twice as long so.
"""

from lowering.tuning.attention.index import Index
from lowering.tuning.attention.scores import has_scores, scores_by_use
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.builder import bind
from txpr.compose import convert
from txpr.types import DTYPES, F32
from txpr.values import Value

_BF16 = DTYPES["bf16"]


@rewrite(made_by("dot_general"), Phase.FUSION, on_mesh=True, when=has_scores)
def narrow_gradients(match: Match) -> Outcome:
    op = match.op
    scores, use = match.graph.survey(scores_by_use).get(op.results[0], (None, None))
    if scores is None or use is None or use.thin not in scores.factors:
        return None
    # Operands that the user has widened ask for more digits. In float16, cotangents may underflow.
    is_asked = scores.dot.operands[0].dtype != _BF16 or op.params["precision"] != "default"
    if is_asked or op.operands[0].dtype != F32:
        return None
    if not match.graph.survey(Index).is_only_rounded(op.results[0]):
        return None

    def record() -> list[Value]:
        narrow = (convert(x, _BF16) for x in op.operands)
        return [bind(op.name, *narrow, **{**op.params, "dtype": F32})]

    return Proposal(record)
