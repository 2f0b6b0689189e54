"""Taking the shardings out of a tape's types, and telling the compiler what it must know of them.

That is little: it spreads the shardings of the arguments by much the same rules as the types have.
So there is a constraint only where the program or a derivative changes a sharding, where two
sharded operands leave it a choice, and on the results.
"""

import itertools
from collections.abc import Mapping

from lowering.partitioning.annotations import Partition, on_other_meshes
from lowering.partitioning.terms import as_stacks
from txpr.errors import ShardingError
from txpr.mesh import MeshAxes, OpenDims, describe_mesh, size_of
from txpr.passes.retype import has_shardings
from txpr.primitive import PRIMITIVES
from txpr.sharding import names_of
from txpr.source import Source
from txpr.tape import Op, Params, Tape
from txpr.types import ArrayType
from txpr.values import Literal, Value


def without_shardings(tape: Tape, partition: Partition | None) -> Tape:
    """The inlined `tape` with plain types, and without `pcast` and `reshard`."""
    if not (has_shardings(tape) or (partition and (partition.explicit or partition.coarser))):
        return tape
    return _Eraser(partition, {}).tape(as_stacks(tape), is_main=True)


class _Eraser:
    """Erases the shardings of one tape, and moves its operations to the program's mesh.

    `manual` has the axes of the `shard_map`s around it, each with those that it spans of that mesh.
    """

    def __init__(self, partition: Partition | None, manual: Mapping[str, MeshAxes]) -> None:
        self._manual = manual
        # With one device there is nothing to say.
        self._partition = partition if partition and size_of(partition.mesh) > 1 else None
        self._new: dict[Value, Value] = {}
        self._ops: list[Op] = []

    def _plain(self, x: Value) -> Value:
        if x in self._new or x.type.is_plain:
            return self._new.get(x, x)
        type = x.type.plain
        self._new[x] = x.of_type(type) if isinstance(x, Literal) else Value(type, x.name)
        return self._new[x]

    def tape(self, tape: Tape, is_main: bool = False) -> Tape:
        inputs = list(map(self._plain, tape.inputs))
        for op in tape.ops:
            self._record(op)
        sources = {x: op.source for op in tape.ops for x in op.results} if is_main else {}
        stated = on_other_meshes(tape, self._partition) if is_main and self._partition else {}
        outputs = [
            self._result(y, sources.get(y)) if is_main and y not in stated else self._plain(y)
            for y in tape.outputs
        ]
        return Tape(tape.name, inputs, self._ops, outputs)

    def _record(self, op: Op) -> None:
        operands = tuple(map(self._plain, op.operands))
        if op.name == "pcast":
            self._new[op.results[0]] = operands[0]
        elif op.name == "sharding_constraint":
            self._new[op.results[0]] = self._constrained(operands[0], op.params, op.source)
        elif op.name == "reshard":
            self._new[op.results[0]] = self._resharded(op, operands[0])
        else:
            params, manual = op.params, self._manual
            if op.name == "shard_map":
                params, manual = self._shard_map(op)
            elif op.primitive.is_collective and "axes" in params:
                spanned = (x for axis in params["axes"] for x in manual.get(axis[0], [axis]))
                params = {**params, "axes": tuple(spanned) or params["axes"]}
            regions = tuple(_Eraser(self._partition, manual).tape(x) for x in op.tapes)
            results = tuple(map(self._plain, op.results))
            self._ops.append(Op(op.primitive, operands, params, regions, results, op.source))
            is_kernel = op.primitive.expense is None and not (regions or op.primitive.is_view)
            if is_kernel and sum(1 for x in op.operands if x.type.sharding.dims) > 1:
                for y, plain in zip(op.results, results, strict=True):
                    self._new[y] = self._at_least(plain, y.type, op.source)

    def _shard_map(self, op: Op) -> tuple[Params, Mapping[str, MeshAxes]]:
        """The parameters of the `shard_map` `op` on the program's mesh, and `manual` inside it."""
        params, partition, own = {**op.params, "explicit": ()}, self._partition, op.params["mesh"]
        if partition is None or not partition.coarser:
            return params, self._manual
        sizes, spans = dict(partition.mesh), {}
        for name in params["manual"]:
            (names,) = partition.in_own_axes(((name,),), own)
            spans[name] = tuple((x, sizes[x]) for x in names)
        manual = names_of(itertools.chain(*spans.values()))
        taken = names_of(itertools.chain(*self._manual.values()))
        if not set(manual).isdisjoint(taken):
            error = ShardingError(
                f"shard_map: another around it has taken devices of {describe_mesh(own)} along "
                "the axes of another mesh.\nUse one mesh for both, each with its own axis_names."
            )
            error.locate(op.source)
            raise error
        if len(spans) == len(own) and not taken:  # then also the axes of size one
            manual = tuple(sizes)
        for side in ("in_dims", "out_dims"):
            params[side] = tuple(partition.in_own_axes(dims, own) for dims in params[side])
        return {**params, "mesh": partition.mesh, "manual": manual}, {**self._manual, **spans}

    def _resharded(self, op: Op, x: Value) -> Value:
        params = {name: op.params[name] for name in ("mesh", "devices", "is_open")}
        if not op.params["devices"]:
            return self._at_least(x, op.results[0].type, op.source)
        type = op.results[0].type
        typed = map(names_of, type.with_sharding(type.sharding.within(params["mesh"])).dims)
        pairs = zip(op.params["dims"], typed, strict=False)
        dims = tuple((own or None) if names is None else names for names, own in pairs)
        return self._constrained(x, {**params, "dims": dims}, op.source)

    def _result(self, y: Value, source: Source | None) -> Value:
        """An output of the program, which lies as its type says along all explicit axes."""
        x, partition = self._plain(y), self._partition
        if partition is None or len(partition.explicit) < len(partition.mesh):
            return self._at_least(x, y.type, source)
        return self._constrained(x, self._params(partition.stated_by(y.type)), source)

    def _at_least(self, x: Value, type: ArrayType, source: Source | None) -> Value:
        """`x`, sharded as `type` says, and further if the compiler likes."""
        if self._partition is None or not any(dims := self._partition.stated_by(type)):
            return x
        is_open = len(self._partition.explicit) < len(self._partition.mesh)
        params = self._params(tuple(names or None for names in dims))
        return self._constrained(x, {**params, "is_open": is_open}, source)

    def _params(self, dims: OpenDims) -> Params:
        assert self._partition is not None
        mesh = self._partition.mesh
        devices = self._partition.devices or tuple(range(size_of(mesh)))
        return {"mesh": mesh, "devices": devices, "dims": dims}

    def _constrained(self, x: Value, params: Params, source: Source | None) -> Value:
        constraint, result = PRIMITIVES["sharding_constraint"], Value(x.type)
        params = {**constraint.defaults, **params}
        if self._partition is not None:
            params |= self._params(self._partition.in_own_axes(params["dims"], params["mesh"]))
        self._ops.append(Op(constraint, (x,), params, (), (result,), source))
        return result
