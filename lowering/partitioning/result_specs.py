"""The `PartitionSpec` of each result, from its type and from what XLA has chosen.

XLA knows nothing of mesh axes of size one, as they move no data, nor of `unreduced` and `reduced`.
"""

from collections import defaultdict
from collections.abc import Sequence

from lowering.partitioning.annotations import Partition, stated_shardings
from lowering.partitioning.terms import stack_type
from lowering.runtime.partition_spec import PartitionSpec, spec_of, spec_with_marks
from txpr.mesh import Dims, names_in, padded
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
            self._candidates = _candidates(inline(tape), inputs)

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

    def _effective(self, dims: Dims) -> PartitionSpec:
        """The spec of `dims` without the mesh axes of size one."""
        return spec_of(tuple(tuple(x for x in names if self._sizes[x] > 1) for names in dims))


def _candidates(tape: Tape, inputs: Sequence[Dims]) -> list[list[Dims]]:
    """For each result, the sharding that is stated for it, or else those of arrays of its shape."""
    stated = stated_shardings(tape)[1]
    by_shape: defaultdict[Shape, dict[Dims, None]] = defaultdict(dict)
    for x, dims in (*zip(tape.inputs, inputs, strict=False), *stated.items()):
        if any(dims) and not x.type.sharding.terms:
            by_shape[x.shape][dims] = None
    return [[stated[y]] if y in stated else list(by_shape[y.shape]) for y in tape.outputs]
