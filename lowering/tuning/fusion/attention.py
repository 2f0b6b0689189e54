"""Finding the matrix products of attention, however it is written, and those of its gradient.

Scores are made by a product of two thin matrices, worked on element by element or row by row, and
multiplied by another thin matrix. All values that are joined to them so are scores too, which takes
in the backward pass. Nothing here knows of a softmax, a mask or a derivative.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from lowering.kernels.tiles.domain import Domain, combiner_of
from lowering.kernels.tiles.formulas import has_formula
from lowering.kernels.tiles.products import (
    StripProduct,
    is_float_product,
    making_scores,
    mixing_scores,
    tails_of,
    views_up_to,
)
from lowering.kernels.views import Views, written
from lowering.tuning.fusion.disjoint_sets import DisjointSets
from lowering.tuning.graph import Graph
from txpr.tape import Op
from txpr.values import Value

# A deeper product is better done whole, with its operands packed for the caches.
_MAX_DEPTH = 256
# With fewer rows or columns, as in decoding, packing the thin operands is most of the work.
_MIN_SIDE = 8
# A lone matrix is more often a hidden layer. Scores are square, reduced, and so much wider than
# deep.
_MIN_EXPANSION = 4
# From so many queries and keys, masks and random draws are made again and not stored.
LONG = 1024


class Product(NamedTuple):
    domain: Domain
    # Which operand is the scores, or None if the result is.
    side: int | None
    # The transpositions through which it writes its result.
    tail: list[Op]


def attention_products(graph: Graph) -> dict[Value, Product]:
    """By their results, the products that make scores or mix by them."""
    dots = list(filter(is_float_product, graph.tape.ops)) if graph.has("dot_general") else []
    if len(dots) < 2:
        return {}
    tails = tails_of(dots, graph.tape)
    views = views_up_to(tails.values(), graph.producer)

    def readings(op: Op) -> dict[int | None, tuple[Value, StripProduct]]:
        """For each array of `op` that could be scores, its owner and the product as such."""
        result = written(op.results[0], tails[op.results[0]])
        assert result is not None
        three = [*(views[x] for x in op.operands), result]
        found = [
            (None, result.array, making_scores(op, three)),
            *((side, three[side].array, mixing_scores(op, three, side)) for side in range(2)),
        ]
        return {
            side: (owner, x)
            for side, owner, x in found
            if x and owner and _is_like_attention(x, graph)
        }

    candidates = [(op, readings(op)) for op in dots if _may_be_attention(op, graph)]
    if len(candidates) < 2:
        return {}
    family = _families(graph, views)
    # Of a family of values and a domain, the readings that make them and those that mix by them.
    by_scores: defaultdict[tuple[Value, Domain], list[tuple[Op, int | None]]] = defaultdict(list)
    for op, found in candidates:
        for side, (owner, product) in found.items():
            by_scores[family.find(owner), product.domain].append((op, side))

    products: dict[Value, Product] = {}
    reduced = {
        family.find(views[op.operands[0]].array or op.operands[0])
        for op in graph.tape.ops
        if combiner_of(op) is not None and op.params["axes"] == (op.operands[0].ndim - 1,)
    }
    # Queries may look like scores too, but the true scores come in more products or earlier.
    for (scores, domain), uses in sorted(by_scores.items(), key=lambda item: -len(item[1])):
        if domain.matrices == 1 and scores not in reduced:
            continue
        sides = {side is None for _, side in uses}
        if len(sides) == 2 and not any(op.results[0] in products for op, _ in uses):
            for op, side in uses:
                products[op.results[0]] = Product(domain, side, tails[op.results[0]])
    return products


def is_long(domain: Domain) -> bool:
    """Whether `domain` is that of scores which are too many to store a byte for each."""
    return domain.columns >= LONG and 0 < domain.matrices * domain.columns * LONG <= domain.size


def _may_be_attention(op: Op, graph: Graph) -> bool:
    """A quick test, which spares most dense layers a closer look."""
    *_, thin, scores = sorted(x.type.size for x in (*op.operands, *op.results))
    if op.params["batch"][0] or not graph.target.has_thresholds:
        return True
    return scores >= _MIN_EXPANSION * thin and math.isqrt(scores) ** 2 == scores


def _is_like_attention(product: StripProduct, graph: Graph) -> bool:
    size, matrices, columns, *_ = product.domain
    rows, depth = size // (matrices * columns), product.depth
    if not graph.target.has_thresholds:
        return True
    if depth > _MAX_DEPTH or min(rows, columns) < _MIN_SIDE:
        return False
    return matrices > 1 or rows == columns >= _MIN_EXPANSION * depth


def _families(graph: Graph, views: Views) -> DisjointSets[Value]:
    """The values that elementwise operations join."""
    sets = DisjointSets[Value]()
    for op in filter(has_formula, graph.tape.ops):
        for x in op.operands:
            if (view := views[x]).is_whole and view.array is not None:
                sets.join(view.array, op.results[0])
    return sets
