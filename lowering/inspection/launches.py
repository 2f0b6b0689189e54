"""The kernels that an executable for a GPU launches, told in terms of the user's program."""

from collections.abc import Sequence
from typing import NamedTuple

from lowering.inspection.communication import is_collective
from lowering.inspection.hlo import Instruction, executed
from lowering.inspection.locations import sources_named
from txpr.source import Source

# These run other computations, whose instructions are the launches.
_CONTROL = frozenset({"async-start", "call", "conditional", "fusion-start", "while"})
# These only name memory, or order other instructions.
_FREE = frozenset(
    "add-dependency after-all bitcast constant get-tuple-element opt-barrier parameter "
    "partition-id replica-id tuple".split()
)


class Launch(NamedTuple):
    """One kernel of XLA's, or one call of a library such as cuDNN, which may launch several."""

    # "product", "fusion", the name of a library's function, or an opcode such as "copy".
    kind: str
    # The size of its results, each time.
    bytes: int
    # How often it runs if every branch is taken. None in a loop whose length XLA does not know.
    times: int | None
    source: Source | None


def launches_in(hlo: str, sources: Sequence[Source]) -> list[Launch]:
    """The launches in the text of an executable, in order, without the collectives.

    `sources` are the `Module.sources` of the module that was compiled.
    """
    return [
        Launch(_kind(x), sum(x.sizes), times, _source(x, sources))
        for x, _, times in executed(hlo, lambda x: x.opcode in _CONTROL)
        if x.opcode not in _CONTROL | _FREE
        and not (is_collective(x) or x.opcode.endswith(("-update", "-done")))
    ]


def _kind(x: Instruction) -> str:
    if x.opcode == "custom-call":
        return x.find(r'custom_call_target="(.*?)"').strip("_")
    is_product = x.opcode == "fusion" and "gemm" in x.find(r'"kind":"(\w+)"')
    return "product" if is_product else x.opcode.removesuffix("-start")


def _source(x: Instruction, sources: Sequence[Source]) -> Source | None:
    name = x.find(r'op_name="(.*?)"')
    found = sources_named(name, sources, False) or sources_named(name, sources, True)
    return found[0] if found else None
