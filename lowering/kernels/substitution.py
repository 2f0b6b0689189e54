"""The plan for a `triangular_solve`, which native/substitution.cc runs."""

from lowering.kernels.plan import Plan, planner, require
from lowering.kernels.views import stored
from txpr.types import F32


@planner
def substitution(plan: Plan) -> None:
    """For a body that reads two views, and solves the system that they give."""
    require(len(plan.body.outputs) == 1 and not plan.body.has_effects)
    (x,) = plan.body.outputs
    op = plan.producers[x]
    require(op.name == "triangular_solve" and x.dtype == F32 and x.type.size)
    batch, down, across = range(x.ndim - 2), [x.ndim - 2], [x.ndim - 1]
    a, b = (plan.views[y] for y in op.operands)
    is_transposed = op.params["transposed"]
    plan.add(int(op.params["lower"] != is_transposed), int(op.params["unit"]))
    plan.add_operand(a.grouped(batch, *((across, down) if is_transposed else (down, across))))
    plan.add_operand(b.grouped(batch, down, across))
    plan.add_result(stored(x).grouped(batch, down, across))
