"""Keep XLA from fusing a long chain of operations, such as an unrolled loop, into one kernel.

Its time for a kernel grows with up to the fourth power of the kernel's size: the gradient of 50
steps of a pendulum takes ten seconds. So values are sorted into bands by their depth, and a barrier
goes where a chain passes from one band to the next. A value that is read much later, as by a
backward pass, gets none, since XLA can compute it again from the start of its band.
"""

from txpr.passes.rewrite import map_regions
from txpr.primitive import PRIMITIVES
from txpr.primitives.dynamic_slice import DynamicWindow
from txpr.tape import Op, Tape
from txpr.values import Value

# A tape is left whole up to the first depth, and beyond that is cut into bands of the second.
_DEEPEST, _BAND = 400, 100
# An operation adds 1 to the depth. These add more, as XLA is slow to follow a value along several
# ways: one that joins two branches of a chain, and one that reads elements at other places.
_JOIN, _MOVE = 4, 12
# A value that is read at a greater distance in depth does not continue its chain there.
_NEAR = _BAND // 2


def cut_chains(tape: Tape) -> Tape:
    cuts = _cuts(tape)
    if not cuts and not any(op.regions for op in tape.ops):
        return tape
    ops = []
    for op in tape.ops:
        if op.regions:
            ops.append(map_regions(op, cut_chains))
        elif cuts.isdisjoint(op.results):
            ops.append(op)
        else:
            ops += _with_barriers(op, cuts)
    return Tape(tape.name, tape.inputs, ops, tape.outputs)


def _with_barriers(op: Op, cuts: set[Value]) -> list[Op]:
    """The barriers take over the results of `op`, so that its readers stay as they are."""
    inner = {x: Value(x.type) for x in op.results if x in cuts}
    barriers = [Op(PRIMITIVES["barrier"], (y,), {}, (), (x,), op.source) for x, y in inner.items()]
    return [op._replace(results=tuple(inner.get(x, x) for x in op.results)), *barriers]


def is_link(op: Op) -> bool:
    """Whether XLA fuses `op` with its neighbours however many there are."""
    return op.primitive.expense is not None or op.name in ("dynamic_update_slice", "reduce_window")


def _shifts(op: Op) -> bool:
    """Whether `op` reads its elements at an offset from where it writes them."""
    is_dynamic = isinstance(op.primitive, DynamicWindow)
    return is_dynamic or (op.primitive.is_movement and not op.primitive.is_view)


class _Chains:
    """The results of a tape's links. They are numbered, as lists stay fast on the longest tapes."""

    def __init__(self, tape: Tape) -> None:
        self.numbers: dict[Value, int] = {}
        self.depths: list[int] = []
        # Pairs of an operand and a result whose depths are near, in the order of the tape.
        self.operands: list[int] = []
        self.results: list[int] = []
        for op in filter(is_link, tape.ops):
            self._add(op)

    def _add(self, op: Op) -> None:
        numbers, depths = self.numbers, self.depths
        read = {numbers[x] for x in op.operands if x in numbers}
        *others, deepest = sorted([depths[i] for i in read]) or [0]
        is_join = bool(others) and deepest - others[-1] <= _NEAR
        depth = deepest + (_MOVE if _shifts(op) else _JOIN if is_join else 1)
        for x in op.results:
            number = numbers[x] = len(depths)
            depths.append(depth)
            for i in read:
                if depth - depths[i] <= _NEAR:
                    self.operands.append(i)
                    self.results.append(number)


def _cuts(tape: Tape) -> set[Value]:
    chains = _Chains(tape)
    depths = chains.depths
    if max(depths, default=0) <= _DEEPEST:
        return set()
    # For each value, the depth at which the chain that goes on from it ends.
    ends = list(depths)
    values, cuts = list(chains.numbers), set()
    for x, result in zip(reversed(chains.operands), reversed(chains.results), strict=True):
        ends[x] = max(ends[x], ends[result])
        leaves_band = depths[x] // _BAND < depths[result] // _BAND
        if leaves_band and ends[result] - depths[x] >= _BAND:
            cuts.add(values[x])
    return cuts
