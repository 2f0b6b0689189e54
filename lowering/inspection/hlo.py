"""Reading the text of the HLO that XLA's optimiser made."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lowering.errors import PlatformError
from txpr.types import NDArray

_COMPUTATION = re.compile(r"(?:ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_NAME = re.compile(r"%([\w.-]+)")


class Instruction(NamedTuple):
    """One line of HLO. `operands` are the names of other instructions."""

    name: str
    type: str
    opcode: str
    operands: list[str]
    attributes: str
    # Whether it gives the result of its computation.
    is_root: bool

    def find(self, pattern: str) -> str:
        """The group of `pattern` where it is first found among the attributes, or nothing."""
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""

    @property
    def callees(self) -> list[str]:
        return _NAME.findall(self.attributes)

    @property
    def types(self) -> list[str]:
        """The type of each array in the result, as a tape writes it."""
        found = re.findall(r"\b[a-z]\w*\[[\d,]*\]", self.type)
        return [re.sub(r"^s(?=\d)", "i", x).replace("pred", "bool") for x in found]

    @property
    def sizes(self) -> list[int]:
        """The bytes of each array in the result."""
        return [
            math.ceil(math.prod(_ints(shape)) * int(bits or 8) / 8)
            for bits, shape in re.findall(r"\b[a-z]+(\d*)\w*\[([\d,]*)\]", self.type)
        ]


def computations(text: str) -> dict[str, list[Instruction]]:
    """The instructions of each computation, by name. Callees come first, so the entry is last."""
    found: dict[str, list[Instruction]] = {}
    for line in text.splitlines():
        if header := _COMPUTATION.match(line):
            body = found[header[1]] = []
        elif parts := _INSTRUCTION.match(line):
            root, name, type, opcode, listed, attributes = parts.groups("")
            operands = _NAME.findall(listed)
            body.append(Instruction(name, type, opcode, operands, attributes, bool(root)))
    return found


def executed(
    text: str, enters: Callable[[Instruction], bool]
) -> Iterator[tuple[Instruction, list[Instruction], int | None]]:
    """Each instruction in the order of running, with its computation and how often it runs.

    That counts every branch as taken, and is None in a loop whose length XLA does not know. What an
    instruction calls is included only if `enters` holds for it.
    """
    bodies = computations(text)
    return walk(bodies, [*bodies.values()][-1], enters)


def walk(
    bodies: dict[str, list[Instruction]],
    body: list[Instruction],
    enters: Callable[[Instruction], bool],
    times: int | None = 1,
) -> Iterator[tuple[Instruction, list[Instruction], int | None]]:
    """As `executed`, for a `body` that runs so many `times` and may call any of the `bodies`."""
    for x in body:
        yield x, body, times
        if enters(x) and not x.opcode.endswith(("-update", "-done")):
            for callee in filter(bodies.__contains__, x.callees):
                runs = _runs(x, callee)
                yield from walk(bodies, bodies[callee], enters, times and runs and times * runs)


def outwards(start: Instruction, body: list[Instruction]) -> Iterator[Instruction]:
    """`start`, what depends on it and then what it depends on, the nearest first."""
    yield start
    position, reached = body.index(start), {start.name}
    for x in body[position + 1 :]:
        if not reached.isdisjoint(x.operands) and x.opcode != "tuple":  # which joins strangers
            reached.add(x.name)
            yield x
    reached = set(start.operands)
    for x in reversed(body[:position]):
        if x.name in reached:
            reached.update(x.operands)
            yield x


def _runs(caller: Instruction, callee: str) -> int | None:
    """How often one run of `caller` runs the computation `callee`, or None if that is unknown."""
    if caller.opcode != "while":
        return 1
    steps = caller.find(r'"known_trip_count":\{"n":"(\d+)"')
    if not steps:
        return None
    is_condition = caller.find(r"condition=%([\w.-]+)") == callee
    return int(steps) + 1 if is_condition else int(steps)


def _ints(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))


def _order(text: str) -> NDArray:
    """Devices, listed or as a count that is reshaped and transposed: `[2,4]T(1,0)`."""
    if not text.startswith("["):
        return np.array(_ints(text))
    shape, _, axes = map(_ints, text.partition("T"))
    grid = np.arange(math.prod(shape)).reshape(shape)
    return grid.transpose(axes) if axes else grid


def _along_axes(mesh: str, devices: str, axes: str) -> NDArray:
    """Groups along axes of a mesh of XLA's. `'x':(2)4` is 4 of x's indices, after a factor of 2."""
    sizes = {name: int(size) for name, size in re.findall(r"'(.*?)'=(\d+)", mesh)}
    count = math.prod(sizes.values())
    offsets = np.zeros((), int)
    for name, before, size in re.findall(r"'(.*?)'(?::\((\d+)\)(\d+))?", axes):
        length = int(size or sizes[name])
        outer = math.prod(list(sizes.values())[: list(sizes).index(name)]) * int(before or 1)
        offsets = np.add.outer(offsets, np.arange(length) * (count // outer // length))
    left, groups = np.ones(count, bool), []
    while left.any():
        groups.append(left.argmax() + offsets.ravel())
        left[groups[-1]] = False
    return _order(devices or f"[{count}]").ravel()[np.array(groups)]


def groups_of(attributes: str, count: int) -> list[list[int]]:
    """Which of `count` devices work together in a collective, or are a source and its target."""
    text = re.split(r"replica_groups=|source_target_pairs=", attributes, maxsplit=1)[-1]
    if found := re.match(r"\{(\{.*?\})\}", text):
        return list(map(_ints, found[1].split("},")))
    if found := re.match(r"\[(\d+),\d+\]<=(\S+)", text):
        return _order(found[2]).reshape(int(found[1]), -1).tolist()
    if found := re.match(r"mesh\[(.*?)\](?:, device_ids=\((\S+)\))? \{(.*?)\}", text):
        return list(_along_axes(*found.groups("")).tolist())
    if text.startswith("{}"):
        return [list(range(count))]
    raise PlatformError(
        f"collectives: cannot read which devices take part, from {text!r:.80}.\n"
        "This jaxlib writes that in a new way; see compiled.as_text()."
    )
