"""Finding a mask such that the columns which it leaves out add nothing, as a causal one does.

Where the mask is clear, a value may be the same along each row: a `select` gives its constant, and
that stays so through a softmax. The exponential of such a value is taken to be zero, and so are its
products. The kernel checks both in one column, the witness, and otherwise computes the whole row,
as it must for a row that is masked throughout. It also checks that the thin operands are finite.

A mask that is added to the scores leaves them uneven. It counts as clear where it takes even their
ceiling far below zero. Their exponentials are then zero, if what is subtracted from the row is not
itself that low, which the kernel checks.
"""

import enum
from collections.abc import Iterator
from typing import NamedTuple

from lowering.kernels.tiles.ceilings import ceilings
from lowering.kernels.tiles.formulas import Lanes, is_rounding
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


class _Candidate(NamedTuple):
    """A `mask`, and what is known wherever it is clear, provided that the `doubts` vanish."""

    mask: Node
    known: dict[Node, _Known]
    doubts: list[Node]


# A score that is at most the first is hidden by a maximum of at least the second. A mask of -10,000
# is the mildest in use.
_HIDDEN, _LEAST_MAXIMUM = -4096, -2048
_BOUNDED = (Function.TANH, Function.SECH_SQUARED, Function.LOGISTIC)
_ONE = 0x3F800000  # by which a mask becomes a float
_ALL_SET = 2**32 - 1
_KEEP_ZEROS = (Code.ADD, Code.SUBTRACT, Code.SQUARE, Code.LOAD)


def skipping_of(graph: TileGraph) -> Skipping | None:
    is_by_row = all(x.view.axes[1] == () and x.node.extent is Extent.ROW for x in graph.writes)
    if not graph.mixes or graph.accumulations or not is_by_row:
        return None
    nodes = post_order([x.node for x in graph.mixes] + [x.node for x in graph.writes])
    reductions = [x for x in nodes if x.code is Origin.REDUCTION]
    if any(x.detail in (Combiner.ARGMAX, Combiner.ARGMIN) for x in reductions):
        return None
    sums = [x.args[0] for x in reductions if x.detail in (Combiner.ADD, Combiner.ADD_INTEGERS)]
    vanishing = [*sums, *(x.node for x in graph.mixes)]
    lanes, early = graph.lanes, _early(nodes)
    lanes.extent = Extent.ELEMENT
    found = [*_chosen(nodes, early, lanes), *_added(nodes, early, lanes)]
    for mask, given, doubts in (*found, *_with_finite_factors(found, nodes, early, lanes)):
        known = _known(nodes, given)
        uneven = [x for x in reductions if x not in given and known[x.args[0]] < _Known.UNIFORM]
        if all(known[x] >= _Known.UNIFORM for x in vanishing) and all(
            x.detail is Combiner.OR for x in uneven
        ):
            assumed = [x for x in nodes if x.detail is Function.EXP and known[x] is _Known.ZERO]
            # More columns cannot change the answer that some element of a row is set.
            unset = [lanes.flipped(_spread(x)) for x in uneven]
            return Skipping(mask, [*assumed, *vanishing, *unset, *doubts])
    return None


def _spread(by_row: Node) -> Node:
    return Node(Origin.SPREAD, (by_row,), Extent.ELEMENT)


def _early(nodes: list[Node]) -> set[Node]:
    """Those that need no product, no reduction and no random draw."""
    early: set[Node] = set()
    for node in nodes:
        is_late = node.code in (Origin.PRODUCT, Origin.REDUCTION, Code.THREEFRY)
        if not is_late and early.issuperset(node.args):
            early.add(node)
    return early


def _chosen(nodes: list[Node], early: set[Node], lanes: Lanes) -> Iterator[_Candidate]:
    """The masks that choose a constant."""
    found: dict[tuple[Node, bool], None] = {}
    for node in nodes:
        if node.code is Code.CHOOSE and node.extent is Extent.ELEMENT and node.args[0] in early:
            for branch, is_set in zip(node.args[1:], (True, False), strict=True):
                if branch.extent is Extent.SCALAR:
                    found[node.args[0], is_set] = None
    for mask, is_set in found:
        if is_set:
            yield _Candidate(lanes.flipped(mask), {mask: _Known.UNIFORM}, [])
        else:
            yield _Candidate(mask, {mask: _Known.ZERO}, [])


def _added(nodes: list[Node], early: set[Node], lanes: Lanes) -> Iterator[_Candidate]:
    """The masks that are added to scores, which a softmax then shifts along each row."""
    for scores, ceiling in ceilings(nodes, early, lanes).items():
        given: dict[Node, _Known] = {}
        # The values of each row that must be high for that to hold.
        shifts: dict[Node, None] = {}
        for node in nodes:
            if node.detail is Combiner.MAXIMUM and node.args == (scores,):
                given[node], shifts[node] = _Known.UNIFORM, None
            elif node.code is Code.EQUAL and node.args == (scores, scores):
                given[node] = _Known.UNIFORM
            elif shift := _shift_that_hides(scores, node):
                given[node], shifts[shift] = _Known.ZERO, None
        if _Known.ZERO in given.values():
            least = lanes.number(_LEAST_MAXIMUM)
            are_low = [lanes.flipped(lanes.step(Code.AT_LEAST, _spread(x), least)) for x in shifts]
            is_hidden = lanes.step(Code.AT_MOST, ceiling, lanes.number(_HIDDEN))
            yield _Candidate(lanes.flipped(is_hidden), given, are_low)


def _shift_that_hides(scores: Node, node: Node) -> Node | None:
    """The value `m` of each row, if `node` is `exp(scores - m)` or `scores == m`."""
    if node.detail is Function.EXP:
        (x,) = node.args
        x = x.args[0] if is_rounding(x) else x
        args = x.args if x.code is Code.SUBTRACT else ()
    else:
        args = node.args if node.code is Code.EQUAL else ()
    is_shifted = args and args[0] is scores and args[1].code is Origin.SPREAD
    return args[1].args[0] if is_shifted else None


def _with_finite_factors(
    candidates: list[_Candidate], nodes: list[Node], early: set[Node], lanes: Lanes
) -> Iterator[_Candidate]:
    """The same masks, but also set where a factor such as that of dropout is not finite."""
    products = (x for x in nodes if x.code is Code.MULTIPLY and x not in early)
    varying = (y for x in products for y in x.args if y.extent in (Extent.COLUMN, Extent.ELEMENT))
    factors = {x: _Known.FINITE for x in varying if x in early and x.code is not Origin.SPREAD}
    for mask, given, doubts in candidates if factors else ():
        for x in factors:
            mask = lanes.step(Code.OR, mask, lanes.flipped(lanes.is_finite(x)))
        yield _Candidate(mask, factors | given, doubts)


def _known(nodes: list[Node], given: dict[Node, _Known]) -> dict[Node, _Known]:
    """What holds of each node, wherever that which is `given` does.

    A mask that is given as uniform is set.
    """
    known = dict(given)
    for node in (x for x in nodes if x not in given):
        is_set = bool(node.args) and given.get(node.args[0]) is _Known.UNIFORM
        if node.code is Code.CHOOSE and (is_set or known[node.args[0]] is _Known.ZERO):
            known[node] = known[node.args[1 if is_set else 2]]
        elif node.code is Code.XOR and is_set and node.args[1].detail == _ALL_SET:
            known[node] = _Known.ZERO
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
    if code in _KEEP_ZEROS or is_rounding(node):
        return least
    if code is Code.OR and least is _Known.ZERO:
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
