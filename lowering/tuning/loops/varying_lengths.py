"""The rewrites of a `scan` whose length varies, which run before padding makes a `while` of it.

What they move out of the loop is then padded and masked like any other operation.
"""

import dataclasses

from lowering.target import Target
from lowering.tuning import phases_for
from lowering.tuning.driver import run_phase
from lowering.tuning.rules import Phase
from txpr.passes.rewrite import map_regions
from txpr.passes.simplify import simplify
from txpr.tape import Tape


def tune_loops(tape: Tape, target: Target) -> Tape:
    """`tape`, which is inlined, with its loops rewritten in one way for all their lengths."""
    if target.is_partitioned or not tape.has_plain_edges:
        return tape
    # Only the regions: a slice outside that does nothing at this length may at the next.
    ops = [map_regions(op, simplify) if op.regions else op for op in tape.ops]
    tape = Tape(tape.name, tape.inputs, ops, tape.outputs)
    for rewrites in phases_for(target):
        if rewrites[0].phase in (Phase.RESIDUALS, Phase.LOOPS):
            tape = run_phase(tape, rewrites, dataclasses.replace(target, has_varying_lengths=True))
    return tape
