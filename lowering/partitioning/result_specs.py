"""The sharding of each result, from its type and from what XLA has chosen.

XLA knows nothing of mesh axes of size one, as they move no data, nor of `unreduced` and `reduced`.
"""

import typing
from collections import defaultdict
from collections.abc import Collection, Sequence

from lowering.partitioning.annotations import Partition, on_other_meshes, stated_shardings
from lowering.partitioning.terms import stack_type
from lowering.runtime.mesh import AxisType, Mesh
from lowering.runtime.partition_spec import PartitionSpec, spec_of, spec_with_marks
from lowering.runtime.sharding import NamedSharding
from txpr.mesh import Dims, MeshAxes, in_coarser_axes, names_in, padded
from txpr.passes.inline import inline
from txpr.sharding import names_of
from txpr.tape import Tape
from txpr.types import Shape


class ResultSpecs:
    """Completes the shardings that XLA chooses for a tape's results to whole `PartitionSpec`s."""

    def __init__(self, tape: Tape, inputs: Sequence[Dims], partition: Partition) -> None:
        self._types, self._partition = tape.output_types, partition
        self._sizes = dict(partition.mesh)
        self._candidates: list[list[Dims]] = [[] for _ in tape.outputs]
        if 1 in self._sizes.values() and not partition.coarser:
            self._candidates = _candidates(inline(tape), inputs, partition.mesh)
        flat = inline(tape) if partition.coarser else tape
        self._elsewhere = list(map(on_other_meshes(flat, partition).get, flat.outputs))

    def typed(self, position: int) -> Dims:
        """The sharding that the result at `position` must have: by its type, or on another mesh."""
        if (stated := self._elsewhere[position]) is not None:
            op, dims = stated
            return self._partition.in_own_axes(dims, op.params["mesh"])
        return self._partition.stated_by(stack_type(self._types[position]))

    def complete(self, position: int, chosen: Dims) -> PartitionSpec | None:
        """The spec of a result that XLA has sharded as `chosen`, unless its type says otherwise."""
        typed, own = self.typed(position), self._types[position].sharding
        if not self._types[position].size:  # which XLA calls replicated whatever it is told
            return spec_with_marks(typed[len(own.terms) :], own)
        if self._elsewhere[position] is not None:
            return spec_of(typed) if self._effective(typed) == self._effective(chosen) else None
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
        own, partition = self._types[position].sharding, self._partition

        def on(axes: MeshAxes, explicit: Collection[str], dims: Dims) -> NamedSharding:
            types = [AxisType.Explicit if x in explicit else AxisType.Auto for x, _ in axes]
            other = Mesh(mesh.devices.reshape([n for _, n in axes]), names_of(axes), types)
            return NamedSharding(other, spec_with_marks(dims, own))

        if (stated := self._elsewhere[position]) is not None:
            op, stated_dims = stated
            return on(op.params["mesh"], op.params.get("explicit", ()), stated_dims)
        if partition.is_named and own.axes.issubset(partition.mesh):
            return NamedSharding(mesh, spec)
        for axes in filter(own.axes.issubset, partition.coarser):
            dims = in_coarser_axes(typing.cast(Dims, spec.dims), partition.mesh, axes)
            typed = tuple(map(names_of, own.dims))  # which also has the axes of size one
            if own.axes and spec_of(partition.in_own_axes(typed, axes)).dims == spec.dims:
                dims = typed
            # The terms of a sum must lie along the same devices on either mesh.
            terms = partition.in_own_axes(tuple((name,) for name, _ in own.terms), axes)
            if dims is not None and terms == self.typed(position)[: len(terms)]:
                return on(axes, names_of(axes) if own.axes else (), dims)
        return NamedSharding(mesh, spec)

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
