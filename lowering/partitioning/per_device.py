"""Writing a sharded program as one `shard_map` over the whole mesh.

XLA's partitioner cannot see into a native kernel, and many rewrites would make it communicate. In
a `shard_map` the shapes are a device's own and the communication is written out, so everything is
tuned as on one device. Only sums over devices and gathers are written here. A program that needs
more, such as a halo or an all-to-all, is left to XLA.
"""

from collections.abc import Mapping, Sequence

from lowering.partitioning.annotations import Partition, stated_shardings
from lowering.partitioning.blocks import Block, Devices
from lowering.partitioning.choice import choose, is_exchange, is_negligible
from lowering.partitioning.on_blocks import on_blocks
from lowering.partitioning.propagation import Array, Node, Region, UnsupportedError, propagated
from txpr.builder import Builder, bind_all, current
from txpr.lists import split_list
from txpr.mesh import Dims
from txpr.passes.simplify import simplify
from txpr.source import Source
from txpr.tape import Op, Tape
from txpr.values import Fixed, Value

# A sum over devices can wait until after these, and is then taken once.
_LINEAR = ("add", "sub", "neg", "reshape", "transpose", "reduce_sum")


def per_device(tape: Tape, partition: Partition) -> Tape:
    """`tape` as a `shard_map`, and then its prints and checks. Raises an `UnsupportedError`."""
    reports = [op for op in tape.ops if op.primitive.has_effect and not op.results]
    shown = [x for op in reports for x in op.operands if not isinstance(x, Fixed)]
    ops = [op for op in tape.ops if op.results or not op.primitive.has_effect]
    pure = Tape(tape.name, tape.inputs, ops, [*tape.outputs, *shown])

    stated = {**stated_shardings(tape)[0], **partition.given_to(tape)}
    operands = [*tape.inputs, *(x for x in tape.constants if x in stated)]
    given = {x: stated.get(x, ()) for x in operands}
    region, devices = propagated(pure, partition.mesh, given), Devices(partition.mesh)
    body, outputs = _Writer(devices).tape(tape.name, region, [x.dims for x in region.outputs])
    with Builder(tape.name, tape.inputs) as builder:
        results = bind_all(
            "shard_map",
            operands,
            (body,),
            mesh=partition.mesh,
            devices=partition.devices or tuple(range(devices.count(dict(partition.mesh)))),
            manual=tuple(dict(partition.mesh)),
            in_dims=tuple(given.values()),
            out_dims=tuple(x.dims for x in outputs),
        )
        new = dict(zip(pure.outputs, results, strict=True))
        for op in reports:
            builder.repeat(op, [new.get(x, x) for x in op.operands])
        return simplify(builder.finish(results[: len(tape.outputs)]))


