"""Reading the body of a `tiles` kernel: its shape, and the nodes that give its results."""

from typing import NamedTuple

from lowering.kernels.plan import Plan, require
from lowering.kernels.rounding import VECTOR
from lowering.kernels.tiles import formulas
from lowering.kernels.tiles.domain import (
    Domain,
    Reduction,
    common_domain,
    joins_equal_parts,
    reduction_of,
)
from lowering.kernels.tiles.nodes import Code, Combiner, Extent, Node, Origin
from lowering.kernels.tiles.products import (
    Kind,
    StripProduct,
    is_float_product,
    making_scores,
    mixing_scores,
    tails_of,
    views_up_to,
)
from lowering.kernels.views import View, is_view, part_of, size_of, stored, written
from txpr.tape import Op
from txpr.values import Literal, Value

# An elementwise kernel takes its rows from a broadcast operand only if they are no longer.
_MAX_PERIOD = 4096
# And its matrices only if they are no smaller.
_MIN_MATRIX = 2**11


class Write(NamedTuple):
    node: Node
    view: View


class Accumulation(NamedTuple):
    node: Node
    combiner: Combiner
    extent: Extent
    view: View


class Mix(NamedTuple):
    node: Node
    product: StripProduct


class TileGraph:
    """The kernel's `shape` as matrices, rows and columns, and all that it leaves in memory.

    A stack of small matrices counts as one matrix, in which each is a band of `band_rows` rows.
    """

    def __init__(self, plan: Plan) -> None:
        body = plan.body
        self.writes: list[Write] = []
        self.accumulations: list[Accumulation] = []
        self.mixes: list[Mix] = []
        self.lanes = formulas.Lanes()
        self._inputs, self._outputs = set(body.inputs), set(body.outputs)
        self._nodes: dict[Value, Node] = {}
        self._reads: dict[object, Node] = {}
        self._written: set[Value] = set()

        ops = [op for op in body.ops if not is_view(op) and op.name != "iota"]
        self._tails = tails_of(list(filter(is_float_product, ops)), body)
        self._views = views_up_to(self._tails.values(), plan.producers.get)
        roles = [self._role(op) for op in ops]
        self.domain = require(common_domain(map(_domain, ops, roles)))
        matrices, rows, columns = self.shape = self._shape(ops)
        self.band_rows = 1
        if self.domain.has_bands and not any(map(is_float_product, ops)):
            self.shape, self.band_rows = (1, matrices * rows, columns), rows
        for op, role in zip(ops, roles, strict=True):
            self._record(op, role)
        for x in body.outputs:
            if x not in self._written:
                self.writes.append(Write(require(self._nodes.get(x)), self._stacked(stored(x))))

    def _role(self, op: Op) -> Reduction | StripProduct | None:
        if not is_float_product(op):
            is_plain = formulas.has_formula(op) or joins_equal_parts(op)
            return None if is_plain else require(reduction_of(op))
        result = require(written(op.results[0], self._tails[op.results[0]]))
        views = [*(self._views[x] for x in op.operands), result]
        for side in range(2):
            if views[side].array is not None and views[side].array not in self._inputs:
                return require(mixing_scores(op, views, side))
        return require(making_scores(op, views))

    def _shape(self, ops: list[Op]) -> tuple[int, int, int]:
        size, matrices, columns, *_ = self.domain
        require(size)
        if not (matrices and columns):
            views = [x for x in self._operand_views(ops) if size_of(x.flat) == size]
            matrices, columns = _natural_division(self.domain, views)
        return matrices, size // (matrices * columns), columns

    def _operand_views(self, ops: list[Op]) -> list[View]:
        read = [self._views[x] for op in ops for x in op.operands if not isinstance(x, Literal)]
        return read + [part_of(op, 0) for op in ops if op.name == "concatenate"]

    def _stacked(self, view: View) -> View:
        """`view` as a stack of the kernel's matrices, or of vectors with one element a row."""
        matrices, rows, _ = self.shape
        is_by_row = size_of(view.flat) != self.domain.size
        return require(view.reshaped((matrices, 1, rows) if is_by_row else self.shape))

    def _node(self, x: Value) -> Node:
        if isinstance(x, Literal):
            return self.lanes.literal(x.scalar)
        view = self._views[x]
        if isinstance(view.array, Literal):
            return self.lanes.literal(view.array.scalar)
        if view.array is None or view.array in self._inputs:
            return self._read(self._stacked(view), x.type.size == self.domain.size)
        node = require(self._nodes.get(view.array))
        require(view.is_whole or self.domain.is_spread(view))
        if view.is_whole or node.extent is Extent.SCALAR:
            return node
        if node not in self._reads:
            self._reads[node] = Node(Origin.SPREAD, (node,), Extent.ELEMENT)
        return self._reads[node]

    def _read(self, view: View, is_by_element: bool) -> Node:
        key = view._replace(ops=()), is_by_element
        if key not in self._reads:
            _, down, across = (any(factor.stride for factor in axis) for axis in view.axes)
            if not down and not across:
                extent = Extent.SCALAR
            elif is_by_element and not across:
                by_row = self._read(view.grouped([0], [], [1]), is_by_element=False)
                self._reads[key] = Node(Origin.SPREAD, (by_row,), Extent.ELEMENT)
                return self._reads[key]
            elif not is_by_element:
                extent = Extent.ROW
            else:
                extent = Extent.ELEMENT if down or self.shape[1] == 1 else Extent.COLUMN
            self._reads[key] = Node(Origin.READ, (), extent, view)
        return self._reads[key]

    def _in_a_tile(self, node: Node) -> Node:
        """`node`, or a copy of it if its slot may hold less than a tile."""
        is_narrow = node.extent in (Extent.SCALAR, Extent.COLUMN) or node.code is Origin.SPREAD
        return Node(Code.LOAD, (node,), Extent.ELEMENT) if is_narrow else node

    def _record(self, op: Op, role: Reduction | StripProduct | None) -> None:
        lanes, result = self.lanes, op.results[0]
        is_by_element = _domain(op, role).size == self.domain.size
        lanes.extent = Extent.ELEMENT if is_by_element else Extent.ROW
        if isinstance(role, StripProduct):
            self._record_product(op, role)
        elif isinstance(role, Reduction):
            self._record_reduction(op, role)
        elif op.name == "concatenate":
            self._written.add(result)
            for i, x in enumerate(op.operands):
                self.writes.append(Write(self._node(x), self._stacked(part_of(op, i))))
        else:
            operands = [self._node(x) for x in op.operands]
            self._nodes.update(zip(op.results, formulas.record(lanes, op, operands), strict=True))

    def _record_reduction(self, op: Op, role: Reduction) -> None:
        node, result = self._in_a_tile(self._node(op.operands[0])), op.results[0]
        if role.extent is Extent.ROW:
            self.lanes.extent = Extent.ROW
            reduced = Node(Origin.REDUCTION, (node,), Extent.ROW, role.combiner)
            self._nodes[result] = self.lanes.rounded(reduced, result.dtype)
        else:
            matrices = role.domain.matrices or 1
            width = result.type.size // matrices
            if matrices > self.shape[0]:
                extent, shape = Extent.BAND, (1, matrices, width)
            else:
                require(role.combiner not in (Combiner.ARGMAX, Combiner.ARGMIN))
                extent, shape = role.extent, (matrices, 1, width)
            view = require(stored(result).reshaped(shape))
            self.accumulations.append(Accumulation(node, role.combiner, extent, view))
            self._written.add(result)

    def _record_product(self, op: Op, product: StripProduct) -> None:
        result = [op, *self._tails[op.results[0]]][-1].results[0]
        arrays = [self._views[x].array for x in op.operands]
        if scores := [self._nodes[x] for x in arrays if x in self._nodes]:
            self.mixes.append(Mix(scores[0], product))
            self._written.add(result)
        else:
            require(product.kind is Kind.MAKES)
            made = Node(Origin.PRODUCT, (), Extent.ELEMENT, product)
            self._nodes[result] = self.lanes.rounded(made, result.dtype)


