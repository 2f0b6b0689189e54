"""The arrays that an executable holds when it holds the most.

This follows XLA's own order of kernels, so a value that is fused away takes nothing, and on a mesh
each has the size of one device's block.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from lowering.inspection.compiled import CompiledModule
from lowering.inspection.hlo import Instruction
from lowering.kernels.overwrites import with_overwrites
from lowering.kernels.slab import OUTSIDE, slab_for
from txpr.inspection.accounts import maker, operations
from txpr.source import Source
from txpr.tape import Tape
from txpr.values import Value

# Their results are in the memory of their operands.
_ALIASING = frozenset({"add-dependency", "bitcast", "opt-barrier", "sort", "tuple", "while"})
_CONTROL = frozenset({"call", "conditional", "while"})


@dataclasses.dataclass(eq=False)
class Stored:
    """An array in memory, with the positions of the first and the last kernel that need it."""

    type: str
    bytes: int
    source: Source | None
    first: int
    last: int


def held_at_peak(module: CompiledModule, tape: Tape, has_slab: bool) -> list[Stored]:
    """What is alive at the peak, besides the arguments.

    `module` was emitted from `tape`, in which each operation must have a source of its own.
    """
    schedule = _Schedule(module, tape)
    entry = [*module.bodies.values()][-1]
    in_slab = list(schedule.in_slab(entry)) if has_slab else []
    return schedule.peak(entry, [*schedule.arrays(entry), *in_slab])


def _total(arrays: list[Stored]) -> int:
    return sum(x.bytes for x in arrays)


def _overwrite(results: list[Stored | None], operands: list[Stored | None], position: int) -> None:
    """XLA writes the result of a loop over an operand of its type that nothing reads afterwards."""
    for result in (x for x in results if x and x.first == position):
        for x in filter(None, operands):
            if x.last == position and x.type == result.type:
                x.last -= 1
                break


class _Schedule:
    def __init__(self, module: CompiledModule, tape: Tape) -> None:
        self._module, self._tape = module, tape
        self._kernels = {op.source: op for op in operations(tape) if op.name == "kernel"}

    def peak(self, body: list[Instruction], arrays: list[Stored]) -> list[Stored]:
        """Those of the `arrays` of `body` that are alive at its peak, with those of its callee."""
        changes = [0] * (len(body) + 2)
        for x in arrays:
            changes[x.first] += x.bytes
            changes[x.last + 1] -= x.bytes
        inner = list(map(self._inside, body))
        totals = [a + _total(b) for a, b in zip(itertools.accumulate(changes), inner, strict=False)]
        moment = totals.index(max(totals))
        return [*(x for x in arrays if x.first <= moment <= x.last), *inner[moment]]

    def _inside(self, x: Instruction) -> list[Stored]:
        """What a loop, a branch or a call holds at its own peak, besides its results."""
        peaks = (
            self.peak(body, [y for y in self.arrays(body) if y.last < len(body)])
            for body in self._module.called_by(x)
            if x.opcode in _CONTROL
        )
        return max(peaks, key=_total, default=[])

    def arrays(self, body: list[Instruction]) -> list[Stored]:
        """The arrays that `body` makes. Those that it returns last beyond its end."""
        # For each instruction, where each array of its result lies. None is memory from outside.
        holds: dict[str, list[Stored | None]] = {}
        for position, x in enumerate(body):
            operands = [holds[name] for name in x.operands if name in holds]
            for array in filter(None, itertools.chain(*operands)):
                array.last = max(array.last, position)
            holds[x.name] = self._results(x, position, operands)
            for array in filter(None, holds[x.name] if x.is_root else ()):
                array.last = len(body)
        for position, x in enumerate(body):
            if x.opcode == "fusion" and "kind=kLoop" in x.attributes:
                _overwrite(holds[x.name], [y for name in x.operands for y in holds[name]], position)
        return list(dict.fromkeys(filter(None, itertools.chain(*holds.values()))))

    def _results(
        self, x: Instruction, position: int, operands: list[list[Stored | None]]
    ) -> list[Stored | None]:
        if x.opcode in ("constant", "parameter"):
            return [None] * len(x.sizes)
        if x.opcode in _ALIASING:
            return list(itertools.chain(*operands))
        if x.opcode == "get-tuple-element":
            return operands[0][int(x.find(r"index=(\d+)")) :][:1]
        if self._module.update_in(x):
            sizes = [self._module.instructions[name].sizes for name in x.operands]
            if x.sizes in sizes:
                return operands[sizes.index(x.sizes)]
        pairs = re.findall(r"\{(\d*)\}: \((\d+), \{\}\)", x.attributes)
        taken = {int(result or 0): operands[int(operand)][0] for result, operand in pairs}
        return [
            taken[i] if i in taken else self._new(x, type, size, position)
            for i, (type, size) in enumerate(zip(x.types, x.sizes, strict=True))
        ]

    def _new(self, x: Instruction, type: str, size: int, position: int) -> Stored:
        source = next(iter(self._module.locate(x) or self._module.sources(x)), None)
        if x.opcode == "custom-call" and (kernel := self._kernels.get(source)):
            results = (y for y in kernel.results if y.type.nbytes == size)
            source = next((maker(kernel, y).source for y in results), source)
        return Stored(type, size, source, position, position)

    def in_slab(self, entry: list[Instruction]) -> Iterator[Stored]:
        """The arrays that only plax's kernels touch, of which XLA knows nothing."""
        calls = [(i, x) for i, x in enumerate(entry) if x.opcode == "custom-call"]
        positions = {source: i for i, x in calls for source in self._module.locate(x)}
        slab = slab_for(with_overwrites(self._tape))
        arrays: dict[Value, Stored] = {}
        for op in slab.tape.ops if slab else ():
            if "offsets" not in op.params or op.source not in positions:
                continue
            position = positions[op.source]
            for i, x in enumerate(op.operands):
                if x in arrays:
                    is_overwritten = i in op.params["overwrites"][0]
                    arrays[x].last = position - 1 if is_overwritten else position
            for x, offset in zip(op.results, op.params["offsets"], strict=False):
                if offset != OUTSIDE:
                    source = maker(op, x).source
                    arrays[x] = Stored(str(x.type), x.type.nbytes, source, position, position)
                    yield arrays[x]
