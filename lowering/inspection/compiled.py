"""The kernels of an executable: which of the user's operations each runs, and what it moves."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from lowering.inspection.hlo import Instruction, computations, outwards, walk
from lowering.inspection.locations import sources_named
from txpr.source import Source

# XLA shares these among all their users, so their names say nothing of a kernel that has one.
_SHARED = frozenset("bitcast broadcast constant get-tuple-element parameter tuple".split())
_CALLING = frozenset({"call", "conditional", "fusion", "while"})
# These touch only a part of their first operand.
_PICKING = frozenset({"dynamic-slice", "gather", "slice"})
_UPDATING = frozenset({"dynamic-update-slice", "scatter"})

# Gives the sources that an instruction itself names.
Locate = Callable[[Instruction], Sequence[Source]]


def by_name(sources: Sequence[Source]) -> Locate:
    """For a module whose operations name their `sources`."""
    return lambda x: sources_named(x.find(r'op_name="(.*?)"'), sources, False)


def by_line(lines: Sequence[Sequence[Source]]) -> Locate:
    """For a module that names none. XLA then keeps the numbers of the text's own `lines`."""

    def locate(x: Instruction) -> Sequence[Source]:
        number = int(x.find(r"source_line=(\d+)") or 0)
        return lines[number - 1] if 0 < number <= len(lines) else ()

    return locate


class CompiledModule:
    """The HLO that XLA's optimiser made, with a way to `locate` its instructions."""

    def __init__(self, hlo: str, locate: Locate) -> None:
        self.bodies, self.locate = computations(hlo), locate
        self.instructions = {x.name: x for body in self.bodies.values() for x in body}
        self._homes = {x.name: body for body in self.bodies.values() for x in body}

    def called_by(self, x: Instruction) -> list[list[Instruction]]:
        return [self.bodies[name] for name in x.callees if name in self.bodies]

    def inside(self, x: Instruction) -> Iterator[tuple[Instruction, int | None]]:
        """`x` and all that it runs, each with how often for one run of `x`, if that is known."""
        found = walk(self.bodies, [x], lambda caller: caller.opcode in _CALLING)
        return ((member, times) for member, _, times in found)

    def sources(self, x: Instruction) -> dict[Source, int | None]:
        """The operations that the kernel `x` runs, each with how often, if that is known.

        One that XLA has made up, such as a copy, counts as part of the nearest that has a source.
        """
        found: dict[Source, int | None] = {}
        for member, times in self.inside(x):
            if member.opcode not in _SHARED:
                found.update(dict.fromkeys(self.locate(member), times))
        if found:
            return found
        # A reduction that XLA has split up keeps its name only in the function that it reduces by.
        within = (member for member, _, _ in walk(self.bodies, [x], lambda _: True))
        body = self._homes[x.name]
        for candidates in (within, outwards(x, body), _loops_given(x, body)):
            if named := next(filter(None, map(self.locate, candidates)), None):
                return dict.fromkeys(named, 1)
        return {}

    def true_runs(self, recorded: Mapping[str, int]) -> dict[str, int]:
        """How often each kernel has run, given how many events a profile has `recorded` for it.

        One that first copies an operand, as a sort may, has an event for that too. But all the
        kernels of one computation run equally often.
        """
        runs: dict[str, int] = {}
        for body in self.bodies.values():
            if names := [x.name for x in body if x.name in recorded]:
                runs |= dict.fromkeys(names, min(recorded[name] for name in names))
        return runs

    def update_in(self, x: Instruction) -> Instruction | None:
        """The instruction in the kernel `x` that makes its result by changing an operand."""
        members = self.called_by(x)[0] if x.opcode == "fusion" else [x]
        return next((y for y in members if y.opcode in _UPDATING and y.sizes == x.sizes), None)

    def traffic(self, x: Instruction) -> int:
        """The bytes that one run of the kernel `x` reads and writes."""
        if x.opcode == "fusion":
            (body,) = self.called_by(x)
            operands = [y for y in body if y.opcode == "parameter"]
        else:
            body, operands = [x], [self.instructions[name] for name in x.operands]
        written = x
        if update := self.update_in(x):
            written = self.instructions[update.operands[-1 if update.opcode == "scatter" else 1]]
        return sum(written.sizes) + sum(_bytes_read(y, body) for y in operands)


def _loops_given(x: Instruction, body: list[Instruction]) -> Iterator[Instruction]:
    """The loops, branches and calls of `body` that take `x`, which they do within a tuple."""
    tuples = {y.name for y in body if y.opcode == "tuple" and x.name in y.operands}
    yield from (y for y in body if not tuples.isdisjoint(y.operands))


def _bytes_read(x: Instruction, body: list[Instruction]) -> int:
    """How much of `x` the instructions of `body` read."""
    whole, parts = sum(x.sizes), 0
    for user in (y for y in body if x.name in y.operands):
        is_first = user.operands[0] == x.name
        if user.opcode == "bitcast":
            parts += _bytes_read(user, body)
        elif is_first and user.opcode in _PICKING:
            parts += sum(user.sizes)
        elif not (is_first and user.opcode in _UPDATING):
            return whole
    return min(whole, parts)
