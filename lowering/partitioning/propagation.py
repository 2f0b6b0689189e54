"""Choosing a sharding for every value of a tape, from those that are stated.

The method is Shardy's. Mesh axes spread along the factors of each operation, in both directions,
until nothing changes. Operations that only pass elements on go first, so that a weight's sharding
reaches no activation that has one already.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from txpr.factors import Factors, Labels, along
from txpr.lists import split_list
from txpr.mesh import Dims, MeshAxes, OpenDims, names_in, padded
from txpr.tape import Op, Tape
from txpr.types import ArrayType
from txpr.values import Constant, Fixed, Value

# Each use of their results may want another sharding, and gets a copy of the operation.
_COPIED = ("broadcast_in_dim", "iota")
# Operations spread shardings in the order of these numbers. All others have 0.
_PRIORITIES = {
    **dict.fromkeys(["dot_general", "conv", "gather", "scatter"], 1),
    "broadcast_in_dim": 2,
}


class UnsupportedError(Exception):
    """plax cannot shard `op` well, for the reason given, so the program is left to XLA."""

    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(reason)
        self.op = op


class Array:
    """A value at one place in the program. Its `dims` may gain mesh axes unless they are stated."""

    def __init__(self, value: Value) -> None:
        self.type: ArrayType = value.type
        self.fixed = value if isinstance(value, Fixed) else None
        self.dims: Dims = ((),) * value.ndim
        self.stated: set[int] = set()
        self.uses = 0


class Node(NamedTuple):
    """An operation on `Array`s. One without regions has `factors`."""

    op: Op
    operands: list[Array]
    results: list[Array]
    factors: Factors | None = None
    regions: Sequence["Region"] = ()


class Region(NamedTuple):
    inputs: Sequence[Array]
    nodes: list[Node]
    outputs: list[Array]


class _Link(NamedTuple):
    """Arrays whose axes are sharded alike where they have one label."""

    priority: int
    arrays: Sequence[Array]
    labels: Sequence[Labels]


def propagated(tape: Tape, mesh: MeshAxes, given: Mapping[Value, Dims]) -> Region:
    """`tape` with a sharding for each value. Its inputs are those of `given`, constants too."""
    graph = _Graph(mesh, [x for x in given if isinstance(x, Constant)])
    arrays = {x: graph.stating(Array(x), padded(dims, x.ndim)) for x, dims in given.items()}
    region = graph.region(tape, arrays)
    graph.spread()
    return region


class _Graph:
    def __init__(self, mesh: MeshAxes, passed: Iterable[Value]) -> None:
        self._sizes = dict(mesh)
        self._passed = set(passed)
        self._links: list[_Link] = []

    def stating(self, array: Array, dims: OpenDims) -> Array:
        dims = (*dims, *[()] * (array.type.ndim - len(dims)))
        array.dims = tuple(tuple(x for x in names or () if self._sizes[x] > 1) for names in dims)
        array.stated = {i for i, names in enumerate(dims) if names is not None}
        return array

    def region(self, tape: Tape, arrays: dict[Value, Array]) -> Region:
        inputs, nodes, copied = list(arrays.values()), list[Node](), dict[Value, Op]()

        def read(x: Value) -> Array:
            array = add(copied[x])[0] if x in copied else arrays.get(x) or Array(x)
            array.uses += 1
            return array

        def add(op: Op) -> list[Array]:
            if op.regions and any(self._passed.intersection(x.constants) for x in op.tapes):
                raise UnsupportedError(op, "its body holds a sharded constant")
            node = self._node(op, list(map(read, op.operands)))
            nodes.append(node)
            return node.results

        for op in tape.ops:
            if op.name in _COPIED:
                copied[op.results[0]] = op
            else:
                arrays.update(zip(op.results, add(op), strict=True))
        return Region(inputs, nodes, list(map(read, tape.outputs)))

    def _node(self, op: Op, operands: list[Array]) -> Node:
        results = list(map(Array, op.results))
        node, primitive = Node(op, operands, results), op.primitive
        if op.has_effects or primitive.is_opaque or primitive.is_on_host:
            raise UnsupportedError(op, "it has effects, or runs code that plax cannot see")
        if op.name == "shard_map":
            return self._manual(node)
        if op.regions:
            inputs = self._inputs(node)
            return node._replace(regions=[self._inside(node, x, inputs) for x in op.tapes])
        if op.name == "sharding_constraint":
            self.stating(results[0], op.params["dims"])
        if op.name == "shard_like":  # whose second operand is not read
            operands[1].uses -= 1
        factors = _factors_on_blocks(op)
        labels = [*factors.operands, *factors.results]
        self._links.append(_Link(_PRIORITIES.get(op.name, 0), [*operands, *results], labels))
        return node._replace(factors=factors)

    def _manual(self, node: Node) -> Node:
        """A `shard_map`, as a region without operations that has its shardings."""
        op = node.op
        if len(op.params["manual"]) < len(self._sizes):
            raise UnsupportedError(op, "it is manual over only some of the mesh's axes")
        pairs = zip(op.operands, op.params["in_dims"], strict=True)
        inputs = [self.stating(Array(x), dims) for x, dims in pairs]
        self._alike(node.operands, inputs)
        for result, dims in zip(node.results, op.params["out_dims"], strict=True):
            self.stating(result, dims)
        return node._replace(regions=[Region(inputs, [], node.results)])

    def _inputs(self, node: Node) -> list[Array]:
        """The inputs of a loop's body, of a call's, or of all branches."""
        op = node.op
        if op.name not in ("scan", "while", "cond", "call", "checkpoint"):
            raise UnsupportedError(op, "plax has no rule for sharding it")
        inputs = list(map(Array, op.body.inputs))
        self._alike(node.operands[1:] if op.name == "cond" else node.operands, inputs)
        if op.name in ("scan", "while"):
            _, carry, _ = split_list(inputs, op.params["shared"], op.params["carried"])
            self._alike(carry, node.results[: len(carry)])
        return inputs

    def _inside(self, node: Node, body: Tape, inputs: list[Array]) -> Region:
        region = self.region(body, dict(zip(body.inputs, inputs, strict=True)))
        self._alike(region.outputs, node.results)
        return region

    def _alike(self, firsts: Sequence[Array], seconds: Sequence[Array]) -> None:
        """Link the arrays in pairs. One may be a stack of the other, along a first axis."""
        for pair in zip(firsts, seconds, strict=True):
            self._links.append(_Link(0, pair, [tuple(range(-x.type.ndim, 0)) for x in pair]))

    def spread(self) -> None:
        links, places = self._links, defaultdict[Array, list[int]](list)
        for place, link in enumerate(links):
            for array in link.arrays:
                places[array].append(place)
        waiting = {i for array, own in places.items() if any(array.dims) for i in own}
        queue = sorted((links[i].priority, i) for i in waiting)
        while queue:
            waiting.remove(place := heapq.heappop(queue)[1])
            for array in self._spread_along(links[place]):
                for other in places[array]:
                    if other not in waiting:
                        waiting.add(other)
                        heapq.heappush(queue, (links[other].priority, other))

    def _spread_along(self, link: _Link) -> list[Array]:
        """Give each array the mesh axes that others have, the largest first. Say which changed."""
        pairs = sorted(zip(link.arrays, link.labels, strict=True), key=lambda x: -x[0].type.size)
        offers: dict[int, tuple[str, ...]] = {}
        for array, labels in pairs:
            for factor, names in zip(labels, array.dims, strict=True):
                if names and factor is not None and _begins_with(names, offers.get(factor, ())):
                    offers[factor] = names
        return [
            array
            for array, labels in pairs
            for factor, names in offers.items()
            if factor in labels and self._grow(array, labels.index(factor), names)
        ]

    def _grow(self, array: Array, axis: int, offered: tuple[str, ...]) -> bool:
        """Shard `axis` by as many of the `offered` mesh axes as fit, and say if any more did."""
        names = before = array.dims[axis]
        if names == offered or axis in array.stated or not _begins_with(offered, names):
            return False
        taken = names_in(array.dims)
        for name in offered[len(names) :]:
            count = math.prod(self._sizes[x] for x in (*names, name))
            if name in taken or array.type.shape[axis] % count:
                break
            names = (*names, name)
        array.dims = (*array.dims[:axis], names, *array.dims[axis + 1 :])
        return names != before


def _begins_with(names: tuple[str, ...], start: tuple[str, ...]) -> bool:
    return names[: len(start)] == start


def _factors_on_blocks(op: Op) -> Factors:
    """The factors of `op`, or none at all if it can run only on whole arrays."""
    values = (*op.operands, *op.results)
    is_logical_product = op.name == "dot_general" and op.results[0].type.kind == "b"
    is_sound = all(x.type.size for x in values) and not is_logical_product
    factors = op.primitive.factors(op) if is_sound else None
    return factors or along(op, range(max(x.ndim for x in values)))
