"""The operations that a `tiles` kernel could run, and how each reads its operands."""

from collections.abc import Sequence
from typing import NamedTuple

from lowering.kernels.tiles.domain import Domain, joins_equal_parts, reduction_of
from lowering.kernels.tiles.formulas import has_formula
from lowering.kernels.tiles.nodes import Extent
from lowering.kernels.tiles.products import is_float_product, tails_of, views_up_to
from lowering.kernels.views import View, is_view, written
from lowering.tuning.fusion.attention import attention_products
from lowering.tuning.graph import Graph
from txpr.tape import Op
from txpr.values import Literal, Value

# Below this, XLA's own kernels start sooner, and it may make one of a whole loop.
_MIN_SIZE = 2**13
# But in such a loop it often takes these an element at a time, which a kernel beats from fewer.
FUNCTIONS = ("exp", "expm1", "log", "log1p", "tanh", "logistic", "sech_squared", "erf", "erfc")
_MIN_FUNCTION_SIZE, _MIN_FUNCTION_VALUES = 2**8, 2**11
# The kernel calls the C library for each element of these, where XLA may have something better.
_BY_ELEMENT, _MAX_BY_ELEMENT = ("sin", "cos", "pow"), 2**14
# So many operations are likely to share a kernel, which reads its operand once.
_FEW_READERS = 3


class Read(NamedTuple):
    operand: Value
    view: View
    # Whether the reader could take it from a tile, if its array were made in the same kernel.
    is_aligned: bool


class Member(NamedTuple):
    """An operation, with any transpositions that it writes its `results` through."""

    place: int
    ops: tuple[Op, ...]
    domain: Domain
    reads: tuple[Read, ...]
    # Whether its results are there only once the whole kernel is done, as a column's sum is.
    is_final: bool = False

    @property
    def name(self) -> str:
        return self.ops[0].primitive.name

    @property
    def results(self) -> Sequence[Value]:
        return self.ops[-1].results

    @property
    def arrays(self) -> list[Value]:
        """All that it reads, with the starts of dynamic slices."""
        found = [x.view.array for x in self.reads if x.view.array is not None]
        return found + [shift.start for x in self.reads for shift in x.view.shifts]


def is_worth_fusing(graph: Graph) -> bool:
    """Whether a tape is large enough. Then its small operations are fused too, to compile less."""
    least = graph.target.threshold(_MIN_SIZE)
    if graph.enclosing is not None and _function_values(graph) >= _MIN_FUNCTION_VALUES:
        return True
    return any(
        not is_view(op) and (is_float_product(op) or _role(op) is not None)
        for op in graph.tape.ops
        if op.operands and op.results
        if max(op.operands[0].type.size, op.operands[-1].type.size, op.results[0].type.size)
        >= least
    )


def _function_values(graph: Graph) -> int:
    """How many exponentials and the like a kernel could take, in arrays of some size."""
    sizes = (
        op.results[0].type.size for op in graph.tape.ops if op.name in FUNCTIONS and has_formula(op)
    )
    return sum(size for size in sizes if size >= _MIN_FUNCTION_SIZE)


def members_of(graph: Graph) -> dict[Value, Member]:
    """The operations of a tape that a kernel could run, by their first results."""
    products = attention_products(graph)
    tails = [*(x.tail for x in products.values()), *_shared_transpositions(graph)]
    views = views_up_to(tails, graph.producer)
    members = {}
    for place, op in enumerate(graph.tape.ops):
        if not op.results or not op.results[0].type.size or is_view(op):
            continue
        if product := products.get(op.results[0]):
            reads = tuple(
                Read(x, views[x], side == product.side) for side, x in enumerate(op.operands)
            )
            member = Member(
                place, (op, *product.tail), product.domain, reads, product.side is not None
            )
        elif found := _role(op):
            operands = [x for x in op.operands if not isinstance(x, Literal)]
            reads = tuple([Read(x, (view := views[x]), view.is_whole) for x in operands])
            member = Member(place, (op,), found[0], reads, found[1])
        else:
            continue
        members[op.results[0]] = member
    return members


def _shared_transpositions(graph: Graph) -> list[list[Op]]:
    """Those that a product had better do once, as it writes, than each of several readers."""
    dots = list(filter(is_float_product, graph.tape.ops)) if graph.has("transpose") else []
    return [
        tail
        for x, tail in tails_of(dots, graph.tape).items()
        if tail and graph.uses(tail[-1].results[0]) > _FEW_READERS
        if (view := written(x, tail)) and view.flat and view.flat[-1].stride != 1
    ]


def _role(op: Op) -> tuple[Domain, bool] | None:
    """The domain of `op`, and whether its result is final."""
    if has_formula(op):
        size = op.results[0].type.size
        return None if op.name in _BY_ELEMENT and size > _MAX_BY_ELEMENT else (Domain(size), False)
    if reduction := reduction_of(op):
        return reduction.domain, reduction.extent is not Extent.ROW
    return (Domain(op.operands[0].type.size), True) if joins_equal_parts(op) else None
