"""The parts of a result's `PartitionSpec` that XLA does not know, as they move no data.

Those are mesh axes of size one, and the marks `unreduced` and `reduced`.
"""

from collections import defaultdict
from collections.abc import Sequence

from lowering.partitioning.annotations import stated_shardings
from lowering.runtime.partition_spec import PartitionSpec, spec_of
from txpr.mesh import Dims, MeshAxes, Varying, named_axes, names_in
from txpr.passes.inline import inline
from txpr.passes.vary import vary
from txpr.primitive import Tracking
from txpr.tape import Tape, cached_on_tape
from txpr.types import Shape

_MARKS = ("unreduced", "reduced")


class ResultSpecs:
    """Completes the shardings that XLA chooses for a tape's results to whole `PartitionSpec`s."""

    def __init__(self, tape: Tape, inputs: Sequence[PartitionSpec], mesh: MeshAxes) -> None:
        self._sizes = dict(mesh)
        self._candidates: list[list[Dims]] = [[] for _ in tape.outputs]
        if 1 in self._sizes.values():
            self._candidates = _candidates(inline(tape), inputs)
        # A mark passes to all that is computed from a value, up to a constraint or a `shard_map`.
        self._marked: dict[str, tuple[Varying, ...]] = {}
        for mark in _MARKS if any(spec.marks for spec in inputs) or _states_marks(tape) else ():
            given = tuple(named_axes(getattr(spec, mark), mesh) for spec in inputs)
            self._marked[mark] = vary(tape, given, Tracking(frozenset(), mark=mark))[1]

    def complete(self, position: int, chosen: Dims) -> PartitionSpec:
        """The spec of the result at `position`, which XLA has sharded as `chosen`."""
        alike = (x for x in self._candidates[position] if self._effective(x) == spec_of(chosen))
        dims, marks = next(alike, chosen), {}
        taken = set(names_in(dims))
        for mark, axes in self._marked.items():
            marks[mark] = tuple(dict(axes[position]).keys() - taken)
            taken.update(marks[mark])
        return spec_of(dims, tuple(marks.items()))

    def _effective(self, dims: Dims) -> PartitionSpec:
        """The spec of `dims` without the mesh axes of size one."""
        return spec_of(tuple(tuple(x for x in names if self._sizes[x] > 1) for names in dims))


def _candidates(tape: Tape, inputs: Sequence[PartitionSpec]) -> list[list[Dims]]:
    """For each result, the sharding that is stated for it, or else those of arrays of its shape."""
    stated = stated_shardings(tape)[1]
    given = (tuple(names or () for names in spec.dims) for spec in inputs)
    by_shape: defaultdict[Shape, dict[Dims, None]] = defaultdict(dict)
    for x, dims in (*zip(tape.inputs, given, strict=True), *stated.items()):
        if any(dims):
            by_shape[x.shape][dims] = None
    return [[stated[y]] if y in stated else list(by_shape[y.shape]) for y in tape.outputs]


@cached_on_tape
def _states_marks(tape: Tape) -> bool:
    """Whether an operation in `tape` or its regions marks a value as unreduced or reduced."""
    return any(
        any(map(op.params.get, _MARKS)) or any(map(_states_marks, op.tapes)) for op in tape.ops
    )
