"""Where XLA's own fusion does better than a `tiles` kernel would."""

from lowering.kernels.tiles.domain import Domain, joins_equal_parts
from lowering.kernels.views import View
from lowering.tuning.fusion.groups import Group
from lowering.tuning.fusion.members import FUNCTIONS
from lowering.tuning.graph import Graph
from txpr.cost import total_flops
from txpr.tape import Op
from txpr.values import Value

# For less than this, the time to start a kernel is all that counts.
_MIN_SIZE = 2**12
# A kernel pays for each run of neighbouring elements that it reads, and for each matrix of scores.
_MIN_RUN, _MIN_MATRIX = 12, 128
_MIN_REPEATS = 64
# So few operations on so few elements take less time than calling a kernel. That is worth compiling
# them in a loop whose step has fewer FLOPs than this.
_FEW_MEMBERS, _MAX_SLIGHT, _MAX_SHORT_STEP = 4, 2**10, 2**19
_PLACING = ("pad", "concatenate", "dynamic_update_slice")
_FUSING = (*_PLACING[:2], "gather", "reduce_window")


def objection(group: Group, graph: Graph) -> str | None:
    domain = group.domain
    if domain.size < _MIN_SIZE:
        is_sooner = _is_slight(group) and graph.survey(_is_short_step)
        return "XLA starts it sooner, which counts in a loop of short steps" if is_sooner else None
    members = [x for x in group.members.values() if x.name != "dot_general"]
    if len(members) < len(group.members) and domain.size < _MIN_MATRIX * domain.matrices:
        return "it attends over few keys"
    reads = [
        read.view
        for member in members
        for read in member.reads
        if read.operand.type.size == domain.size and read.view.array not in group.made
    ]
    if any(map(_is_scattered, reads)):
        return "it reads short runs of elements"
    if domain.matrices or domain.columns or domain.has_totals:
        return None
    # Beside a pad, XLA may not vectorise these. Several then cost more than a pass over memory.
    if len([x for x in members if x.name in FUNCTIONS]) > 1:
        return None
    is_fed = any(_fuses_in_xla(graph.producer(x.array), domain.size) for x in reads if x.array)
    users = graph.survey(_fusing_users)
    if is_fed or any(x in users and not joins_equal_parts(users[x]) for x in group.made):
        return "XLA fuses it with an operation that the kernel lacks"
    return None


def _is_slight(group: Group) -> bool:
    """Whether it is a few elementwise operations on a few elements."""
    size, members = group.domain.size, group.members.values()
    is_elementwise = group.domain == Domain(size) and not any(x.is_final for x in members)
    return is_elementwise and size < _MAX_SLIGHT and len(members) <= _FEW_MEMBERS


def _is_short_step(graph: Graph) -> bool:
    is_in_loop = graph.enclosing is not None and graph.enclosing.name in ("scan", "while")
    return is_in_loop and total_flops(graph.tape) < _MAX_SHORT_STEP


def _is_scattered(view: View) -> bool:
    *outer, inner = view.flat
    if any(x.stride == 0 and x.size >= _MIN_REPEATS for x in outer):  # one row, which is read once
        return False
    if inner.stride not in (0, 1):
        return not outer or outer[-1].stride != 1 or min(inner.size, outer[-1].size) < _MIN_RUN
    return inner.size < _MIN_RUN


def _fuses_in_xla(op: Op | None, size: int) -> bool:
    if op is None or op.name not in _FUSING or joins_equal_parts(op):
        return False
    return 2 * op.results[0].type.size >= size


def _fusing_users(graph: Graph) -> dict[Value, Op]:
    """The values that are only made to be padded, joined or written into an array, and by what."""
    ops = (op for op in graph.tape.ops if op.name in _PLACING)
    return {x: op for op in ops for x in op.operands if graph.uses(x) == 1}
