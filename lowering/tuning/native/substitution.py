"""Give triangular systems to the native kernel, which reads them in the order that they have.

LAPACK wants its matrices by columns, so XLA transposes both operands and the result. Its threads
also go on spinning after a call, on the cores that XLA's need.
"""

from lowering.tuning.native.recording import recorded, through_views
from lowering.tuning.patterns import made_by
from lowering.tuning.rules import Match, Outcome, Phase, Proposal, rewrite
from txpr.tape import Op
from txpr.types import F32

# A smaller system does not fill a strip. The solutions of a larger one leave the second cache.
_MIN_ROWS, _MAX_ROWS = 16, 2048


def _is_of_floats(op: Op) -> bool:
    return op.results[0].dtype == F32 and op.results[0].type.size > 0


@rewrite(made_by("triangular_solve", where=_is_of_floats), Phase.NATIVE, needs_kernels=True)
def substitution(match: Match) -> Outcome:
    is_faster = _MIN_ROWS <= match.op.operands[0].shape[-1] <= _MAX_ROWS
    return Proposal(
        lambda: recorded(through_views("substitution", match.op, match.graph)),
        None if is_faster else "LAPACK is as fast for so few rows, or so many",
    )
