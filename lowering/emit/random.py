"""Random bits."""

from lowering.emit.emitter import Emitter, Ssa, lowering_rule
from txpr.primitives.random import threefry_rounds
from txpr.tape import Op


@lowering_rule("threefry2x32")
def _threefry(emitter: Emitter, op: Op, *words: Ssa) -> list[Ssa]:
    return emitter.expand(threefry_rounds, *words)
