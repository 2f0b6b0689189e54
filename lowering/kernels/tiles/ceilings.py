"""A bound on attention's scores that needs no product, by which an added mask is seen to hide them.

The kernel knows a magnitude that no element of its products exceeds. The steps after a product are
taken on that in its place. Rounding never reverses an order, so this bounds the scores as they are
computed, and not only their exact values. If a score may be NaN, the bound is NaN or infinite.
"""

from collections.abc import Container, Iterable, Mapping

from lowering.kernels.tiles.formulas import Lanes, is_rounding
from lowering.kernels.tiles.nodes import Code, Extent, Function, Node, Origin

# As the bits of a float.
_LEAST_NORMAL, _INFINITY = 0x00800000, 0x7F800000


def ceilings(nodes: Iterable[Node], early: Container[Node], lanes: Lanes) -> dict[Node, Node]:
    """For each of `nodes` that is a product plus a bias, a node that is never less than it.

    These are made from the `early` nodes, which need no product.
    """
    bound = Node(Origin.BOUND, (), Extent.SCALAR)
    magnitudes: dict[Node, Node] = {}
    above: dict[Node, Node] = {}
    biased: dict[Node, Node] = {}
    for node in nodes:
        if node in early:
            magnitudes[node], above[node] = lanes.magnitude(node), node
        elif node.code is Origin.PRODUCT:
            magnitudes[node] = above[node] = bound
        elif magnitude := _magnitude(node, magnitudes, early, lanes):
            magnitudes[node] = above[node] = magnitude
        elif (rising := _rising_with(node, early)) and all(x in above for x in rising):
            above[node] = _again(node, above)
            is_sum = node.code in (Code.ADD, Code.SUBTRACT)
            if any(x in biased or (is_sum and x in early) for x in node.args):
                biased[node] = above[node]
    return biased


def _magnitude(
    node: Node, magnitudes: Mapping[Node, Node], early: Container[Node], lanes: Lanes
) -> Node | None:
    """A bound on the magnitude of `node`, if one follows from the `magnitudes` of its arguments."""
    if not all(x in magnitudes for x in node.args):
        return None
    is_scaled = node.code is Code.MULTIPLY or (node.code is Code.DIVIDE and node.args[1] in early)
    if is_scaled or is_rounding(node):
        return _again(node, magnitudes)
    if node.detail is Function.TANH:
        zero_if_finite = lanes.step(Code.MULTIPLY, magnitudes[node.args[0]], lanes.number(0))
        return lanes.step(Code.ADD, zero_if_finite, lanes.number(2))
    return None


def _rising_with(node: Node, early: Container[Node]) -> tuple[Node, ...]:
    """The arguments of `node` with which it never falls, if all others are `early`."""
    code, args = node.code, node.args
    if code in (Code.ADD, Code.MAXIMUM) or is_rounding(node):
        return args
    if code is Code.CHOOSE and args[0] in early:
        return args[1:]
    if code is Code.SUBTRACT and args[1] in early:
        return args[:1]
    if code in (Code.MULTIPLY, Code.DIVIDE) and _is_positive_number(args[1]):
        return args[:1]
    return ()


def _is_positive_number(node: Node) -> bool:
    return node.code is Origin.CONSTANT and _LEAST_NORMAL <= node.detail < _INFINITY


def _again(node: Node, substitutes: Mapping[Node, Node]) -> Node:
    """The step of `node`, on what stands for its arguments."""
    return Node(node.code, tuple(substitutes[x] for x in node.args), Extent.ELEMENT, node.detail)
