"""Keep XLA from fusing a long chain of operations, such as an unrolled loop, into one kernel.

Its time for a kernel grows with up to the fourth power of the kernel's size: the gradient of 50
steps of a pendulum takes ten seconds. So values are sorted into bands by their depth, and a barrier
goes where a chain passes from one band to the next. A value that is read much later, as by a
backward pass, gets none, since XLA can compute it again from the start of its band.
"""

from txpr.builder import bind, current
from txpr.passes.rewrite import rewrite
from txpr.primitive import Producers, Values
from txpr.primitives.dynamic_slice import DynamicWindow
from txpr.tape import Op, Tape
from txpr.values import Value

# A tape is left whole up to the first depth, and beyond that is cut into bands of the second.
_DEEPEST, _BAND = 400, 100
# An operation adds 1 to the depth. These add more, as XLA is slow to follow a value along several
# ways: one that joins two branches of a chain, and one that reads elements at other places.
_JOIN, _MOVE = 4, 12


def cut_chains(tape: Tape) -> Tape:
    cuts = _cuts(tape)

    def rule(op: Op, operands: Values, producer: Producers) -> Values | None:
        if cuts.isdisjoint(op.results):
            return None
        pairs = zip(op.results, current().repeat(op, operands), strict=True)
        return [bind("barrier", new) if old in cuts else new for old, new in pairs]

    return rewrite(tape, rule, cut_chains) if cuts or any(op.regions for op in tape.ops) else tape


def is_link(op: Op) -> bool:
    """Whether XLA fuses `op` with its neighbours however many there are."""
    return op.primitive.expense is not None or op.name in ("dynamic_update_slice", "reduce_window")


def _shifts(op: Op) -> bool:
    """Whether `op` reads its elements at an offset from where it writes them."""
    is_dynamic = isinstance(op.primitive, DynamicWindow)
    return is_dynamic or (op.primitive.is_movement and not op.primitive.is_view)


def _is_near(earlier: int, later: int) -> bool:
    return later - earlier <= _BAND // 2


def _depths(tape: Tape) -> dict[Value, int]:
    depths: dict[Value, int] = {}
    for op in filter(is_link, tape.ops):
        *others, deepest = sorted([depths[x] for x in set(op.operands) if x in depths]) or [0]
        is_join = bool(others) and _is_near(others[-1], deepest)
        step = _MOVE if _shifts(op) else _JOIN if is_join else 1
        for x in op.results:
            depths[x] = deepest + step
    return depths


def _cuts(tape: Tape) -> set[Value]:
    depths = _depths(tape)
    if max(depths.values(), default=0) <= _DEEPEST:
        return set()
    # For each value, the depth at which the chain that goes on from it ends.
    ends = dict(depths)
    cuts = set()
    for op in filter(is_link, reversed(tape.ops)):
        for result in op.results:
            for x in op.operands:
                if x in depths and _is_near(depths[x], depths[result]):
                    ends[x] = max(ends[x], ends[result])
                    leaves_band = depths[x] // _BAND < depths[result] // _BAND
                    if leaves_band and ends[result] - depths[x] >= _BAND:
                        cuts.add(x)
    return cuts