class _Writer:
    """Records one region as each device runs it."""

    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._blocks: dict[Array, Block] = {}
        # The line that a pending sum comes from.
        self._sources: dict[Array, Source | None] = {}
        # The carries of a loop that only add up terms, each with the output that it becomes.
        self._totals: Mapping[Array, Array] = {}

    def tape(
        self, name: str, region: Region, wanted: Sequence[Dims], totals: Mapping[Array, Array] = {}
    ) -> tuple[Tape, list[Block]]:
        """The tape, and its outputs in the `wanted` shardings. Only `totals` may be partial."""
        self._totals = totals
        with Builder(name) as builder:
            for x in region.inputs:
                own = builder.input(self._devices.block_type(x.type, x.dims))
                self._blocks[x] = Block(own, x.dims)
            for node in region.nodes:
                builder.source = node.op.source
                self._write(node)
            outputs = [
                self._blocks[y] if y in totals.values() else Block(self._read(y, dims), dims)
                for y, dims in zip(region.outputs, wanted, strict=True)
            ]
            return builder.finish([y.value for y in outputs]), outputs

    def _block(self, x: Array) -> Block:
        if x not in self._blocks:
            assert x.fixed is not None
            return Block(x.fixed, ((),) * x.type.ndim)
        return self._blocks[x]

    def _read(self, x: Array, dims: Dims) -> Value:
        """This device's block of `x` in the sharding `dims`."""
        block = self._block(x)
        if block.partial:
            current().source, source = self._sources[x], current().source
            block = Block(self._devices.resharded(block, block.dims, x.type.dtype), block.dims)
            current().source = source
        return self._devices.resharded(block, dims, x.type.dtype)

    def _define(self, x: Array, block: Block) -> None:
        """Give `x` its sharding. A sum may wait if a single operation reads it."""
        if block.dims != x.dims or x.uses > 1:
            block = Block(self._devices.resharded(block, x.dims, x.type.dtype), x.dims)
        self._blocks[x] = block
        if block.partial:
            self._sources[x] = current().source

    def _write(self, node: Node) -> None:
        op = node.op
        if op.name == "shard_like":
            current().source = self._sources.get(node.operands[0], op.source)
            self._define(node.results[0], self._passed_on(op, node.operands[0], node.results[0]))
        elif op.name == "shard_map":
            operands = self._operands(op, node.operands, [x.dims for x in node.regions[0].inputs])
            for y, value in zip(node.results, current().replay(op.body, operands), strict=True):
                self._define(y, Block(value, y.dims))
        elif op.name in ("scan", "while"):
            self._write_loop(node)
        elif op.regions:
            self._write_regions(node)
        else:
            self._write_plain(node)

    def _passed_on(self, op: Op, x: Array, y: Array) -> Block:
        self._check_move(op, x, y.dims)
        return self._block(x)

    def _check_move(self, op: Op, x: Array, dims: Dims) -> None:
        if is_exchange(x.dims, dims) and not is_negligible(x):
            raise UnsupportedError(op, "an array is sharded in another way inside it")

    def _operands(self, op: Op, arrays: Sequence[Array], wanted: Sequence[Dims]) -> list[Value]:
        for x, dims in zip(arrays, wanted, strict=True):
            self._check_move(op, x, dims)
        return list(map(self._read, arrays, wanted))

    def _write_plain(self, node: Node) -> None:
        assert node.factors is not None
        op, devices, blocks = node.op, self._devices, list(map(self._block, node.operands))
        choice = choose(node, devices, [x.dims for x in blocks])
        if pending := self._pending(node, blocks, choice.operands):
            operands = [x.value for x in blocks]
        else:
            operands = list(map(self._read, node.operands, choice.operands))
        results, partial = on_blocks(op, operands, choice, devices), choice.partial | pending
        if partial and node.factors.combiner != "sum":
            results = [devices.combined(results[0], partial, node.factors.combiner)]
            partial = frozenset()
        for y, value, dims in zip(node.results, results, choice.results, strict=True):
            self._define(y, Block(value, dims, partial))

    def _pending(self, node: Node, blocks: list[Block], wanted: list[Dims]) -> frozenset[str]:
        """The mesh axes along which the sum of the operands' terms can wait until after `node`."""
        if node.op.name not in _LINEAR or [x.dims for x in blocks] != wanted:
            return frozenset()
        (result,), pairs = node.results, zip(node.operands, blocks, strict=True)
        terms = {block.partial for x, block in pairs if self._totals.get(x) is not result}
        is_alike = len(terms) == 1 and len({x.value.dtype for x in blocks}) == 1
        return terms.pop() if is_alike else frozenset()

    def _write_regions(self, node: Node) -> None:
        """A branch or a call, whose regions all take the last operands."""
        op, first = node.op, node.regions[0]
        wanted = [*([()] if op.name == "cond" else []), *(x.dims for x in first.inputs)]
        operands, bodies = self._operands(op, node.operands, wanted), []
        for body, region in zip(op.tapes, node.regions, strict=True):
            for y, result in zip(region.outputs, node.results, strict=True):
                self._check_move(op, y, result.dims)
            dims = [y.dims for y in node.results]
            bodies.append(_Writer(self._devices).tape(body.name, region, dims)[0])
        results = bind_all(op.name, operands, tuple(bodies), **op.params)
        for y, value in zip(node.results, results, strict=True):
            self._define(y, Block(value, y.dims))

    def _write_loop(self, node: Node) -> None:
        op, (region,), devices = node.op, node.regions, self._devices
        shared, carry, rows = split_list(region.inputs, op.params["shared"], op.params["carried"])
        stacks = node.operands[len(shared) + len(carry) :]
        if any(x.dims[0] and x.fixed is None for x in (*stacks, *node.results[len(carry) :])):
            raise UnsupportedError(op, "it runs along a sharded axis")
        takes = [*(x.dims for x in (*shared, *carry)), *(((), *x.dims) for x in rows)]
        gives = [*(x.dims for x in carry), *(y.dims[1:] for y in node.results[len(carry) :])]
        for y, dims in zip(region.outputs, gives, strict=True):
            self._check_move(op, y, dims)
        operands = self._operands(op, node.operands, takes)
        body, outputs = _Writer(devices).tape(op.body.name, region, gives, _totals(region, carry))
        for i, block in enumerate(outputs[: len(carry)], len(shared)):
            operands[i] = devices.as_term(operands[i], block.partial)
        results = bind_all(op.name, operands, (body,), **op.params)
        for i, (y, value, block) in enumerate(zip(node.results, results, outputs, strict=True)):
            dims = block.dims if i < len(carry) else y.dims
            self._define(y, Block(value, dims, block.partial))


def _totals(region: Region, carry: Sequence[Array]) -> dict[Array, Array]:
    """The carries to which a step only adds something, each with its next value."""
    sums = {node.results[0]: node.operands for node in region.nodes if node.op.name == "add"}
    return {
        x: y
        for x, y in zip(carry, region.outputs, strict=False)
        if x.uses == y.uses == 1 and x in sums.get(y, ()) and x.dims == y.dims
    }
