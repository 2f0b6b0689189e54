"""Finding a mask such that the columns which it leaves out add nothing, as a causal one does.

Where the mask is clear, a value may be the same along each row: a `select` gives its constant, and
that stays so through a softmax. The exponential of such a value is taken to be zero, and so are its
products. The kernel checks both in one column, the witness, and otherwise computes the whole row,
as it must for a row that is masked throughout. It also checks that the thin operands are finite.
"""

import enum
from typing import NamedTuple

from lowering.kernels.tiles.graph import TileGraph
from lowering.kernels.tiles.nodes import Code, Combiner, Extent, Function, Node, Origin, post_order


class Skipping(NamedTuple):
    # A node that is set wherever a column may count, and those that must be zero at the witness.
    mask: Node
    must_vanish: list[Node]


class _Known(enum.IntEnum):
    """What is known of a value where the mask is clear. Each implies those before it."""

    NOTHING = 0
    FINITE = 1  # unless it overflows, or a value that is the same along its row is not
    UNIFORM = 2
    ZERO = 3


_ROUNDINGS = (Function.ROUND_TO_BFLOAT16, Function.ROUND_TO_FLOAT16)
_BOUNDED = (Function.TANH, Function.SECH_SQUARED, Function.LOGISTIC, *_ROUNDINGS)
_ONE = 0x3F800000  # by which a mask becomes a float
_KEEP_ZEROS = (Code.ADD, Code.SUBTRACT, Code.SQUARE, Code.LOAD)


def skipping_of(graph: TileGraph) -> Skipping | None:
    is_by_row = all(x.view.axes[1] == () and x.node.extent is Extent.ROW for x in graph.writes)
    if not graph.mixes or graph.accumulations or not is_by_row:
        return None
    nodes = post_order([x.node for x in graph.mixes] + [x.node for x in graph.writes])
    reductions = [x for x in nodes if x.code is Origin.REDUCTION]
    sums = [x.args[0] for x in reductions if x.detail in (Combiner.ADD, Combiner.ADD_INTEGERS)]
    vanishing = [*sums, *(x.node for x in graph.mixes)]
    lanes = graph.lanes
    lanes.extent = Extent.ELEMENT
    for mask, is_set in _candidates(nodes):
        known = _known(nodes, mask, is_set)
        uneven = [x for x in reductions if known[x.args[0]] < _Known.UNIFORM]
        if all(known[x] >= _Known.UNIFORM for x in vanishing) and all(
            x.detail is Combiner.OR for x in uneven
        ):
            assumed = [x for x in nodes if x.detail is Function.EXP and known[x] is _Known.ZERO]
            # More columns cannot change the answer that some element of a row is set.
            unset = [lanes.flipped(Node(Origin.SPREAD, (x,), Extent.ELEMENT)) for x in uneven]
            return Skipping(lanes.flipped(mask) if is_set else mask, [*assumed, *vanishing, *unset])
    return None


def _candidates(nodes: list[Node]) -> list[tuple[Node, bool]]:
    """The masks that need no product and choose a constant, with the value at which each does."""
    is_early: dict[Node, bool] = {}
    for node in nodes:
        is_late = node.code in (Origin.PRODUCT, Origin.REDUCTION, Code.THREEFRY)
        is_early[node] = not is_late and all(is_early[x] for x in node.args)
    found: dict[tuple[Node, bool], None] = {}
    for node in nodes:
        if node.code is Code.CHOOSE and node.extent is Extent.ELEMENT and is_early[node.args[0]]:
            for branch, is_set in zip(node.args[1:], (True, False), strict=True):
                if branch.extent is Extent.SCALAR:
                    found[node.args[0], is_set] = None
    return list(found)


def _known(nodes: list[Node], mask: Node, is_set: bool) -> dict[Node, _Known]:
    """What holds of each node wherever `mask` has the value `is_set`."""
    known: dict[Node, _Known] = {}
    for node in nodes:
        if node is mask:
            known[node] = _Known.UNIFORM if is_set else _Known.ZERO
        elif node.code is Code.CHOOSE and node.args[0] is mask:
            known[node] = known[node.args[1 if is_set else 2]]
        else:
            known[node] = _inferred(node, [known[x] for x in node.args])
    return known


def _inferred(node: Node, args: list[_Known]) -> _Known:
    code, least = node.code, min(args, default=_Known.NOTHING)
    if code is Origin.CONSTANT and node.detail == 0:
        return _Known.ZERO
    if code is Origin.SPREAD or node.extent in (Extent.SCALAR, Extent.ROW):
        return _Known.UNIFORM
    if code is Origin.READ:
        return _Known.NOTHING
    if code is Origin.PRODUCT:
        return _Known.FINITE
    if code in _KEEP_ZEROS or (code is Code.FUNCTION and node.detail in _ROUNDINGS):
        return least
    if code is Code.MULTIPLY:
        return _Known.ZERO if _Known.ZERO in args and least else least
    if code is Code.DIVIDE and args[1] is _Known.UNIFORM:
        return args[0]
    if code is Code.XOR and node.args[1].code is Origin.CONSTANT and node.args[1].detail == 2**31:
        return args[0]
    if code is Code.AND:  # which keeps its first argument or gives zero, if that is a float
        is_finite = args[0] >= _Known.FINITE or node.args[1].detail == _ONE
        return (
            _Known.ZERO
            if _Known.ZERO in args
            else max(least, _Known.FINITE)
            if is_finite
            else least
        )
    if code is Code.CHOOSE:
        either = min(args[1:])
        is_mixed = either is _Known.UNIFORM and args[0] < _Known.UNIFORM
        return _Known.FINITE if is_mixed else either
    if least >= _Known.UNIFORM:
        return _Known.ZERO if node.detail is Function.EXP else _Known.UNIFORM
    return least if code is Code.FUNCTION and node.detail in _BOUNDED else _Known.NOTHING
