"""Dropping what only tells derivatives or XLA's partitioner how a value lies on a mesh."""

from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite


@rewrite(made_by(("pcast", "shard_like")), Phase.CANONICAL, needs_kernels=True)
def no_annotations(match: Match) -> Outcome:
    """In the program of one device these are the identity, and would stand between fusions."""
    return Proposal(lambda: match.op.operands[:1])
