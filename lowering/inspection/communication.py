"""The collectives in an executable, told in terms of the user's mesh and program."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowering.inspection.hlo import Instruction, executed, groups_of, outwards
from lowering.inspection.locations import sources_named
from txpr.mesh import MeshAxes, size_of
from txpr.source import Source

_KINDS = {
    "all-gather": "all_gather",
    "all-reduce": "all_reduce",
    "all-to-all": "all_to_all",
    "collective-broadcast": "broadcast",
    "collective-permute": "ppermute",
    "ragged-all-to-all": "all_to_all",
    "reduce-scatter": "reduce_scatter",
}


class Collective(NamedTuple):
    """One exchange between devices."""

    kind: str
    # The mesh axes along which the devices that take part together differ.
    axes: tuple[str, ...]
    # The size of the result on one device, each time.
    bytes: int
    # How often it runs if every branch is taken. None in a loop whose length XLA does not know.
    times: int | None
    # The lines that it comes from: several if XLA has combined collectives.
    sources: tuple[Source, ...]

    @property
    def file(self) -> str | None:
        """The file of the first of the `sources`, if there is one."""
        return self.sources[0].file if self.sources else None

    @property
    def line(self) -> int | None:
        """The line of the first of the `sources`, if there is one."""
        return self.sources[0].line if self.sources else None

    def __repr__(self) -> str:
        times = {1: "", None: ", in a loop"}.get(self.times, f", {self.times} times")
        lines = ", ".join(dict.fromkeys(source.file_and_line for source in self.sources))
        return (
            f"{self.kind} over {', '.join(self.axes) or 'no axis'}: {self.bytes:,} bytes{times}"
            f"{lines and f', at {lines}'}"
        )


class Collectives(list[Collective]):
    """A list of collectives that prints a line for each."""

    def __repr__(self) -> str:
        return "\n".join(map(repr, self)) or "[]"


def collectives_in(hlo: str, mesh: MeshAxes, sources: Sequence[Source]) -> Collectives:
    """The collectives in the text of an executable, in the order in which they run.

    `sources` are the `Module.sources` of the module that was compiled.
    """
    return Collectives(
        Collective(_kind(x), _axes(x, mesh), _bytes(x), times, _sources(x, body, sources))
        for x, body, times in executed(hlo, lambda x: not is_collective(x))
        if is_collective(x)
    )


def is_collective(x: Instruction) -> bool:
    """Whether `x` is an exchange between devices, or starts one."""
    return bool(_kind(x))


def _kind(x: Instruction) -> str:
    return _KINDS.get(x.opcode.removesuffix("-start"), "")


def _axes(collective: Instruction, mesh: MeshAxes) -> tuple[str, ...]:
    shape = [size for _, size in mesh]
    groups = groups_of(collective.attributes, size_of(mesh))
    differ = np.any([np.ptp(np.unravel_index(group, shape), axis=1) for group in groups], axis=0)
    return tuple(name for (name, _), differs in zip(mesh, differ, strict=True) if differs)


def _bytes(collective: Instruction) -> int:
    if collective.opcode.endswith("-start") and collective.opcode != "all-reduce-start":
        count = len(collective.operands)  # which come first, and the results after them
        return sum(collective.sizes[count : 2 * count])
    return sum(collective.sizes)


def _sources(
    collective: Instruction, body: list[Instruction], sources: Sequence[Source]
) -> tuple[Source, ...]:
    """The source lines of a collective, or if XLA has dropped them, of the nearest operation."""
    for loosely in (False, True):
        for x in outwards(collective, body):
            if found := sources_named(x.find(r'op_name="(.*?)"'), sources, loosely):
                return found
    return ()
