"""The sharding of each result, from its type and from what XLA has chosen.

XLA knows nothing of mesh axes of size one, as they move no data, nor of `unreduced` and `reduced`.
"""

import typing
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from lowering.partitioning.annotations import Partition, names_mesh, stated_shardings
from lowering.partitioning.terms import stack_type
from lowering.runtime.mesh import AxisType, Mesh
from lowering.runtime.partition_spec import PartitionSpec, spec_of, spec_with_marks
from lowering.runtime.sharding import NamedSharding
from txpr.mesh import Dims, MeshAxes, in_coarser_axes, names_in, padded
from txpr.passes.inline import inline
from txpr.sharding import names_of
from txpr.tape import Params, Tape
from txpr.types import Shape


class ResultSpecs:
    """Completes the shardings that XLA chooses for a tape's results to whole `PartitionSpec`s."""

    def __init__(self, tape: Tape, inputs: Sequence[Dims], partition: Partition) -> None:
        self._types, self._partition = tape.output_types, partition
        self._sizes = dict(partition.mesh)
        self._candidates: list[list[Dims]] = [[] for _ in tape.outputs]
        if 1 in self._sizes.values() and not partition.coarser:
            self._candidates = _candidates(inline(tape), inputs, partition.mesh)
        # With several meshes: the parameters of a constraint or `shard_map` that gives a result.
        self._stated_by: list[Params | None] = [None] * len(tape.outputs)
        if partition.coarser:
            flat = inline(tape)
            made = {y: op.params for op in flat.ops if names_mesh(op) for y in op.results}
            self._stated_by = list(map(made.get, flat.outputs))

    def typed(self, position: int) -> Dims:
        """The sharding that its type gives the buffer of the result at `position`."""
        return self._partition.stated_by(stack_type(self._types[position]))

    def complete(self, position: int, chosen: Dims) -> PartitionSpec | None:
        """The spec of a result that XLA has sharded as `chosen`, unless its type says otherwise."""
        typed, own = self.typed(position), self._types[position].sharding
        if not self._types[position].size:  # which XLA calls replicated whatever it is told
            return spec_with_marks(typed[len(own.terms) :], own)
        in_types = {*self._partition.explicit, *names_of(own.marked), *names_in(typed)}
        if not own.axes.issubset(self._partition.mesh):  # it will be put on a coarser mesh
            in_types = set(self._sizes)
        merged = tuple(
            (*names, *(x for x in others if x not in in_types))
            for names, others in zip(typed, padded(chosen, len(typed)), strict=True)
        )
        for dims in (*self._candidates[position], chosen, merged):
            explicit = tuple(tuple(x for x in names if x in in_types) for names in dims)
            is_as_typed = spec_of(explicit) == spec_of(typed)
            is_as_chosen = self._effective(dims) == self._effective(chosen)
            count = len(own.terms)
            if is_as_typed and is_as_chosen and dims[:count] == typed[:count]:
                return spec_with_marks(dims[count:], own)
        return None

    def sharding(self, position: int, spec: PartitionSpec, mesh: Mesh) -> NamedSharding:
        """A result that has `spec` on the program's `mesh`, on the mesh that its user expects."""
        type = self._types[position]
        terms = type.sharding.terms
        for axes, explicit in self._other_meshes(position):
            dims = in_coarser_axes(typing.cast(Dims, spec.dims), mesh.shape_tuple, axes)
            # The terms of a sum must lie along the same devices on either mesh.
            stacked = self._partition.in_own_axes(tuple((name,) for name, _ in terms), axes)
            if dims is not None and stacked == self.typed(position)[: len(terms)]:
                types = [AxisType.Explicit if x in explicit else AxisType.Auto for x, _ in axes]
                other = Mesh(mesh.devices.reshape([n for _, n in axes]), names_of(axes), types)
                return NamedSharding(other, spec_with_marks(dims, type.sharding))
        return NamedSharding(mesh, spec)

    def _other_meshes(self, position: int) -> Iterator[tuple[MeshAxes, Collection[str]]]:
        """The meshes that suit a result better than the program's, each with its explicit axes."""
        partition, typed = self._partition, self._types[position].sharding.axes
        if not typed.issubset(partition.mesh):
            yield from ((x, names_of(x)) for x in partition.coarser if typed.issubset(x))
        elif not typed:
            if (params := self._stated_by[position]) and params["mesh"] != partition.mesh:
                yield params["mesh"], params.get("explicit", ())
            if not partition.is_named:
                yield from ((x, ()) for x in partition.coarser)

    def _effective(self, dims: Dims) -> PartitionSpec:
        """The spec of `dims` without the mesh axes of size one."""
        return spec_of(tuple(tuple(x for x in names if self._sizes[x] > 1) for names in dims))


def _candidates(tape: Tape, inputs: Sequence[Dims], mesh: MeshAxes) -> list[list[Dims]]:
    """For each result, the sharding that is stated for it, or else those of arrays of its shape."""
    stated = stated_shardings(tape, mesh)[1]
    by_shape: defaultdict[Shape, dict[Dims, None]] = defaultdict(dict)
    for x, dims in (*zip(tape.inputs, inputs, strict=False), *stated.items()):
        if any(dims) and not x.type.sharding.terms:
            by_shape[x.shape][dims] = None
    return [[stated[y]] if y in stated else list(by_shape[y.shape]) for y in tape.outputs]
