"""Dividing the measured time of each kernel among the operations that it runs."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lowering.inspection.communication import is_collective
from lowering.inspection.compiled import CompiledModule
from lowering.inspection.hlo import Instruction
from plax.cli.ledger import Charge
from txpr.cost import cost
from txpr.inspection.accounts import effort, region_run, traffic
from txpr.inspection.places import UNKNOWN, Numbered, number_of
from txpr.source import Source, as_backward
from txpr.values import Value

# The places that a kernel runs, each with how often for one run of it, if that is known.
_Members = dict[int, int | None]

# With this much of a kernel's work, an operation's time is as good as measured.
_WHOLE_SHARE = 0.9


class Kernel(NamedTuple):
    """One of an executable's kernels, with its figures for a step."""

    kind: str
    seconds: float
    # How often each device runs it.
    runs: float
    # Those of its operations, the most laborious first.
    sources: list[Source]


class _Work(NamedTuple):
    """What one run of a kernel does."""

    kind: str
    bytes: int
    members: _Members
    is_collective: bool = False


class Shares:
    """What is due to each operation of a `numbered` tape, which XLA has `compiled`.

    `seconds` and `runs` are those of each kernel in a step, by its name, on all `devices`.

    Attributes:
        charges: Of "seconds" and "bytes", which a kernel's operations share by their effort, and
            of "flops", which are NaN in a loop of unknown length. Some of the seconds may also be
            "estimated_seconds", or "collective_seconds".
    """

    def __init__(
        self,
        numbered: Numbered,
        compiled: CompiledModule,
        devices: int,
        seconds: Mapping[str, float],
        runs: Mapping[str, int],
    ) -> None:
        self._numbered, self._compiled, self._devices = numbered, compiled, devices
        self._bodies = defaultdict(list)
        for number, place in enumerate(numbered.places):
            self._bodies[place.outer].append(number)
        kernels = (compiled.instructions[name] for name in seconds)
        named = {x.name: self._named_in(x) for x in kernels if not self._is_of_calling(x)}
        self._merged = self._merged_into({n for x in named.values() for n in x})
        works = {name: self._work(compiled.instructions[name], x) for name, x in named.items()}
        forward = (x for x in works.values() if not self._has_backward_part(x))
        self._done_forward = {numbered.places[n].op.source for x in forward for n in x.members}
        # For each place, and each pass in which it has run, how often it has on each device.
        self._runs: dict[tuple[int, Source], float] = {}
        self.charges: list[Charge] = []
        self.kernels = [self._divide(x, seconds[name], runs[name]) for name, x in works.items()]
        self.charges += self._arithmetic()

    def _is_of_calling(self, x: Instruction) -> bool:
        """Whether `x` does none of the program's work: see `emit.kernel.keep_asynchronous`."""
        if x.opcode == "fft":
            x = self._compiled.instructions[x.operands[0]]
        return _kind(x) == "plax_unwritten"

    def _named_in(self, x: Instruction) -> _Members:
        found = self._compiled.sources(x).items()
        return {n: times for source, times in found if (n := number_of(source)) is not None}

    def _merged_into(self, named: set[int]) -> Mapping[int, list[int]]:
        """For each of the `named` places, those before it that no kernel names.

        When XLA makes one operation of several, such as a product and its transposition, that has
        the name of the last.
        """
        merged = defaultdict(list)
        heirs: dict[tuple[int | None, Value], int] = {}
        for number, place in reversed(list(enumerate(self._numbered.places))):
            if region_run(op := place.op):
                continue
            readers = (heirs[place.outer, x] for x in op.results if (place.outer, x) in heirs)
            heir = number if number in named else next(readers, None)
            if heir is not None:
                heirs.update(((place.outer, x), heir) for x in op.operands)
                if heir != number:
                    merged[heir].append(number)
        return merged

    def _work(self, x: Instruction, named: _Members) -> _Work:
        for number in named:
            op = self._numbered.places[number].op
            if op.primitive.is_sealed and x.opcode == "custom-call":
                members: _Members = dict.fromkeys(self._bodies[number], 1)
                return _Work(f"plax {op.params['name']}", traffic(op.body), members)
        members = {n: times for own, times in named.items() for n in (own, *self._merged[own])}
        return _Work(_kind(x), self._compiled.traffic(x), members, is_collective(x))

    def _has_backward_part(self, work: _Work) -> bool:
        return any(
            x and x.is_backward for x in (self._numbered.places[n].source for n in work.members)
        )

    def _divide(self, work: _Work, seconds: float, all_runs: int) -> Kernel:
        places, runs = self._numbered.places, all_runs / self._devices
        kind, moved, members, _ = work
        efforts = {n: effort(places[n].op) * (times or 1) for n, times in members.items()}
        if not any(efforts.values()):
            efforts = dict.fromkeys(members, 1)
        working = sorted(filter(efforts.__getitem__, members), key=lambda n: -efforts[n])
        total, is_backward, sources = sum(efforts.values()), self._has_backward_part(work), []
        for number in working:
            op, source = places[number].op, places[number].source or UNKNOWN
            # What a kernel computes again, to spare storing it, is work of the backward pass.
            is_repeated = is_backward and op.source in self._done_forward
            sources.append(as_backward(source) if is_repeated else source)
            share, times = efforts[number] / total, members[number]
            amounts = {"seconds": seconds * share, "bytes": moved * all_runs * share}
            if share < _WHOLE_SHARE:
                amounts["estimated_seconds"] = amounts["seconds"]
            if work.is_collective:
                amounts["collective_seconds"] = amounts["seconds"]
            self.charges.append(Charge(sources[-1], op.name, amounts))
            counted = math.nan if times is None else runs * times
            key = number, sources[-1]
            self._runs[key] = max(counted, self._runs.get(key, 0))
        if not working:
            self.charges.append(Charge(None, kind, {"seconds": seconds}))
        return Kernel(kind, seconds, runs, sources)

    def _arithmetic(self) -> Iterator[Charge]:
        """The FLOPs of each operation that has run, once however many kernels it has become."""
        places = self._numbered.places
        for (number, source), measured in self._runs.items():
            op, around = places[number].op, [places[n].op for n in self._numbered.around(number)]
            if region_run(op) or not (flops := cost(op).flops):
                continue
            times = 1.0
            if any(x.name in ("cond", "while") for x in around):  # whose runs the tape cannot know
                times, around = measured, [x for x in around if x.name == "shard_map"]
            times *= math.prod(run[1] for run in map(region_run, around) if run)
            yield Charge(source, op.name, {"flops": flops * times})


def _kind(x: Instruction) -> str:
    if is_collective(x):
        return x.opcode.removesuffix("-start").replace("-", "_")
    if x.opcode == "custom-call":
        return x.find(r'custom_call_target="(.*?)"').strip("_")
    return "XLA loop" if x.opcode == "call" else f"XLA {x.opcode}"
