"""Random bits."""

from lowering.emit.emitter import Emitter, Ssa, spelling
from txpr.primitives.random import threefry_rounds
from txpr.tape import Op


@spelling("threefry2x32")
def _threefry(emitter: Emitter, op: Op, *words: Ssa) -> list[Ssa]:
    return emitter.expand(threefry_rounds, *words)