def _domain(op: Op, role: Reduction | StripProduct | None) -> Domain:
    return Domain(op.operands[0].type.size) if role is None else role.domain


def _natural_division(domain: Domain, views: list[View]) -> tuple[int, int]:
    """The matrices and columns, where no operation says: so that a bias is one row for a matrix."""
    size, flats = domain.size, dict.fromkeys(view.flat for view in views)
    # For each way to divide, how many rows in a matrix some operand is then the same for.
    gains: dict[tuple[int, int], int] = {}
    for flat in flats:
        for i, factor in enumerate(flat[:-1]):
            matrices = size_of(flat[:i]) if factor.stride == 0 and not domain.has_rows else 1
            division = domain.matrices or matrices, domain.columns or size_of(flat[i + 1 :])
            if division[1] <= _MAX_PERIOD and size >= _MIN_MATRIX * division[0]:
                gain = factor.size if factor.stride == 0 else 0
                gains[division] = max(gains.get(division, 0), gain)
    # Of those that repeat a row often, the shortest: its operand would be the slowest to read.
    for matrices, columns in sorted(gains, key=lambda x: (-min(gains[x], VECTOR), x[1])):
        rows, rest = divmod(size, matrices * columns)
        if not rest and all(View(None, (x,)).reshaped((matrices, rows, columns)) for x in flats):
            return matrices, columns
    matrices = domain.matrices or 1
    return matrices, domain.columns or size // matrices
